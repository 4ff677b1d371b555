"""IDM drives along a few parallel paths, each at several target speeds."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from planner.planners.pdm.forecast import Forecast, forecast_box
from planner.scene.boxes import Box, box_distance, ego_box, polygon_box_distance
from planner.scene.corridor import (
    Outline,
    bounds_at,
    box_bounds,
    box_outline,
    corridor,
    distance,
    gap,
    polygon_outline,
    room_for,
    touches,
    touches_box,
)
from planner.scene.path import ARC, first_beyond, measure, piece, pose_at, project
from planner.scene.scene import HEADING, STEP_S, VX, Vehicle, X, Y
from planner.scene.shapes import Shapes
from planner.simulation import Observation
from planner.simulation.idm import IDMParameters, acceleration, nearer, no_lead, speed_along
from planner.support.kernels import kernel, leaf

PROGRESS, SPEED = HEADING + 1, HEADING + 2
_LEAD_AT, _LEAD_SPEED, _ALLOWANCE = range(SPEED + 1, SPEED + 4)
_LEAST_PROGRESS_M = 1e-5
_STEPS_A_SEARCH = 2  # for the lead


class Proposals(NamedTuple):
    """Proposal `path * speeds + speed` of a Proposer, with what it takes to continue it."""

    states: np.ndarray  # float64 [proposals, steps + 1, 8]: the rear axle's pose, PROGRESS, SPEED, the lead
    target_speeds: np.ndarray  # float64 [speeds]

    @property
    def poses(self) -> np.ndarray:
        return self.states[..., : HEADING + 1]


class _Follower(NamedTuple):
    idm: IDMParameters
    vehicle: Vehicle
    reach_m: float  # how far along a path it looks for obstacles


class _Obstacles(NamedTuple):
    """Numbered as the forecast's objects, and then its red lanes."""

    forecast: Forecast
    lane_polygons: Shapes


class Proposer:
    """Proposes `steps` of 0.1 s, and can continue any one proposal to `plan_steps`."""

    def __init__(
        self,
        centerline: np.ndarray,
        idm: IDMParameters,
        lateral_offsets_m: Sequence[float] = (-1.0, 1.0),
        steps: int = 40,
        plan_steps: int = 80,
    ) -> None:
        self.idm, self.steps, self.plan_steps = idm, steps, plan_steps
        self.paths = [centerline, *(_beside(centerline, offset_m) for offset_m in lateral_offsets_m)]

    def propose(self, observation: Observation, forecast: Forecast, target_speeds: np.ndarray) -> Proposals:
        """`target_speeds` go from slowest to fastest."""
        states = np.zeros((len(self.paths), len(target_speeds), self.steps + 1, _ALLOWANCE + 1))
        ego, driver = observation.ego, self._driver(observation.vehicle, target_speeds)
        obstacles = _Obstacles(forecast, observation.lane_map.lanes.polygons)
        for path, on_path in zip(self.paths, states, strict=True):
            on_path[:, 0, PROGRESS], on_path[:, 0, SPEED] = project(path, ego[X], ego[Y]), ego[VX]
            _follow(path, on_path, 0, target_speeds, driver, obstacles)
        return Proposals(states.reshape(-1, *states.shape[2:]), target_speeds)

    def extend(
        self, observation: Observation, forecast: Forecast, proposals: Proposals, index: int
    ) -> np.ndarray:
        """One proposal's [plan_steps + 1, 3] poses."""
        speeds = proposals.target_speeds
        path, speed = divmod(index, len(speeds))
        states = np.zeros((1, self.plan_steps + 1, _ALLOWANCE + 1))
        states[0, : self.steps + 1] = proposals.states[index]
        driver = self._driver(observation.vehicle, speeds)
        obstacles = _Obstacles(forecast, observation.lane_map.lanes.polygons)
        _follow(self.paths[path], states, self.steps, speeds[speed:], driver, obstacles)
        return states[0, :, : HEADING + 1]

    def _driver(self, vehicle: Vehicle, target_speeds: np.ndarray) -> _Follower:
        return _Follower(self.idm, vehicle, target_speeds.max() * self.plan_steps * STEP_S)


def _beside(path: np.ndarray, left_m: float) -> np.ndarray:
    moved, normal = path.copy(), path[:, HEADING] + np.pi / 2
    moved[:, X] += left_m * np.cos(normal)
    moved[:, Y] += left_m * np.sin(normal)
    measure(moved)
    return moved


@kernel
def _stretch(path: np.ndarray, start_m: float, length_m: float) -> np.ndarray:
    """The path's own vertices within a stretch, if they make a line."""
    first, stop = first_beyond(path, start_m, True), first_beyond(path, start_m + length_m, False)
    if stop - first >= 2 or start_m >= path[-1, ARC]:
        return path[min(first, len(path) - 1) : stop]
    return piece(path, start_m, start_m + length_m)


