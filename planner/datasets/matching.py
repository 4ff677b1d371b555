"""Map matching, for datasets that record no route: the likeliest walk through the lane graph."""

import math
from collections.abc import Iterable

import numpy as np

from planner.scene.frames import wrap
from planner.scene.lane_map import LaneMap
from planner.scene.ragged import Ragged
from planner.scene.scene import Routes
from planner.scene.shapes import Shapes, contains, near, nearest_edge
from planner.support.kernels import kernel, leaf

_SPACING_M = 0.5
_REACH_M = 6.0
# Costs are per sample: a metre outside a lane costs 1, and a radian across it 4.
_UNMATCHED = 8.0
_PER_M_OFF_CENTER = 0.1
_PER_RADIAN = 4.0
_NEXT_LANE = 0.5
_LANE_CHANGE = 8.0
_JUMP = 100.0  # for a turn that the map does not have; it leaves a gap in the route
_U_TURN_RAD = np.radians(135)


def driven_route(lane_map: LaneMap, centers: np.ndarray) -> Routes:
    """The blocks along [frames, 3] poses and straight on as far as the map goes, with their end as the goal."""
    blocks = _driven_blocks(lane_map, centers)
    goal = _end_of(lane_map, blocks[-1]) if len(blocks) else np.full(3, np.nan)
    return Routes.single(len(centers), lane_map.blocks.id[blocks], goal)


def _end_of(lane_map: LaneMap, block: int) -> np.ndarray:
    """The last pose of the middle lane, whichever was driven: a goal tells no more than its route."""
    ends = {lane: lane_map.centerline(lane)[-1] for lane in lane_map.blocks.lanes.row(block)}
    middle = np.mean(list(ends.values()), axis=0)
    lane = min(ends, key=lambda lane: round(math.dist(ends[lane], middle), 3))
    return np.array([*ends[lane], _final_heading(lane_map, lane)])


def _final_heading(lane_map: LaneMap, lane: int) -> float:
    line = lane_map.centerline(lane)
    for before in line[-2::-1]:
        dx, dy = line[-1] - before
        if dx or dy:
            break
    return math.atan2(dy, dx)


def _driven_blocks(lane_map: LaneMap, centers: np.ndarray) -> np.ndarray:
    lanes = lane_map.lanes
    driven_m = np.cumsum(np.append(0.0, np.hypot(*np.diff(centers[:, :2], axis=0).T)))
    marks_m = np.linspace(0.0, driven_m[-1], min(int(driven_m[-1] / _SPACING_M), 4 * len(centers)) + 1)
    poses = np.column_stack([centers[:, :2], np.unwrap(centers[:, 2])])
    samples = np.column_stack([np.interp(marks_m, driven_m, column) for column in poses.T])
    costs = _emission_costs(lanes.centerlines, lanes.polygons, samples)
    if not (costs < _UNMATCHED).any():
        return np.empty(0, np.int64)
    walk = _cheapest_walk(costs, lanes.successors, lanes.left, lanes.right).tolist()
    blocks = lanes.block[walk + _lanes_beyond(lane_map, walk)]
    return blocks[np.diff(blocks, prepend=-1) != 0]


def _lanes_beyond(lane_map: LaneMap, walk: list[int]) -> list[int]:
    """The straightest way on, until the map ends or leads back. A nearer end would tell how far the driver went."""
    block_of, beyond = lane_map.lanes.block, walk[-1:]
    visited = set(block_of[walk].tolist())

    def ways_on(lanes: Iterable[int]) -> list[tuple[float, int]]:
        turns = (
            (
                abs(
                    math.remainder(
                        _final_heading(lane_map, onward) - _final_heading(lane_map, lane), math.tau
                    )
                ),
                onward,
            )
            for lane in lanes
            for onward in lane_map.successors(lane).tolist()
            if block_of[onward] not in visited
        )
        return [way for way in turns if way[0] < _U_TURN_RAD]

    # Where a lane ends, the road may go on from one beside it.
    while ways := ways_on(beyond[-1:]) or ways_on(lane_map.blocks.lanes.row(block_of[beyond[-1]]).tolist()):
        beyond.append(min(ways)[1])
        visited.add(block_of[beyond[-1]])
    return beyond[1:]


@kernel
def _emission_costs(lines: Shapes, polygons: Shapes, poses: np.ndarray) -> np.ndarray:
    """[poses, lanes]: how badly each pose fits each lane."""
    costs = np.full((len(poses), len(lines.bounds)), _UNMATCHED)
    for i in range(len(poses)):
        x, y, heading = poses[i, 0], poses[i, 1], poses[i, 2]
        for lane in near(polygons, x, y, _REACH_M):
            edge, _, off_center_m = nearest_edge(lines, lane, x, y)
            dx, dy = lines.xy[edge + 1, 0] - lines.xy[edge, 0], lines.xy[edge + 1, 1] - lines.xy[edge, 1]
            across = abs(wrap(math.atan2(dy, dx) - heading))
            outside_m = 0.0 if contains(polygons, lane, x, y) else nearest_edge(polygons, lane, x, y)[2]
            cost = outside_m + _PER_M_OFF_CENTER * off_center_m + _PER_RADIAN * across
            costs[i, lane] = min(cost, _UNMATCHED)
    return costs


@kernel
def _cheapest_walk(costs: np.ndarray, successors: Ragged, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Viterbi's algorithm. Between samples a walk stays, moves on to a successor, changes lane or jumps."""
    samples, lanes = costs.shape
    total, origin = costs[0].copy(), np.empty((samples, lanes), np.int64)
    for i in range(1, samples):
        best = np.argmin(total)
        reached = np.full(lanes, total[best] + _JUMP)
        origin[i] = best
        for lane in range(lanes):
            _relax(reached, origin[i], lane, lane, total[lane])
            _relax(reached, origin[i], lane, left[lane], total[lane] + _LANE_CHANGE)
            _relax(reached, origin[i], lane, right[lane], total[lane] + _LANE_CHANGE)
            for slot in range(successors.offsets[lane], successors.offsets[lane + 1]):
                _relax(reached, origin[i], lane, successors.values[slot], total[lane] + _NEXT_LANE)
        total = reached + costs[i]
    walk = np.full(samples, np.argmin(total))
    for i in range(samples - 1, 0, -1):
        walk[i - 1] = origin[i, walk[i]]
    return walk


@leaf
def _relax(reached: np.ndarray, origin: np.ndarray, source: int, target: int, cost: float) -> None:
    if target >= 0 and cost < reached[target]:
        reached[target], origin[target] = cost, source
