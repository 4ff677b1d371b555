"""Builds a LaneMap from the layers of a nuPlan `map.gpkg`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import shapely

from planner.datasets.nuplan.database import open_database
from planner.datasets.nuplan.geopackage import GeoPackage
from planner.scene.lane_map import AreaKind, LaneMap, StopLineType
from planner.scene.map_builder import AreaSpec, BlockSpec, Key, LaneSpec, build_map

_AREA_LAYERS = {
    "road_segments": AreaKind.ROAD_SEGMENT,
    "intersections": AreaKind.INTERSECTION,
    "generic_drivable_areas": AreaKind.GENERIC_DRIVABLE,
    "carpark_areas": AreaKind.CAR_PARK,
    "crosswalks": AreaKind.CROSSWALK,
    "stop_polygons": AreaKind.STOP_LINE,
    "walkways": AreaKind.WALKWAY,
}
_CONNECTOR_POLYGONS = "gen_lane_connectors_scaled_width_polygons"
_STOP_LINE_TYPES = {int(member): member for member in StopLineType}

Baselines = dict[Key, tuple[int, np.ndarray]]  # by lane: the line's fid, and its vertices
StopLines = dict[int, tuple[int, shapely.Geometry]]  # by fid: the place among the areas, and the polygon


def read_map(path: Path, name: str) -> LaneMap:
    with open_database(path, "nuPlan map") as database:
        package = GeoPackage(path, database)
        areas = list(_areas(package))
        stop_lines = {
            area.id: (i, area.polygon) for i, area in enumerate(areas) if area.kind == AreaKind.STOP_LINE
        }
        baselines, boundaries = _baselines(package), _Boundaries(package)
        lanes = _lanes(package, baselines, boundaries)
        connectors = _connectors(package, baselines, boundaries, lanes, stop_lines)
        blocks = _blocks(package, areas)
    return build_map(name, [*lanes.values(), *connectors], blocks, areas, package.repairs)


def _integer(column: str) -> str:
    # Link columns that may be NULL are often stored as floats or text.
    return f"CAST({column} AS INTEGER)"


_SPEED_LIMIT = "CASE WHEN speed_limit_mps != '' THEN CAST(speed_limit_mps AS REAL) END"


def _areas(package: GeoPackage) -> Iterator[AreaSpec]:
    for layer, kind in _AREA_LAYERS.items():
        column = (
            package.column_or_null(layer, "stop_polygon_type_fid") if kind == AreaKind.STOP_LINE else "NULL"
        )
        for fid, polygon, number in package.rows(layer, _integer(column), optional=True):
            if number is not None and number not in _STOP_LINE_TYPES:
                package.repairs.append(f"stop line {fid} has the unknown type {number}")
            yield AreaSpec(kind, polygon, fid, _STOP_LINE_TYPES.get(number, StopLineType.UNKNOWN))


class _Boundaries:
    """The lines that lanes name as their boundaries."""

    def __init__(self, package: GeoPackage) -> None:
        self.package = package
        lines = (
            (fid, shapely.get_coordinates(line)) for fid, line in package.rows("boundaries", optional=True)
        )
        self.lines = {fid: vertices for fid, vertices in lines if len(vertices) >= 2}

    def links(self, layer: str) -> list[str]:
        return [
            _integer(self.package.column_or_null(layer, f"{side}_boundary_fid")) for side in ("left", "right")
        ]

    def attach(self, lane: LaneSpec, baseline_fid: int, fids: Sequence[int | None]) -> None:
        left, right = (
            _along(self.lines[fid], lane.centerline) if fid in self.lines else None for fid in fids
        )
        lane.left_boundary, lane.right_boundary = left, right
        lane.line_ids = (baseline_fid, *(-1 if fid is None else fid for fid in fids))
        if self.lines and (left is None or right is None):
            noun = "lane connector" if lane.is_connector else "lane"
            self.package.repairs.append(f"{noun} {lane.id} lacks a boundary, which was derived")


def _along(boundary: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """A line that two opposed lanes share is stored backwards for one of them."""
    backwards = (boundary[-1] - boundary[0]) @ (baseline[-1] - baseline[0]) < 0
    return boundary[::-1] if backwards else boundary


def _baselines(package: GeoPackage) -> Baselines:
    baselines: Baselines = {}
    links = map(_integer, ("lane_fid", "lane_connector_fid"))
    for fid, line, lane, connector in package.rows("baseline_paths", *links):
        vertices = shapely.get_coordinates(line)
        for key in ((lane, False), (connector, True)):
            if key[0] is not None and len(vertices) >= 2:
                baselines.setdefault(key, (fid, vertices))
    return baselines


def _lanes(package: GeoPackage, baselines: Baselines, boundaries: _Boundaries) -> dict[int, LaneSpec]:
    lanes: dict[int, LaneSpec] = {}
    by_place: dict[tuple[int, int], LaneSpec] = {}
    links = map(_integer, ("lane_group_fid", "lane_index"))
    rows = package.rows("lanes_polygons", *links, _SPEED_LIMIT, *boundaries.links("lanes_polygons"))
    for fid, polygon, group, place, limit, *sides in rows:
        if (fid, False) not in baselines:
            package.repairs.append(f"lane {fid} has no baseline and was skipped")
            continue
        baseline_fid, baseline = baselines[fid, False]
        lanes[fid] = LaneSpec(fid, baseline, polygon, speed_limit_mps=_or_nan(limit))
        boundaries.attach(lanes[fid], baseline_fid, sides)
        lanes[fid].number = -1 if place is None else place
        if group is not None:
            lanes[fid].block = (group, False)
            if place is not None:
                by_place[group, place] = lanes[fid]
    for (group, place), lane in by_place.items():
        if right := by_place.get((group, place + 1)):
            lane.right, right.left = (right.id, False), (lane.id, False)
    return lanes


def _connectors(
    package: GeoPackage,
    baselines: Baselines,
    boundaries: _Boundaries,
    lanes: dict[int, LaneSpec],
    stop_lines: StopLines,
) -> list[LaneSpec]:
    generated = package.rows(
        _CONNECTOR_POLYGONS, _integer("lane_connector_fid"), *boundaries.links(_CONNECTOR_POLYGONS)
    )
    polygons = {fid: (polygon, sides) for _, polygon, fid, *sides in reversed(generated)}
    links = map(_integer, ("exit_lane_fid", "entry_lane_fid", "lane_group_connector_fid"))
    connectors = []
    for fid, line, source, target, group, limit, lights in package.rows(
        "lane_connectors", *links, _SPEED_LIMIT, "traffic_light_stop_line_fids"
    ):
        if (fid, True) not in baselines or fid not in polygons:
            package.repairs.append(f"lane connector {fid} has no baseline or polygon and was skipped")
            continue
        if source in lanes:
            lanes[source].successors.append((fid, True))
        else:
            package.repairs.append(f"lane connector {fid} starts at lane {source}, which is not in the map")
        listed = [int(stop) for stop in re.findall(r"\d+", str(lights or ""))]
        package.repairs += [
            f"lane connector {fid} names stop line {stop}, which is not in the map"
            for stop in listed
            if stop not in stop_lines
        ]
        known = [stop_lines[stop] for stop in listed if stop in stop_lines]
        (polygon, sides), (baseline_fid, baseline) = polygons[fid], baselines[fid, True]
        connectors.append(
            LaneSpec(
                fid,
                baseline,
                polygon,
                is_connector=True,
                block=None if group is None else (group, True),
                successors=[] if target is None else [(target, False)],
                speed_limit_mps=_or_nan(limit),
                has_lights=bool(listed),
                stop_lines=_governing(baseline, known),
                outline=line,
            )
        )
        boundaries.attach(connectors[-1], baseline_fid, sides)
    return connectors


def _governing(baseline: np.ndarray, listed: list[tuple[int, shapely.Geometry]]) -> list[int]:
    """The stop lines that touch a connector's baseline or, if none does, the one nearest its start."""
    if not listed:
        return []
    line, start = shapely.LineString(baseline), shapely.Point(baseline[0])
    touching = [area for area, polygon in listed if polygon.intersects(line)]
    return touching or [min(listed, key=lambda stop: stop[1].distance(start))[0]]


def _blocks(package: GeoPackage, areas: Sequence[AreaSpec]) -> list[BlockSpec]:
    intersections = {area.id: i for i, area in enumerate(areas) if area.kind == AreaKind.INTERSECTION}
    leaving: dict[int, list[Key]] = defaultdict(list)
    connectors = []
    crossed = package.column_or_null("lane_group_connectors", "intersection_fid")
    links = map(_integer, ("from_lane_group_fid", "to_lane_group_fid", crossed))
    for fid, polygon, source, target, intersection in package.rows("lane_group_connectors", *links):
        leaving[source].append((fid, True))
        successors = [] if target is None else [(target, False)]
        connectors.append(BlockSpec(fid, polygon, True, successors, intersections.get(intersection, -1)))
    groups = package.rows("lane_groups_polygons")
    known = {fid for fid, _ in groups}
    package.repairs += [
        f"block connector {fid} starts at block {source}, which is not in the map"
        for source, keys in leaving.items()
        if source not in known
        for fid, _ in keys
    ]
    return [BlockSpec(fid, polygon, False, leaving[fid]) for fid, polygon in groups] + connectors


def _or_nan(value: float | None) -> float:
    return np.nan if value is None else value
