"""Which lanes the ego drove along, and which areas it was in. Sets of lanes are those of `corners`."""

import math
from typing import NamedTuple

import numpy as np

from planner.scene.boxes import Box, box_at
from planner.scene.lane_map import LAST_DRIVABLE_KIND, AreaKind, LaneMap
from planner.scene.shapes import Shapes, candidates_at, contains, nearest_edge, polygon_distance
from planner.scoring.corners import (
    SET_SIZE,
    LaneGraph,
    add,
    add_containing,
    among,
    copy_set,
    linked,
    look_up,
    members,
)
from planner.support.kernels import inner, leaf

INTERSECTION = int(AreaKind.INTERSECTION)

_KEEP_CONNECTOR_M = 5.0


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
    return in_area(lane_map, points, INTERSECTION, INTERSECTION)


def driven_lanes(lane_map: LaneMap, centers: np.ndarray) -> np.ndarray:
    """For each [x, y, heading] of a box's centre, the set of lanes that it drove along, the likeliest first."""
    graph, driven = LaneGraph.of(lane_map), np.zeros((len(centers), SET_SIZE), np.int32)
    follow_centers(graph, AreaShapes.of(lane_map), lane_map.lanes.centerlines, centers, driven)
    return driven


@leaf
def follow_centers(
    graph: LaneGraph, areas: AreaShapes, centerlines: Shapes, centers: np.ndarray, driven: np.ndarray
) -> None:
    for sample in range(len(centers)):
        box = box_at(centers[sample, 0], centers[sample, 1], centers[sample, 2], 0.0, 0.0)
        # At the first sample, the last row stands for no lanes.
        follow_center(graph, areas, centerlines, box, sample, driven[sample - 1], driven[sample])
    for sample in range(len(centers) - 2, -1, -1):
        _narrow_by_hindsight(graph, driven[sample], driven[sample + 1])


@inner
def follow_center(
    graph: LaneGraph,
    areas: AreaShapes,
    centerlines: Shapes,
    box: Box,
    sample: int,
    before: np.ndarray,
    lanes: np.ndarray,
) -> None:
    """Writes the lanes that a box's centre drives along, given those of the sample before."""
    polygons, is_connector = graph.polygons, graph.is_connector
    lanes[0] = 0
    add_containing(polygons, members(before), box.x, box.y, lanes)
    if not lanes[0] and before[0] == 1:
        add_containing(polygons, linked(graph.successors, before[1]), box.x, box.y, lanes)
    if lanes[0]:
        return
    look_up(graph, box.x, box.y, lanes)
    if lanes[0] > 1 and not is_connector[lanes[1]]:  # such lanes never overlap in nuPlan
        put_aligned_first(centerlines, box, lanes)
    # A wide turn leaves its connector without joining the one that it crosses.
    was_crossing = sample > 1 and before[0] > 0 and is_connector[before[1]]
    if was_crossing and (
        is_connector[lanes[1]] if lanes[0] else point_in_area(areas, box.x, box.y, INTERSECTION, INTERSECTION)
    ):
        found, lanes[0] = lanes[0], 0
        for lane in members(before):
            if polygon_distance(polygons, lane, box.x, box.y) < _KEEP_CONNECTOR_M:
                add(lanes, lane)
        lanes[0] = lanes[0] or found


@leaf
def put_aligned_first(centerlines: Shapes, box: Box, lanes: np.ndarray) -> None:
    """Sorts a set by how well each lane points the box's way."""
    for stop in range(2, lanes[0] + 1):
        lane, place = lanes[stop], stop
        alignment = _alignment(centerlines, lane, box)
        while place > 1 and _alignment(centerlines, lanes[place - 1], box) < alignment:
            lanes[place] = lanes[place - 1]
            place -= 1
        lanes[place] = lane


@leaf
def _alignment(centerlines: Shapes, lane: int, box: Box) -> float:
    xy, edge = centerlines.xy, nearest_edge(centerlines, lane, box.x, box.y)[0]
    end = min(edge + 1, centerlines.offsets[lane + 1] - 1)
    heading = math.atan2(xy[end, 1] - xy[edge, 1], xy[end, 0] - xy[edge, 0])
    return math.cos(heading) * box.cos + math.sin(heading) * box.sin


@inner
def _narrow_by_hindsight(graph: LaneGraph, lanes: np.ndarray, following: np.ndarray) -> None:
    """Of several lanes, keeps those that lead to the next sample's, or that are the next sample's."""
    count = lanes[0]
    if count > 1 and following[0] and not graph.is_connector[following[1]]:
        lanes[0] = 0
        for lane in lanes[1 : count + 1]:
            if among(linked(graph.predecessors, following[1]), lane):
                add(lanes, lane)
        if lanes[0]:
            return
        lanes[0] = count
    narrows = count > max(following[0], 1)
    for lane in members(following):
        narrows &= among(members(lanes), lane)
    if narrows:
        copy_set(following, lanes)
