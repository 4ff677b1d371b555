"""A whole map's lane nodes, cut once. Choosing among them is several times as fast as cutting lanes for a sample."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from planner.features.lanes import TIE_M, LaneNodes, cut_lanes, position_of
from planner.scene.lane_map import LaneMap
from planner.support.kernels import kernel, leaf

_MAPS_KEPT = 64
_MOST_NODES = 250_000  # the time to cut a map grows faster than its size


class CutMap(NamedTuple):
    """`cut_lanes` with no limit on the radius. Nodes and links are both in the order of the lanes."""

    lane: np.ndarray  # int32
    geometry: np.ndarray
    marks: np.ndarray
    links: np.ndarray  # int32 [links, 3]
    starts: np.ndarray  # int64 [lanes + 1, 2]: each lane's first node and first link


NOT_CUT = CutMap(
    np.empty(0, np.int32),
    np.empty((0, 4)),
    np.empty((0, 2), bool),
    np.empty((0, 3), np.int32),
    np.empty((0, 2), np.int64),
)


@lru_cache(_MAPS_KEPT)
def cut_map(lane_map: LaneMap, node_m: float) -> CutMap:
    lanes = lane_map.lanes
    if len(lanes.id) + lanes.arc_m[lanes.centerlines.offsets[1:] - 1].sum() / node_m > _MOST_NODES:
        return NOT_CUT
    lane, geometry, marks, links = cut_lanes(lanes, lane_map.areas, 0.0, 0.0, math.inf, node_m)
    starts = [owner.searchsorted(np.arange(len(lanes.id) + 1)) for owner in (lane, lane[links[0]])]
    links = links.T.astype(np.int32, order="C")
    return CutMap(lane.astype(np.int32), geometry, marks, links, np.column_stack(starts))


@kernel
def nodes_within(cut: CutMap, close: np.ndarray, x: float, y: float, radius_m: float) -> LaneNodes:
    """What `cut_lanes` gives at a point, from the lanes that are near it."""
    shifts, most_nodes, most_links = np.empty(len(close), np.int64), 0, 0
    for i, lane in enumerate(close):
        shifts[i] = most_nodes - cut.starts[lane, 0]
        most_nodes += cut.starts[lane + 1, 0] - cut.starts[lane, 0]
        most_links += cut.starts[lane + 1, 1] - cut.starts[lane, 1]

    node_lane, geometry = np.empty(most_nodes, np.int64), np.empty((most_nodes, 4))
    marks, renumbered = np.empty((most_nodes, 2), np.bool_), np.empty(most_nodes, np.int64)
    nodes = _keep_nodes(cut, close, (x, y, radius_m), (node_lane, geometry, marks), renumbered)
    links = np.empty((3, most_links), np.int64)
    count = _keep_links(cut, close, shifts, renumbered, links)
    return node_lane[:nodes], geometry[:nodes], marks[:nodes], links[:, :count].copy()


@leaf
def _keep_nodes(cut: CutMap, close: np.ndarray, circle: tuple, kept: tuple, renumbered: np.ndarray) -> int:
    """Returns their count. `renumbered` gets the number of each node of the close lanes among them, or -1."""
    (x, y, radius_m), (node_lane, geometry, marks) = circle, kept
    nodes = seen = 0
    for lane in close:
        for node in range(np.uint64(cut.starts[lane, 0]), np.uint64(cut.starts[lane + 1, 0])):
            mid_x, mid_y, dx, dy = (
                cut.geometry[node, 0],
                cut.geometry[node, 1],
                cut.geometry[node, 2],
                cut.geometry[node, 3],
            )
            is_within = (mid_x - x) ** 2 + (mid_y - y) ** 2 <= (radius_m + TIE_M) ** 2
            renumbered[seen], at = nodes if is_within else -1, np.uint64(nodes)
            node_lane[at], marks[at, 0], marks[at, 1] = lane, cut.marks[node, 0], cut.marks[node, 1]
            geometry[at, 0], geometry[at, 1], geometry[at, 2], geometry[at, 3] = mid_x, mid_y, dx, dy
            nodes, seen = nodes + is_within, seen + 1
    return nodes


@leaf
def _keep_links(
    cut: CutMap, close: np.ndarray, shifts: np.ndarray, renumbered: np.ndarray, links: np.ndarray
) -> int:
    count = 0
    for i, lane in enumerate(close):
        first = stop = shift = 0  # of the lane that the last link led to
        for link in range(np.uint64(cut.starts[lane, 1]), np.uint64(cut.starts[lane + 1, 1])):
            other = cut.links[link, 1]
            if not first <= other < stop:
                first, stop = cut.starts[cut.lane[other], 0], cut.starts[cut.lane[other] + 1, 0]
                j = position_of(close, cut.lane[other])
                shift = shifts[j] if j >= 0 else -stop
            if other + shift >= 0:
                node, other = renumbered[np.uint64(cut.links[link, 0] + shifts[i])], renumbered[other + shift]
                at = np.uint64(count)
                links[0, at], links[1, at], links[2, at] = node, other, cut.links[link, 2]
                count += min(node, other) >= 0
    return count
