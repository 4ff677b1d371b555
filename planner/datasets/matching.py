"""Map matching, for datasets that record no route: the likeliest walk through the lane graph."""

import math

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


def driven_route(lane_map: LaneMap, centers: np.ndarray) -> Routes:
    """The blocks along [frames, 3] poses and on to the next fork, with their end as the goal."""
    blocks = _driven_blocks(lane_map, centers)
    goal = _end_of(lane_map, blocks[-1]) if len(blocks) else np.full(3, np.nan)
    return Routes.single(len(centers), lane_map.blocks.id[blocks], goal)


def _end_of(lane_map: LaneMap, block: int) -> np.ndarray:
    """The last pose of the middle lane, whichever was driven: a goal tells no more than its route."""
    lines = [lane_map.centerline(lane) for lane in lane_map.blocks.lanes.row(block)]
    middle = np.mean([line[-1] for line in lines], axis=0)
    line = min(lines, key=lambda line: round(math.dist(line[-1], middle), 3))
    steps = np.diff(line, axis=0)
    dx, dy = steps[np.flatnonzero(steps.any(axis=1)).max(initial=0)]
    return np.array([*line[-1], math.atan2(dy, dx)])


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
    while len(onward := lane_map.successors(walk[-1])) == 1 and onward[0] not in walk:
        walk.append(int(onward[0]))
    blocks = lanes.block[walk]
    return blocks[np.diff(blocks, prepend=-1) != 0]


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
