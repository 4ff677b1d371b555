"""Which lanes the ego was in. Kernels do the geometry; what remains is a few small sets a sample."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from planner.scene.lane_map import LAST_DRIVABLE_KIND, AreaKind, LaneMap
from planner.scene.shapes import Shapes, candidates_at, contains, nearest_edge, polygon_distance
from planner.support.kernels import kernel, leaf

LaneList = tuple[int, ...]

_KEEP_CONNECTOR_M = 5.0


@kernel
def _containing(shapes: Shapes, points: np.ndarray, offsets: np.ndarray, found: np.ndarray) -> int:
    """Lists the polygons around each point, as far as `found` has room, and returns their number."""
    count = 0
    for i in range(len(points)):
        first, last = candidates_at(shapes, points[i, 0], points[i, 1])
        for slot in range(first, last):
            if contains(shapes, shapes.cells.values[slot], points[i, 0], points[i, 1]):
                if count < len(found):
                    found[count] = shapes.cells.values[slot]
                count += 1
        offsets[i + 1] = count
    return count


def _polygons_around(shapes: Shapes, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    points, offsets = np.array(points[:, :2], order="C"), np.zeros(len(points) + 1, np.int64)
    found = np.empty(4 * len(points), np.int64)
    while (count := _containing(shapes, points, offsets, found)) > len(found):
        found = np.empty(count, np.int64)
    return offsets, found[:count]


def _lanes_around(lane_map: LaneMap, points: np.ndarray) -> list[LaneList]:
    offsets, found = _polygons_around(lane_map.lanes.polygons, points)
    lanes = tuple(found.tolist())
    return [lanes[start:stop] for start, stop in pairwise(offsets.tolist())]


class AreaShapes(NamedTuple):
    polygons: Shapes
    kind: np.ndarray

    @classmethod
    def of(cls, lane_map: LaneMap) -> "AreaShapes":
        return cls(lane_map.areas.polygons, lane_map.areas.kind)


@leaf
def is_road(lanes: Shapes, areas: AreaShapes, x: float, y: float) -> bool:
    """Whether a point is on a lane or in the drivable area."""
    found = point_in_area(areas, x, y, 0, LAST_DRIVABLE_KIND)
    first, stop = candidates_at(lanes, x, y)
    for lane in lanes.cells.values[first:stop]:
        found = found or contains(lanes, lane, x, y)
    return found


@leaf
def point_in_area(areas: AreaShapes, x: float, y: float, first: int, last: int) -> bool:
    """Whether a point lies in an area whose kind is `first` to `last`."""
    start, stop = candidates_at(areas.polygons, x, y)
    found = False
    for area in areas.polygons.cells.values[start:stop]:
        found = found or (first <= areas.kind[area] <= last and contains(areas.polygons, area, x, y))
    return found


@leaf
def _fill_in_area(areas: AreaShapes, points: np.ndarray, first: int, last: int, inside: np.ndarray) -> None:
    for i in range(len(points)):
        inside[i] = point_in_area(areas, points[i, 0], points[i, 1], first, last)


def in_area(lane_map: LaneMap, points: np.ndarray, first: int, last: int) -> np.ndarray:
    inside = np.empty(len(points), bool)
    _fill_in_area(AreaShapes.of(lane_map), np.array(points[:, :2], order="C"), int(first), int(last), inside)
    return inside


def in_intersection(lane_map: LaneMap, points: np.ndarray) -> np.ndarray:
    return in_area(lane_map, points, AreaKind.INTERSECTION, AreaKind.INTERSECTION)


def _look_up(lane_map: LaneMap, around: LaneList) -> LaneList:
    return tuple(lane for lane in around if not lane_map.lanes.is_connector[lane]) or around


def _follow(lane_map: LaneMap, previous: LaneList, around: LaneList) -> LaneList:
    if previous == around:
        return around
    kept = tuple(lane for lane in previous if lane in around)
    if kept or len(previous) != 1:
        return kept
    return tuple(lane for lane in lane_map.successors(previous[0]).tolist() if lane in around)


def driven_route(lane_map: LaneMap, centers: np.ndarray) -> list[LaneList]:
    """For each [x, y, heading] of a box's centre, the lanes that it drove along, the likeliest first."""
    is_connector, polygons = lane_map.lanes.is_connector, lane_map.lanes.polygons
    route: list[LaneList] = []
    previous: LaneList = ()
    for i, around in enumerate(_lanes_around(lane_map, centers)):
        lanes = _follow(lane_map, previous, around)
        if not lanes:
            lanes = _look_up(lane_map, around)
            if len(lanes) > 1 and not is_connector[lanes[0]]:
                lanes = _by_direction(lane_map, lanes, *centers[i])
            # A wide turn leaves its connector without joining the one that it crosses.
            was_crossing = i > 1 and previous and is_connector[previous[0]]
            if was_crossing and (
                is_connector[lanes[0]] if lanes else in_intersection(lane_map, centers[i : i + 1])[0]
            ):
                x, y = centers[i, :2]
                gaps_m = {lane: polygon_distance(polygons, lane, x, y) for lane in previous}
                lanes = tuple(lane for lane in previous if gaps_m[lane] < _KEEP_CONNECTOR_M) or lanes
        route.append(previous := lanes)
    _narrow_by_hindsight(lane_map, route)
    return route


def _by_direction(lane_map: LaneMap, lanes: LaneList, x: float, y: float, heading: float) -> LaneList:
    """Lanes that overlap, which nuPlan's never do, starting with the one that points the ego's way."""
    lines = lane_map.lanes.centerlines

    def agreement(lane: int) -> float:
        edge = nearest_edge(lines, lane, x, y)[0]
        dx, dy = lines.xy[min(edge + 1, lines.offsets[lane + 1] - 1)] - lines.xy[edge]
        return np.cos(np.arctan2(dy, dx) - heading)

    return tuple(sorted(lanes, key=agreement, reverse=True))


def _narrow_by_hindsight(lane_map: LaneMap, route: list[LaneList]) -> None:
    for i in range(len(route) - 2, -1, -1):
        lanes, following = route[i], route[i + 1]
        if len(lanes) <= 1:
            continue
        if len(lanes) > len(following) and all(lane in lanes for lane in following):
            route[i] = following
        if following and not lane_map.lanes.is_connector[following[0]]:
            leading_there = lane_map.predecessors(following[0]).tolist()
            route[i] = tuple(lane for lane in lanes if lane in leading_there) or route[i]


def with_successors(lane_map: LaneMap, lanes: Iterable[int]) -> set[int]:
    return {linked for lane in lanes for linked in (lane, *lane_map.successors(lane).tolist())}
