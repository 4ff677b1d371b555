"""Builds a LaneMap from a scenario's map features."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import shapely

from planner.datasets.lane import Lane, dense, is_line
from planner.datasets.lane_network import network_map, polygon_of
from planner.datasets.waymo.lane_sides import boundaries, neighbour
from planner.datasets.waymo.levels import Level
from planner.datasets.waymo.road_surface import road_surface
from planner.datasets.waymo.scenario import Scenario
from planner.scene.lane_map import AreaKind, LaneMap, StopLineType
from planner.scene.map_builder import AreaSpec
from planner.scene.ragged import owners
from planner.scene.shapes import Shapes
from planner.support.errors import InputError

_MPS_OF_MPH = 0.44704
_FOR_BICYCLES = 3
_LONGEST_LINK_M = 5.0  # from a lane's end to its successor's start
_STOP_LINE = np.array([[-1, -1], [-1, 1], [1, 1], [1, -1]]) * [0.25, 1.75]  # its corners, along and across
_WIDEST_JUNCTION_M = 60.0
_ROUGHLY_M = 0.25
_LARGEST_M = 20_000.0  # across a map
_POLYGONS = {"crosswalk": AreaKind.CROSSWALK, "driveway": AreaKind.GENERIC_DRIVABLE}


def read_map(scenario: Scenario, name: str, level: Level | None) -> LaneMap:
    repairs: Counter[str] = Counter()
    if scenario.centerlines and not scenario.has_heights:
        repairs["heights that do not fit the tracks ignored"] += 1
    centers = dict(_centerlines(scenario, level, repairs))
    edges = dict(_lines(scenario.points("road_edge"), repairs))
    points = np.concatenate([np.empty((0, 2)), *centers.values(), *(edge[:, :2] for edge in edges.values())])
    if len(points) and np.ptp(points, axis=0).max() > _LARGEST_M:
        raise InputError(f"its map is wider than the limit of {_LARGEST_M / 1000:g} km.")
    shapes = Shapes.from_list(list(centers.values()))
    lines = shapely.linestrings(shapes.xy, indices=owners(shapes.offsets)) if centers else np.empty(0, object)
    lines = shapely.simplify(lines, _ROUGHLY_M, preserve_topology=False)
    lanes = _lanes(scenario, centers, shapes, edges, repairs)
    _mark_junctions(list(lanes.values()), lines)
    surface = road_surface([piece for edge in edges.values() for piece in _on_level(edge, level)], lines)
    areas = [*_stop_lines(scenario, lanes), *_polygons(scenario, level, repairs)]
    areas += [AreaSpec(AreaKind.ROAD_SEGMENT, part) for part in surface]
    notes = [f"{what}: {count}" for what, count in repairs.items()]
    # These lanes leave no seams, which take long to close.
    return network_map(name, list(lanes.values()), areas, notes, shapely.union_all)


def _centerlines(
    scenario: Scenario, level: Level | None, repairs: Counter[str]
) -> Iterator[tuple[int, np.ndarray]]:
    for lane_id, lane in scenario.features("lane").items():
        points = scenario.centerlines[lane_id]
        if lane.type == _FOR_BICYCLES:
            repairs["bicycle lanes left out"] += 1
        elif not is_line(points):
            repairs["lanes without a length left out"] += 1
        elif level and level.excludes_lane(points):
            repairs["lanes above or below the ego's road left out"] += 1
        else:
            yield lane_id, points[:, :2]


def _lines(lines: dict[int, np.ndarray], repairs: Counter[str]) -> Iterator[tuple[int, np.ndarray]]:
    for line_id, points in lines.items():
        if is_line(points):
            yield line_id, points
        else:
            repairs["lines without a length left out"] += 1


def _on_level(edge: np.ndarray, level: Level | None) -> list[np.ndarray]:
    if level is None:
        return [edge[:, :2]]
    pieces = np.split(edge[:, :2], np.flatnonzero(np.diff(~level.excludes(edge), prepend=False)))
    return [piece for piece in pieces[1::2] if len(piece) > 1]


def _lanes(
    scenario: Scenario,
    centers: dict[int, np.ndarray],
    shapes: Shapes,
    edges: dict[int, np.ndarray],
    repairs: Counter[str],
) -> dict[int, Lane]:
    if not centers:
        return {}
    listed = scenario.features("lane")
    kept = {lane_id: listed[lane_id] for lane_id in centers}
    lines = {
        key: line[:, :2] for key, line in (*_lines(scenario.points("road_line"), repairs), *edges.items())
    }
    sides = boundaries(kept, shapes, lines)

    def successors(lane_id: int) -> Iterator[int]:
        exits = list(kept[lane_id].exits)
        for exit_id in exits:
            if exit_id not in listed:
                repairs["links to lanes that are not in the map dropped"] += 1
            elif exit_id not in kept:
                if len(scenario.centerlines[exit_id]) < 2:  # a point, through which the way goes on
                    exits += [onward for onward in listed[exit_id].exits if onward not in exits]
            elif math.dist(centers[lane_id][-1], centers[exit_id][0]) > _LONGEST_LINK_M:
                repairs["links to lanes that start elsewhere dropped"] += 1
            else:
                yield exit_id

    return {
        lane_id: Lane(
            lane_id,
            dense(centers[lane_id]),
            successors=list(successors(lane_id)),
            left=neighbour(lane.left_neighbours, centers[lane_id], centers),
            right=neighbour(lane.right_neighbours, centers[lane_id], centers),
            left_boundary=sides.row(place),
            right_boundary=sides.row(place + len(kept)),
            speed_limit_mps=lane.speed_limit_mph * _MPS_OF_MPH if 0 < lane.speed_limit_mph < 1000 else np.nan,
        )
        for place, (lane_id, lane) in enumerate(kept.items())
    }


def _mark_junctions(lanes: list[Lane], lines: np.ndarray) -> None:
    """The short lanes that fork, merge or cross. Overlap would not tell, as a narrow street's two lanes do."""
    entries = Counter(lane_id for lane in lanes for lane_id in lane.successors)
    forks = {lane_id for lane in lanes if len(lane.successors) > 1 for lane_id in lane.successors}
    found = np.array(
        [lane.id in forks or any(entries[one] > 1 for one in lane.successors) for lane in lanes], bool
    )
    is_short = shapely.length(lines) < _WIDEST_JUNCTION_M
    rest = np.flatnonzero(is_short & ~found)
    found[rest[shapely.STRtree(lines).query(lines[rest], "crosses")[0]]] = True
    for lane, in_junction in zip(lanes, (found & is_short).tolist(), strict=True):
        lane.in_junction = in_junction


