"""IDM drives along a few parallel paths, each at several target speeds."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from planner.planners.pdm.forecast import Forecast, forecast_box
from planner.scene.boxes import Box, box_distance, corner, ego_box, polygon_box_distance
from planner.scene.corridor import (
    Room,
    bounds_at,
    box_bounds,
    corridor,
    distance,
    gap,
    outline_in,
    room_for,
    stretch,
    touches,
    touches_box,
)
from planner.scene.path import ARC, copy_rows, first_beyond, measure, pose_at, project
from planner.scene.scene import HEADING, STEP_S, VX, Vehicle, X, Y
from planner.scene.shapes import Shapes
from planner.simulation import Observation
from planner.simulation.idm import IDMParameters, acceleration, nearer, no_lead, speed_along
from planner.support.kernels import inner, kernel, leaf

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


# These enter a kernel at every step, which a plain tuple does faster than a named one.
_Follower = tuple[IDMParameters, Vehicle, float]  # the float: how far along a path it looks for obstacles
_Obstacles = tuple[
    Forecast, Shapes
]  # numbered as the forecast's objects, and then its red lanes among the polygons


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
        self.paths = np.array(
            [centerline, *(_beside(centerline, offset_m) for offset_m in lateral_offsets_m)]
        )

    def propose(self, observation: Observation, forecast: Forecast, target_speeds: np.ndarray) -> Proposals:
        """`target_speeds` go from slowest to fastest."""
        states = np.zeros((len(self.paths), len(target_speeds), self.steps + 1, _ALLOWANCE + 1))
        ego, driver = observation.ego, self._driver(observation.vehicle, target_speeds)
        obstacles = forecast, observation.lane_map.lanes.polygons
        _propose(self.paths, states, ego, 0, target_speeds, driver, obstacles)
        return Proposals(states.reshape(-1, *states.shape[2:]), target_speeds)

    def extend(
        self, observation: Observation, forecast: Forecast, proposals: Proposals, index: int
    ) -> np.ndarray:
        """One proposal's [plan_steps + 1, 3] poses."""
        speeds = proposals.target_speeds
        path, speed = divmod(index, len(speeds))
        states = np.zeros((1, 1, self.plan_steps + 1, _ALLOWANCE + 1))
        states[0, 0, : self.steps + 1] = proposals.states[index]
        driver = self._driver(observation.vehicle, speeds)
        obstacles = forecast, observation.lane_map.lanes.polygons
        _propose(
            self.paths[path : path + 1],
            states,
            observation.ego,
            self.steps,
            speeds[speed:],
            driver,
            obstacles,
        )
        return states[0, 0, :, : HEADING + 1]

    def _driver(self, vehicle: Vehicle, target_speeds: np.ndarray) -> _Follower:
        return self.idm, vehicle, max(target_speeds.tolist()) * self.plan_steps * STEP_S


def _beside(path: np.ndarray, left_m: float) -> np.ndarray:
    moved, normal = path.copy(), path[:, HEADING] + np.pi / 2
    moved[:, X] += left_m * np.cos(normal)
    moved[:, Y] += left_m * np.sin(normal)
    measure(moved)
    return moved


@kernel
def _propose(
    paths: np.ndarray,
    states: np.ndarray,
    ego: np.ndarray,
    start: int,
    target_speeds: np.ndarray,
    driver: _Follower,
    obstacles: _Obstacles,
) -> None:
    """Fills in the [paths, speeds, steps, 8] states after `start`. The first step is the ego's."""
    (forecast, polygons), vertices = obstacles, paths.shape[1]
    for lane in forecast.red_lanes:
        vertices = max(vertices, polygons.offsets[lane + 1] - polygons.offsets[lane])
    rooms = room_for(vertices), room_for(vertices)
    arcs_m = np.empty((states.shape[2], len(forecast.size) + len(forecast.red_lanes)))
    for index in range(len(paths)):
        if start == 0:
            states[index, :, 0, PROGRESS] = project(paths[index], ego[X], ego[Y])
            states[index, :, 0, SPEED] = ego[VX]
        _find_obstacles(paths[index], states[index, 0, 0, PROGRESS], driver, obstacles, start, rooms, arcs_m)
        _follow(paths[index], states[index], start, target_speeds, driver, obstacles, rooms, arcs_m)


@inner
def _find_obstacles(
    path: np.ndarray,
    from_m: float,
    driver: _Follower,
    obstacles: _Obstacles,
    start: int,
    rooms: tuple[Room, Room],
    arcs_m: np.ndarray,
) -> None:
    """Writes [steps, obstacles] how far along the path each is; -1 unless it touches the corridor ahead."""
    (forecast, polygons), (_, vehicle, reach_m) = obstacles, driver
    # The corridor is along the path's own vertices within reach, if they make a line.
    first, stop = first_beyond(path, from_m, True), first_beyond(path, from_m + reach_m, False)
    line = path[min(first, len(path) - 1) : stop]
    if stop - first < 2 and from_m < path[-1, ARC]:
        line = stretch(rooms[0], path, from_m, from_m + reach_m)
    ahead, objects = corridor(rooms[0], line, vehicle.width_m / 2, vehicle.width_m / 2), len(forecast.size)
    searches = range(start - start % _STEPS_A_SEARCH + _STEPS_A_SEARCH, len(arcs_m), _STEPS_A_SEARCH)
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
            outline = outline_in(rooms[1], _copy_polygon(polygons, lane, rooms[1].xy))
            if touches(ahead, outline):
                x, y = _centroid(outline.xy)
                arc_m = project(path, x, y)
        for step in searches:
            arcs_m[step, objects + index] = arc_m


@inner
def _copy_polygon(polygons: Shapes, index: int, xy: np.ndarray) -> int:
    copy_rows(polygons.xy[polygons.offsets[index] : polygons.offsets[index + 1]], xy)
    return polygons.offsets[index + 1] - polygons.offsets[index]


@inner
def _copy_corners(box: Box, xy: np.ndarray) -> int:
    for vertex in range(5):
        xy[vertex, 0], xy[vertex, 1] = corner(box, vertex % 4)
    return 5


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


@inner
def _follow(
    path: np.ndarray,
    states: np.ndarray,
    start: int,
    target_speeds: np.ndarray,
    driver: _Follower,
    obstacles: _Obstacles,
    rooms: tuple[Room, Room],
    arcs_m: np.ndarray,
) -> None:
    """Fills in the states after `start` of the proposals on one path.

    Officially the lead's record starts as zeros, so every proposal begins by braking, and it is handed
    from each proposal to the next faster one without being cleared.
    """
    idm, vehicle, _ = driver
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
                gap_m, lead_speed = _lead(before, lead_speed, vehicle, obstacles, step, arcs_m[step], rooms)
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


@inner
def _lead(
    state: np.ndarray,
    inherited_speed: float,
    vehicle: Vehicle,
    obstacles: _Obstacles,
    step: int,
    arcs_m: np.ndarray,
    rooms: tuple[Room, Room],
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
        vertices = _copy_corners(forecast_box(forecast, nearest, step), rooms[1].xy)
    else:
        vertices = _copy_polygon(polygons, forecast.red_lanes[nearest - objects], rooms[1].xy)
    own = outline_in(rooms[0], _copy_corners(ego, rooms[0].xy))
    return distance(own, outline_in(rooms[1], vertices), lead.gap_m + 1e-6), lead.speed
