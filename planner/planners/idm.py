"""Lane following by the intelligent driver model."""

import math
from dataclasses import dataclass
from typing import NamedTuple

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
    slid,
)
from planner.scene.corridor import (
    Outline,
    box_bounds,
    corridor,
    distance_to_box,
    gap,
    outline_of,
    polygon_outline,
    touches,
    touches_box,
)
from planner.scene.path import ARC, piece, pose_at, project, thinned
from planner.scene.scene import HEADING, STATE_COLUMNS, VX, VY, Objects, Vehicle, X, Y
from planner.scene.shapes import Shapes
from planner.simulation import Observation, Plan
from planner.simulation.idm import IDMParameters, Lead, acceleration, nearer, no_lead, speed_along
from planner.support.kernels import kernel
from planner.support.validation import Positive, PositiveInt, check_fields

_CAP_CORNER = 1.5  # half widths: no less than from a corridor's line to a corner of its square end

# These enter a kernel at every step, which a plain tuple does faster than a named one.
_Route = tuple[np.ndarray, np.ndarray, Shapes, np.ndarray]  # centreline, path, lane polygons, on-route mask
_Driver = tuple[IDMParameters, float, Vehicle, float, float]  # the floats: target speed, step_s, radius_m


@dataclass(kw_only=True)
class IDMPlanner:
    """Follows one chain of lanes along the route, behind whatever stands on it. It never changes lane."""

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
    box: Box
    speed: float
    is_near_path: bool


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
    box = ego_box(ego, vehicle)
    progress, speed = project(line, box.x, box.y), ego[VX]
    reach_m = target_speed * step_s * (len(states) - 1)
    # One wide corridor holds those of all the steps, and spares most of them.
    top_speed = max(speed, target_speed + idm.accel_max * step_s)
    furthest_m = progress + top_speed * step_s * len(states) + reach_m
    wide_m = _CAP_CORNER * box.half_width
    hindmost_m = min(progress - abs(speed) * step_s, path[-2, ARC])
    wide = corridor(piece(path, hindmost_m, furthest_m), wide_m, wide_m)
    obstacles = []
    for row in range(len(objects.track)):
        if math.hypot(objects.position[row, 0] - box.x, objects.position[row, 1] - box.y) < radius_m:
            other = object_box(objects, row)
            obstacles.append(_Obstacle(other, object_speed(objects, row), touches_box(wide, other)))
    red_outlines = [polygon_outline(polygons, lane) for lane in red_lanes if on_route[lane]]
    anything_near = False
    for outline in red_outlines:
        anything_near = anything_near or touches(wide, outline)
    for obstacle in obstacles:
        anything_near |= obstacle.is_near_path

    ahead = outline_of(np.empty((0, 2)))
    for step, state in enumerate(states):
        x, y, heading = pose_at(path, progress)
        planned = box_at(x, y, heading, vehicle.length_m, vehicle.width_m)
        axle = slid(planned, -vehicle.rear_axle_to_center_m)
        state[X], state[Y], state[HEADING], state[VX] = axle.x, axle.y, heading, speed
        if anything_near:
            ahead = corridor(piece(path, progress, progress + reach_m), box.half_width, box.half_width)
        lead = _lead(planned if step else box, ahead, obstacles, red_outlines)
        gap_m = lead.gap_m if lead.gap_m < math.inf else path[-1, ARC] - progress - vehicle.length_m / 2
        progress += speed * step_s
        speed = max(speed + step_s * acceleration(idm, speed, target_speed, gap_m, lead.speed), 0.0)


@kernel
def _lead(box: Box, ahead: Outline, obstacles: list[_Obstacle], red_outlines: list[Outline]) -> Lead:
    """The nearest of what touches the ego's box or the corridor ahead of it."""
    lead = no_lead()
    for other, speed, is_near_path in obstacles:
        if boxes_touch(box, other) or (is_near_path and touches_box(ahead, other)):
            lead = nearer(lead, box_distance(box, other), box_bounds(other), speed_along(box, other, speed))
    for outline in red_outlines:
        if gap(box_bounds(box), outline.bounds) <= lead.gap_m and (
            touches_box(outline, box) or touches(ahead, outline)
        ):
            lead = nearer(lead, distance_to_box(outline, box, math.inf), outline.bounds, 0.0)
    return lead