@kernel
def _obstacle_arcs(
    path: np.ndarray, ahead: Outline, obstacles: _Obstacles, start: int, stop: int
) -> np.ndarray:
    """[steps, obstacles]: how far along the path each is; -1 unless it touches the corridor `ahead`."""
    forecast, polygons = obstacles
    objects = len(forecast.size)
    arcs_m = np.empty((stop, objects + len(forecast.red_lanes)))
    searches = range(start - start % _STEPS_A_SEARCH + _STEPS_A_SEARCH, stop, _STEPS_A_SEARCH)
    for index in range(objects):
        before, arc_m = Box(math.nan, 0.0, 0.0, 0.0, 0.0, 0.0), -1.0
        for step in searches:
            box = forecast_box(forecast, index, step)
            if box.x != before.x or box.y != before.y or box.sin != before.sin:
                arc_m = project(path, box.x, box.y) if touches_box(ahead, box) else -1.0
            before, arcs_m[step, index] = box, arc_m
    for index, lane in enumerate(forecast.red_lanes):
        arc_m = -1.0
        if gap(ahead.bounds, bounds_at(polygons.bounds, lane)) <= 0:
            outline = polygon_outline(polygons, lane)
            if touches(ahead, outline):
                x, y = _centroid(outline.xy)
                arc_m = project(path, x, y)
        for step in searches:
            arcs_m[step, objects + index] = arc_m
    return arcs_m


@leaf
def _centroid(xy: np.ndarray) -> tuple[float, float]:
    area = x = y = 0.0
    for i in range(len(xy) - 1):
        ax, ay = xy[i, 0] - xy[0, 0], xy[i, 1] - xy[0, 1]
        bx, by = xy[i + 1, 0] - xy[0, 0], xy[i + 1, 1] - xy[0, 1]
        cross = ax * by - ay * bx
        if not math.isnan(cross):
            area, x, y = area + cross, x + cross * (ax + bx), y + cross * (ay + by)
    return (xy[0, 0] + x / (3 * area), xy[0, 1] + y / (3 * area)) if area else (xy[0, 0], xy[0, 1])


@kernel
def _follow(
    path: np.ndarray,
    states: np.ndarray,
    start: int,
    target_speeds: np.ndarray,
    driver: _Follower,
    obstacles: _Obstacles,
) -> None:
    """Fills in the states after `start` of the proposals on one path.

    Officially the lead's record starts as zeros, so every proposal begins by braking, and it is handed
    from each proposal to the next faster one without being cleared.
    """
    idm, vehicle, reach_m = driver
    line = _stretch(path, states[0, 0, PROGRESS], reach_m)
    ahead = corridor(room_for(len(line)), line, vehicle.width_m / 2, vehicle.width_m / 2)
    arcs_m = _obstacle_arcs(path, ahead, obstacles, start, states.shape[1])
    for proposal in range(len(states)):
        _place(path, states[proposal, start])
    for step in range(start + 1, states.shape[1]):
        lead_at = lead_speed = allowance = 0.0
        for proposal in range(len(states)):
            before, state = states[proposal, step - 1], states[proposal, step]
            progress, speed = before[PROGRESS], before[SPEED]
            if step % _STEPS_A_SEARCH:
                lead_at, lead_speed, allowance = before[_LEAD_AT], before[_LEAD_SPEED], before[_ALLOWANCE]
            else:
                gap_m, lead_speed = _lead(before, lead_speed, vehicle, obstacles, step, arcs_m[step])
                lead_at = progress + gap_m
                if gap_m == math.inf:
                    lead_at, allowance = path[-1, ARC], vehicle.length_m / 2
            gap_m = lead_at - progress - allowance
            change = acceleration(idm, speed, target_speeds[proposal], gap_m, lead_speed)
            state[PROGRESS], state[SPEED] = progress + speed * STEP_S, speed + change * STEP_S
            state[_LEAD_AT], state[_LEAD_SPEED], state[_ALLOWANCE] = lead_at, lead_speed, allowance
            _place(path, state)


@leaf
def _place(path: np.ndarray, state: np.ndarray) -> None:
    state[X], state[Y], state[HEADING] = pose_at(path, max(state[PROGRESS], _LEAST_PROGRESS_M))


@kernel
def _lead(
    state: np.ndarray,
    inherited_speed: float,
    vehicle: Vehicle,
    obstacles: _Obstacles,
    step: int,
    arcs_m: np.ndarray,
) -> tuple[float, float]:
    """The gap to the nearest obstacle further along, infinite without one, and the speed to follow."""
    forecast, polygons = obstacles
    lead, nearest, ego, objects = no_lead(), -1, ego_box(state, vehicle), len(forecast.size)
    for index in range(len(arcs_m)):
        if arcs_m[index] < 0 or arcs_m[index] <= state[PROGRESS]:
            continue
        if index < objects:
            box = forecast_box(forecast, index, step)
            speed = speed_along(ego, box, forecast.speed_mps[index])
            best = nearer(lead, box_distance(ego, box), box_bounds(box), speed)
        else:
            lane = forecast.red_lanes[index - objects]
            bounds = bounds_at(polygons.bounds, lane)
            if gap(box_bounds(ego), bounds) > lead.gap_m:
                continue
            best = nearer(lead, polygon_box_distance(polygons, lane, ego), bounds, inherited_speed)
        if best != lead:
            lead, nearest = best, index
    if nearest < 0:
        return math.inf, inherited_speed
    # Behind a standing lead, proposals tie but for rounding. Measuring between corners in the world frame
    # rounds as the official planner does, so the same one wins.
    if nearest < objects:
        outline = box_outline(forecast_box(forecast, nearest, step))
    else:
        outline = polygon_outline(polygons, forecast.red_lanes[nearest - objects])
    return distance(box_outline(ego), outline, lead.gap_m + 1e-6), lead.speed
