"""Lane following by the intelligent driver model."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from planner.planners.routing import lane_holding, lanes_ahead, levels, path_through
from planner.scene.boxes import (
    Box,
    box_at,
    box_distance,
    boxes_touch,
    ego_box,
    object_box,
    object_speed,
    padded,
    slid,
)
from planner.scene.corridor import (
    Bounds,
    Outline,
    Room,
    box_bounds,
    corridor,
    distance_to_box,
    gap,
    passing,
    polygon_outline,
    room_for,
    stretch,
    touches,
    touches_box,
)
from planner.scene.path import ARC, pose_at, project, thinned
from planner.scene.scene import HEADING, STATE_COLUMNS, VX, VY, Objects, Vehicle, X, Y
from planner.scene.shapes import Shapes
from planner.simulation import Observation, Plan
from planner.simulation.idm import IDMParameters, Lead, acceleration, nearer, no_lead, speed_along
from planner.support.kernels import kernel, leaf
from planner.support.validation import Positive, PositiveInt, check_fields

_CAP_CORNER = 1.5  # half widths: no less than from a corridor's line to a corner of its square end

# These enter a kernel at every step, which a plain tuple does faster than a named one.
_Route = tuple[np.ndarray, np.ndarray, Shapes, np.ndarray]  # centreline, path, lane polygons, on-route mask
_Driver = tuple[IDMParameters, float, Vehicle, float, float]  # the floats: target speed, step_s, radius_m


@dataclass(kw_only=True)
class IDMPlanner:
    """Follows one chain of lanes along the route, behind whatever stands on it. It never changes lane."""

    self_contained: ClassVar[bool] = True

    target_velocity: Positive = 10.0  # where the first lane has no speed limit
    min_gap_to_lead_agent: Positive = 1.0
    headway_time: Positive = 1.5
    accel_max: Positive = 1.0
    decel_max: Positive = 3.0
    planned_trajectory_samples: PositiveInt = 16
    planned_trajectory_sample_interval: Positive = 0.5
    occupancy_map_radius: Positive = 40.0

    def __post_init__(self) -> None:
        check_fields(self, IDMPlanner, "planner.")
        self._idm = IDMParameters.of(self, exponent=4)
        self._started = False

    def plan(self, observation: Observation) -> Plan:
        if not self._started:
            self._start(observation)
        states = np.zeros((self.planned_trajectory_samples + 1, STATE_COLUMNS))
        ego, objects, red_lanes = observation.ego, observation.objects, observation.red_lanes
        _follow_path(states, self._route, self._driver, ego, objects, red_lanes)
        return Plan.from_poses(states, observation.time_us, float(self.planned_trajectory_sample_interval))

    def _start(self, observation: Observation) -> None:
        lane_map, ego = observation.lane_map, observation.ego
        on_route = np.zeros(len(lane_map.lanes.id), bool)
        on_route[lane_map.route_lanes(observation.route)] = True
        lanes = _lanes_along_route(observation, on_route) or lanes_ahead(observation)
        on_route[lanes] = True
        line = path_through(lane_map, lanes, ego)
        self._route = (line, thinned(line), lane_map.lanes.polygons, on_route)
        limit = lane_map.lanes.speed_limit_mps[lanes[0]] if lanes else math.nan
        speed = float(max(limit if limit > 0 else self.target_velocity, math.hypot(ego[VX], ego[VY])))
        step_s, radius_m = float(self.planned_trajectory_sample_interval), float(self.occupancy_map_radius)
        self._driver = (self._idm, speed, observation.vehicle, step_s, radius_m)
        self._started = True


def _lanes_along_route(observation: Observation, on_route: np.ndarray) -> list[int]:
    """From the ego's lane in the route's first two blocks to its last block, or as far as lanes link."""
    lane_map = observation.lane_map
    route = lane_map.route_blocks(observation.route)
    route = route[route >= 0]
    first_lanes, block_of = lane_map.blocks.lanes.take(route[:2]).values, lane_map.lanes.block
    if len(first_lanes) == 0:
        return []
    start = lane_holding(lane_map.lanes.polygons, first_lanes, ego_box(observation.ego, observation.vehicle))
    depth = len(route) - int(block_of[start] in route[1:2])

    def successors(lane: int) -> list[int]:
        return [linked for linked in lane_map.successors(lane).tolist() if on_route[linked]]

    for reached, level in enumerate(levels(start, successors, depth + 1), 1):
        for lane, chain in level.chains.items():
            if reached == depth and block_of[lane] == route[-1]:
                return chain
    observation.note("route cannot be driven to its end without changing lane")
    return level.chains[level.last]


class _Obstacle(NamedTuple):
    """A box, or a red lane and a box around it."""

    box: Box
    speed: float
    lane: int  # among the outlines, or -1
    near_m: tuple[float, float]  # the stretch of the path whose corridor may touch it
    is_in_the_way: bool  # of the corridor along all of that stretch


@kernel
def _follow_path(
    states: np.ndarray,
    route: _Route,
    driver: _Driver,
    ego: np.ndarray,
    objects: Objects,
    red_lanes: np.ndarray,
) -> None:
    """Fills in `states`, whose boxes are centred on the path. Obstacles stay where they are now."""
    idm, target_speed, vehicle, step_s, radius_m = driver
    line, path, polygons, on_route = route
    box, room = ego_box(ego, vehicle), room_for(len(path))
    progress, speed = project(line, box.x, box.y), ego[VX]
    reach_m, hindmost_m = target_speed * step_s * (len(states) - 1), progress - abs(speed) * step_s

    outlines = [polygon_outline(polygons, lane) for lane in red_lanes if on_route[lane]]
    things = [(_box_around(outline.bounds), 0.0, lane) for lane, outline in enumerate(outlines)]
    for row in range(len(objects.track)):
        if math.hypot(objects.position[row, 0] - box.x, objects.position[row, 1] - box.y) < radius_m:
            things.append((object_box(objects, row), object_speed(objects, row), -1))
    obstacles = []
    for other, other_speed, lane in things:
        first, last = passing(path, hindmost_m, padded(other, _CAP_CORNER * box.half_width))
        near_m = (path[first, ARC], path[last, ARC]) if first < last else (math.inf, -math.inf)
        is_in_the_way = first < last and _meets(path, near_m, box.half_width, other, lane, outlines, room)
        obstacles.append(_Obstacle(other, other_speed, lane, near_m, is_in_the_way))

    for step, state in enumerate(states):
        x, y, heading = pose_at(path, progress)
        planned = box_at(x, y, heading, vehicle.length_m, vehicle.width_m)
        axle = slid(planned, -vehicle.rear_axle_to_center_m)
        state[X], state[Y], state[HEADING], state[VX] = axle.x, axle.y, heading, speed
        ahead_m = (progress if progress < path[-1, ARC] else path[-2, ARC]), progress + reach_m
        lead = _lead(planned if step else box, path, ahead_m, obstacles, outlines, room)
        gap_m = lead.gap_m if lead.gap_m < math.inf else path[-1, ARC] - progress - vehicle.length_m / 2
        progress += speed * step_s
        speed = max(speed + step_s * acceleration(idm, speed, target_speed, gap_m, lead.speed), 0.0)


@leaf
def _box_around(bounds: Bounds) -> Box:
    left, bottom, right, top = bounds
    return Box((left + right) / 2, (bottom + top) / 2, 1.0, 0.0, (right - left) / 2, (top - bottom) / 2)


@kernel
def _meets(
    path: np.ndarray,
    stretch_m: tuple[float, float],
    half_width_m: float,
    box: Box,
    lane: int,
    outlines: list[Outline],
    room: Room,
) -> bool:
    ahead = corridor(room, stretch(room, path, stretch_m[0], stretch_m[1]), half_width_m, half_width_m)
    return touches_box(ahead, box) if lane < 0 else touches(ahead, outlines[lane])


@kernel
def _lead(
    box: Box,
    path: np.ndarray,
    ahead_m: tuple[float, float],
    obstacles: list[_Obstacle],
    outlines: list[Outline],
    room: Room,
) -> Lead:
    """The nearest of what touches the ego's box, or the corridor along a stretch of its path."""
    lead = no_lead()
    for other, speed, lane, near_m, is_in_the_way in obstacles:
        shared_m = max(near_m[0], ahead_m[0]), min(near_m[1], ahead_m[1])
        is_ahead = shared_m[0] < shared_m[1] and (is_in_the_way or shared_m != near_m)
        if not (is_ahead or boxes_touch(box, other)) or gap(box_bounds(box), box_bounds(other)) > lead.gap_m:
            continue
        gap_m = box_distance(box, other) if lane < 0 else distance_to_box(outlines[lane], box, math.inf)
        if gap_m > lead.gap_m:
            continue
        if gap_m > 0 and is_ahead and shared_m != near_m:
            is_ahead = _meets(path, shared_m, box.half_width, other, lane, outlines, room)
        if is_ahead or gap_m == 0:
            lead = nearer(lead, gap_m, box_bounds(other), speed_along(box, other, speed))
    return lead