def _stop_lines(scenario: Scenario, lanes: dict[int, Lane]) -> list[AreaSpec]:
    """A line for each light and each stop sign, where their lanes come nearest. Both are noted on the lanes."""
    lights = {one.lane: one.stop_point for step in scenario.message.signals for one in step.lanes}
    stops = [(-1, StopLineType.TRAFFIC_LIGHT, [lane_id], point) for lane_id, point in lights.items()]
    stops += [
        (sign_id, StopLineType.STOP_SIGN, sign.lanes, sign.position)
        for sign_id, sign in scenario.features("stop_sign").items()
    ]
    areas: list[AreaSpec] = []
    for area_id, kind, lane_ids, point in stops:
        if governed := [lanes[lane_id] for lane_id in lane_ids if lane_id in lanes]:
            for lane in governed:
                lane.stop_lines.append(len(areas))
                lane.has_lights |= kind == StopLineType.TRAFFIC_LIGHT
            strips = [_across(lane.centerline, point) for lane in governed]
            outline = shapely.convex_hull(shapely.multipoints(np.vstack(strips)))
            areas.append(AreaSpec(AreaKind.STOP_LINE, outline, area_id, kind))
    return areas


def _across(line: np.ndarray, point: Any) -> np.ndarray:
    """The corners of a strip across a lane, at its vertex nearest to a point, or at its start without one."""
    at = int(np.hypot(*(line - [point.x, point.y]).T).argmin()) if point.HasField("x") else 0
    dx, dy = line[min(at + 2, len(line) - 1)] - line[max(at - 2, 0)]
    cos, sin = math.cos(heading := math.atan2(dy, dx)), math.sin(heading)
    return line[at] + _STOP_LINE @ np.array([[cos, sin], [-sin, cos]])


def _polygons(scenario: Scenario, level: Level | None, repairs: Counter[str]) -> Iterator[AreaSpec]:
    for feature, kind in _POLYGONS.items():
        for area_id, points in scenario.points(feature).items():
            if not is_line(points) or (polygon := polygon_of(points[:, :2])).is_empty:
                repairs[f"{feature}s without an area left out"] += 1
            elif not (level and level.excludes(points).all()):
                yield AreaSpec(kind, polygon, area_id)
