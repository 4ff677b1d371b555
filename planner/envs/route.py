"""The lanes to drive along a route, with the lane changes that it needs."""

import heapq
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from planner.scene.frames import wrap
from planner.scene.lane_map import LaneMap
from planner.scene.path import initial_bend, lane_path, nearest_pose

REACH_M = 600.0  # how far a route is followed
_START_WITHIN_M = 6.0
_LONGEST_GAP_M = 150.0
_SKIPPED_BLOCKS = 3
# Costs, in metres along the route.
_PER_M_AWAY, _PER_RADIAN, _PER_BLOCK_SKIPPED = 15.0, 40.0, 5.0
_LANE_CHANGE, _PER_M_OFF_ROUTE, _PER_M_BEFORE_CHANGE = 20.0, 4.0, 0.05


class Leg(NamedTuple):
    lane: int
    is_change: bool  # it takes the place of the lane before it, its neighbour


class _Path(NamedTuple):
    cost: float
    block_index: int  # in the route, of the last of its blocks that was reached
    legs: tuple[Leg, ...]
    length_m: float = 0.0
    off_route_m: float = 0.0


def legs_along(
    lane_map: LaneMap, block_ids: np.ndarray, pose: np.ndarray, goal: np.ndarray | None
) -> tuple[Leg, ...]:
    """The cheapest way from a pose to the furthest block that can be reached. Gaps in the route are bridged.

    It ends in the lane of a `goal` in the last block, if that takes no lane change in a junction.
    Without a usable route it is the ego's lane alone, and off all lanes it is empty.
    """
    route = [block for block in lane_map.route_blocks(block_ids).tolist() if block >= 0]
    goal_lane = _goal_lane(lane_map, route, goal)
    if goal_lane is not None:
        legs = _cheapest(lane_map, route, pose, goal_lane)
        if legs and legs[-1].lane == goal_lane:
            return legs
    return _cheapest(lane_map, route, pose, None)


def _cheapest(
    lane_map: LaneMap, route: list[int], pose: np.ndarray, goal_lane: int | None
) -> tuple[Leg, ...]:
    frontier, seen = sorted(_starts(lane_map, route, pose)), set()
    best = frontier[0] if frontier else _Path(0.0, -1, ())

    def reach(path: _Path) -> int:
        return path.block_index + (path.block_index == len(route) - 1 and path.legs[-1].lane == goal_lane)

    while frontier and reach(best) < len(route) - (goal_lane is None) and best.length_m < REACH_M:
        path = heapq.heappop(frontier)
        if (state := (path.legs[-1].lane, path.block_index)) not in seen:
            seen.add(state)
            best = path if reach(path) > reach(best) else best
            for onward in _onward(lane_map, route, path, goal_lane is not None):
                heapq.heappush(frontier, onward)
    return best.legs


def lanes_beyond(lane_map: LaneMap, lane: int, length_m: float) -> list[int]:
    """The straightest way on from a lane, for some distance or to the map's edge."""
    lanes = [lane]
    while length_m > 0 and (options := sorted(set(lane_map.successors(lanes[-1]).tolist()) - set(lanes))):
        lanes.append(min(options, key=lambda one: initial_bend(lane_path(lane_map.lanes.centerlines, one))))
        length_m -= _length_m(lane_map, lanes[-1])
    return lanes[1:]


def _goal_lane(lane_map: LaneMap, route: list[int], goal: np.ndarray | None) -> int | None:
    near = (
        lane_map.lanes_near(goal[0], goal[1], 1.0)
        if route and goal is not None and np.isfinite(goal).all()
        else []
    )
    return next((lane for lane in near if lane_map.lanes.block[lane] == route[-1]), None)


def _starts(lane_map: LaneMap, route: list[int], pose: np.ndarray) -> Iterator[_Path]:
    lanes, (x, y, heading) = lane_map.lanes, pose[:3].tolist()
    for lane in lane_map.lanes_near(x, y, _START_WITHIN_M):
        on_x, on_y, along, arc_m = nearest_pose(lane_path(lanes.centerlines, lane), x, y)
        if (angle := abs(wrap(along - heading))) < math.pi / 2:
            block_index = route.index(lanes.block[lane]) if lanes.block[lane] in route else -1
            cost = _PER_M_AWAY * math.hypot(on_x - x, on_y - y) + _PER_RADIAN * angle
            # The rest of the lane counts only once it is driven, so that the nearest lane is the fallback.
            yield _Path(
                cost + _PER_BLOCK_SKIPPED * max(block_index, 0), block_index, (Leg(lane, False),), -arc_m
            )


def _onward(lane_map: LaneMap, route: list[int], path: _Path, seeks_goal: bool) -> Iterator[_Path]:
    lanes, lane = lane_map.lanes, path.legs[-1].lane
    lane_m = _length_m(lane_map, lane) + min(path.length_m, 0)
    options = [Leg(other, False) for other in lane_map.successors(lane).tolist()]
    if not (seeks_goal and lanes.is_connector[lane]):
        options += [Leg(int(other), True) for other in (lanes.left[lane], lanes.right[lane]) if other >= 0]
    first = max(path.block_index, 0)
    ahead = route[first : first + _SKIPPED_BLOCKS + 1] if path.block_index >= 0 else route
    for leg in options:
        block, driven_m = lanes.block[leg.lane], 0.0 if leg.is_change else lane_m
        length_m = path.length_m if leg.is_change else max(path.length_m, 0) + lane_m
        step_cost = _LANE_CHANGE + seeks_goal * _PER_M_BEFORE_CHANGE * length_m if leg.is_change else driven_m
        cost, legs = path.cost + step_cost, (*path.legs, leg)
        if block in ahead:
            block_index = first + ahead.index(block)
            yield _Path(cost + _PER_BLOCK_SKIPPED * (block_index - first), block_index, legs, length_m)
        elif path.off_route_m < _LONGEST_GAP_M:
            off_m = _length_m(lane_map, leg.lane)
            yield _Path(
                cost + _PER_M_OFF_ROUTE * off_m, path.block_index, legs, length_m, path.off_route_m + off_m
            )


def _length_m(lane_map: LaneMap, lane: int) -> float:
    return float(lane_map.lanes.arc_m[lane_map.lanes.centerlines.offsets[lane + 1] - 1])
