"""Searches through lanes and blocks, and the paths that planners make of them."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from planner.envs.route import lanes_beyond
from planner.scene.boxes import Box, ego_box, polygon_box_distance
from planner.scene.lane_map import LaneMap
from planner.scene.path import joined, lane_path, measure, nearest_pose
from planner.scene.shapes import Shapes, contains
from planner.simulation import Observation
from planner.support.kernels import leaf

_FALLBACK_REACH_M = 5.0
_FALLBACK_LENGTH_M = 1000.0


class Level(NamedTuple):
    """The nodes at one depth of a breadth-first search."""

    chains: dict[int, list[int]]  # from the start to each node, in the order that they were first reached
    last: int  # the node that was reached last


def levels(start: int, neighbours: Callable[[int], Iterable[int]], depth: int) -> Iterator[Level]:
    """Up to `depth` levels, the start being the first. Nodes may recur, and a node's last parent wins.

    The official searches queue a node once for every way to it. Keeping the order of first and of last
    arrivals gives the same answers without their exponential cost.
    """
    chains, by_last_arrival = {start: [start]}, [start]
    for _ in range(depth):
        if not chains:
            return
        yield Level(chains, by_last_arrival[-1])
        arrivals = [(node, parent) for parent in by_last_arrival for node in neighbours(parent)]
        parents = dict(arrivals)
        chains = {node: [*chains[parents[node]], node] for parent in chains for node in neighbours(parent)}
        by_last_arrival = list(dict.fromkeys(node for node, _ in reversed(arrivals)))[::-1]


@leaf
def lane_holding(polygons: Shapes, lanes: np.ndarray, box: Box) -> int:
    """The first of some lanes that contains a box's centre, or else the one nearest to the box."""
    for lane in lanes:
        if contains(polygons, lane, box.x, box.y):
            return lane
    best, least = lanes[0], math.inf
    for lane in lanes:
        bounds, reach = polygons.bounds[lane], least + box.half_length + box.half_width
        if max(bounds[0] - box.x, box.x - bounds[2], bounds[1] - box.y, box.y - bounds[3]) < reach:
            distance = polygon_box_distance(polygons, lane, box)
            if distance < least:
                best, least = lane, distance
    return best


def lanes_ahead(observation: Observation) -> list[int]:
    """In place of a route: the ego's lane and its straightest successors. Empty when it is on no lane."""
    lane_map, box = observation.lane_map, ego_box(observation.ego, observation.vehicle)
    lines = lane_map.lanes.centerlines
    lanes = []
    for lane in lane_map.lanes_near(box.x, box.y, _FALLBACK_REACH_M):
        heading = nearest_pose(lane_path(lines, lane), box.x, box.y)[2]
        if box.cos * math.cos(heading) + box.sin * math.sin(heading) > math.cos(math.pi / 4):
            lanes = [lane]
            break
    fallback = "followed its lane" if lanes else "drove straight on"
    observation.note(f"route is unusable, so the planner {fallback}")
    return lanes and [*lanes, *lanes_beyond(lane_map, lanes[0], _FALLBACK_LENGTH_M)]


def path_through(lane_map: LaneMap, lanes: Sequence[int], pose: np.ndarray) -> np.ndarray:
    """The lanes' centrelines end to end, with every vertex. Without lanes, a straight line on from `pose`."""
    if lanes:
        return reduce(joined, (lane_path(lane_map.lanes.centerlines, lane) for lane in lanes))
    x, y, heading = pose[:3]
    arcs_m = np.linspace(0, _FALLBACK_LENGTH_M)
    path = np.array([(x + s * math.cos(heading), y + s * math.sin(heading), heading, 0) for s in arcs_m])
    measure(path)
    return path
