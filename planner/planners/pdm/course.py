"""The lanes that PDM keeps to, settled at its first call."""

import heapq
import math
from dataclasses import dataclass

import numpy as np

from planner.planners.pdm.route import offset_from_lane, repair_route
from planner.planners.routing import lane_holding, lanes_ahead, path_through
from planner.scene.boxes import ego_box
from planner.scene.lane_map import LaneMap
from planner.scene.scene import X, Y
from planner.scene.shapes import Shapes, candidates_at, locate
from planner.simulation import Observation
from planner.support.kernels import leaf

_GOAL_BLOCKS_AHEAD = 30


@dataclass(frozen=True, eq=False)
class Course:
    route: list[int]  # the repaired route's blocks
    lanes: np.ndarray  # int64, their lanes in route order
    on_route: np.ndarray  # bool [the map's lanes]
    centerline: np.ndarray  # a path from the ego's lane toward the goal; it never changes lane

    @classmethod
    def of(cls, observation: Observation) -> "Course":
        """With no usable route it follows the ego's lane, or off all lanes its heading."""
        lane_map, ego = observation.lane_map, observation.ego
        route = repair_route(lane_map, observation.route, ego)
        lanes = lane_map.blocks.lanes.take(np.array(route, np.int64)).values
        on_route = np.zeros(len(lane_map.lanes.id), bool)
        on_route[lanes] = True
        if len(lanes) == 0:
            chain = lanes_ahead(observation)
            lanes, on_route[chain] = np.array(chain, np.int64), True
        else:
            if route != list(dict.fromkeys(lane_map.route_blocks(observation.route).tolist())):
                observation.note("route was repaired by the planner")
            start = _current_lane(observation, lanes, on_route)
            goal = route[route.index(lane_map.lanes.block[start]) :][:_GOAL_BLOCKS_AHEAD][-1]
            chain = _shortest_chain(lane_map, start, goal, on_route)
        return cls(route, lanes, on_route, path_through(lane_map, chain, ego))

    def speed_limit_mps(self, observation: Observation) -> float | None:
        """That of the route's lane where the ego is now."""
        if len(self.lanes) == 0:
            return None
        lane = _current_lane(observation, self.lanes, self.on_route)
        limit = observation.lane_map.lanes.speed_limit_mps[lane]
        return float(limit) if 0 < limit < math.inf else None


def _current_lane(observation: Observation, route_lanes: np.ndarray, on_route: np.ndarray) -> int:
    lanes, ego = observation.lane_map.lanes, observation.ego
    lane = _best_aligned(lanes.polygons, lanes.centerlines, on_route, ego)
    return lane if lane >= 0 else lane_holding(lanes.polygons, route_lanes, ego_box(ego, observation.vehicle))


@leaf
def _best_aligned(polygons: Shapes, centerlines: Shapes, on_route: np.ndarray, pose: np.ndarray) -> int:
    """Of the route's lanes under the rear axle, the one that best points the ego's way; -1 without one."""
    best, least = -1, math.inf
    first, stop = candidates_at(polygons, pose[X], pose[Y])
    for lane in polygons.cells.values[first:stop]:
        if on_route[lane] and locate(polygons, lane, pose[X], pose[Y]) >= 0:
            angle = offset_from_lane(centerlines, lane, pose)[1]
            if angle < least:
                best, least = lane, angle
    return best


def _shortest_chain(lane_map: LaneMap, start: int, goal_block: int, on_route: np.ndarray) -> list[int]:
    """Dijkstra's search. If the goal is out of reach, the shortest of the chains with the most lanes."""
    lanes = lane_map.lanes
    chains, frontier, longest = {start: [start]}, [(0.0, 0, start)], [start]
    while frontier:
        length_m, _, lane = heapq.heappop(frontier)
        if lanes.block[lane] == goal_block:
            return chains[lane]
        longest = max(longest, chains[lane], key=len)
        for linked in lane_map.successors(lane).tolist():
            # A lane costs the same from any side, so the first way to it is the best.
            if on_route[linked] and linked not in chains:
                chains[linked] = [*chains[lane], linked]
                lane_m = lanes.arc_m[lanes.centerlines.offsets[linked + 1] - 1]
                heapq.heappush(frontier, (length_m + lane_m, len(chains), linked))
    return longest
