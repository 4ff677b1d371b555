"""Which lanes hold the corners of the ego's box, followed from sample to sample. For use in kernels.

A set of lanes is a row of SET_SIZE int32: their number, and then the lanes.
"""

from typing import NamedTuple

import numpy as np

from planner.scene.boxes import FRONT_LEFT, FRONT_RIGHT, REAR_LEFT, REAR_RIGHT, Box, corner
from planner.scene.lane_map import LaneMap
from planner.scene.ragged import Ragged
from planner.scene.shapes import Shapes, candidates_at, contains
from planner.support.kernels import inlined, inner, leaf

# The sets: one for each corner, the lanes that any corner was in, and those that hold the whole box.
_CANDIDATES, SHARED = 4, 5
SETS = SHARED + 1
SET_SIZE = 64  # no map has nearly as many lanes under one car


class LaneGraph(NamedTuple):
    polygons: Shapes
    is_connector: np.ndarray
    successors: Ragged
    predecessors: Ragged
    speed_limit_mps: np.ndarray

    @classmethod
    def of(cls, lane_map: LaneMap) -> "LaneGraph":
        lanes = lane_map.lanes
        return cls(
            lanes.polygons, lanes.is_connector, lanes.successors, lanes.predecessors, lanes.speed_limit_mps
        )


@inlined
def members(lanes: np.ndarray) -> np.ndarray:
    return lanes[1 : lanes[0] + 1]


@leaf
def among(lanes: np.ndarray, lane: int) -> bool:
    found = False
    for other in lanes:
        found |= other == lane
    return found


@leaf
def add(lanes: np.ndarray, lane: int) -> None:
    if lanes[0] + 1 < len(lanes) and not among(members(lanes), lane):
        lanes[0] += 1
        lanes[lanes[0]] = lane


@inlined
def linked(links: Ragged, lane: int) -> np.ndarray:
    return links.values[links.offsets[lane] : links.offsets[lane + 1]]


@leaf
def _leads_to(links: Ragged, lanes: np.ndarray, lane: int) -> bool:
    """Whether a lane is in a set, or linked from one that is."""
    found = False
    for other in members(lanes):
        found |= other == lane or among(linked(links, other), lane)
    return found


@inner
def add_containing(polygons: Shapes, options: np.ndarray, x: float, y: float, lanes: np.ndarray) -> None:
    for lane in options:
        if contains(polygons, lane, x, y):
            add(lanes, lane)


@leaf
def copy_set(source: np.ndarray, target: np.ndarray) -> None:
    for index in range(source[0] + 1):
        target[index] = source[index]


@leaf
def look_up(graph: LaneGraph, x: float, y: float, lanes: np.ndarray) -> None:
    """Fills an empty set with the lanes around a point or, if there are none, the connectors."""
    first, stop = candidates_at(graph.polygons, x, y)
    for lane in graph.polygons.cells.values[first:stop]:  # connectors come last
        if graph.is_connector[lane] and lanes[0] and not graph.is_connector[lanes[1]]:
            break
        if contains(graph.polygons, lane, x, y):
            add(lanes, lane)


@leaf
def follow_corners(graph: LaneGraph, box: Box, sample: int, sets: np.ndarray) -> bool:
    """Moves `sets` on to a sample, and says whether the box is astride lanes. They start empty."""
    candidates = sets[_CANDIDATES]
    candidates[0] = 0
    for index in range(4):
        for lane in members(sets[index]):
            add(candidates, lane)
    on_lanes = 0
    for index in range(4):
        (x, y), own = corner(box, index), sets[index]
        own[0] = 0
        add_containing(graph.polygons, members(candidates), x, y, own)
        if not own[0] and candidates[0] == 1:
            add_containing(graph.polygons, linked(graph.successors, candidates[1]), x, y, own)
        if not own[0]:
            look_up(graph, x, y, own)
            # The official scores let the candidates grow from corner to corner at the second sample only.
            if sample == 1:
                for lane in members(own):
                    add(candidates, lane)
        on_lanes += own[0] > 0
    sets[SHARED, 0] = 0
    if on_lanes == 4:
        _find_shared(graph.successors, graph.predecessors, sets)
    return on_lanes > 0 and sets[SHARED, 0] == 0


@leaf
def _find_shared(successors: Ragged, predecessors: Ragged, sets: np.ndarray) -> None:
    """The lanes that hold all four corners or, failing that, link the rear ones to the front ones."""
    left, right, shared = sets[REAR_LEFT], sets[REAR_RIGHT], sets[SHARED]
    for lane in members(left):
        in_front = among(members(sets[FRONT_LEFT]), lane) and among(members(sets[FRONT_RIGHT]), lane)
        if in_front and among(members(right), lane):
            add(shared, lane)
    rear_is_linked = False
    for lane in members(left):
        rear_is_linked |= _leads_to(successors, right, lane)
    for lane in members(right):
        rear_is_linked |= _leads_to(successors, left, lane)
    if shared[0] or not rear_is_linked:
        return
    for start in members(left):
        onward = linked(successors, start)
        for slot in range(-1, len(onward)):
            lane = start if slot < 0 else onward[slot]
            if (
                _leads_to(successors, right, lane)
                and _leads_to(predecessors, sets[FRONT_LEFT], lane)
                and _leads_to(predecessors, sets[FRONT_RIGHT], lane)
            ):
                add(shared, lane)
