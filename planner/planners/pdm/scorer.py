"""Scores rollouts by a quick version of the closed-loop metrics."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from planner.planners.pdm.course import Course
from planner.planners.pdm.forecast import Forecast, forecast_box
from planner.planners.pdm.local_map import (
    LocalMap,
    Roads,
    holder,
    is_out_of_lane,
    local_map,
    roads_of,
)
from planner.scene.boxes import Box, boxes_touch, corner, ego_box, slid
from planner.scene.corridor import Bounds, bounds_at, box_bounds, gap, merged
from planner.scene.frames import wrap
from planner.scene.path import project
from planner.scene.scene import AX, AY, HEADING, STEP_S, VX, VY, Vehicle, X, Y
from planner.scoring.comfort import COMFORT_BOUNDS
from planner.scoring.contacts import TTC_STOPPED_MPS, collision_kind, is_ahead, is_at_fault, is_behind
from planner.scoring.lanes import INTERSECTION, AreaShapes, point_in_area
from planner.scoring.smoothing import savgol_weights, smooth
from planner.simulation import Observation
from planner.support.kernels import kernel, leaf

_LEAST_PROGRESS_M = 0.1
_OFF_ROUTE_FINE_M, _OFF_ROUTE_BAD_M = 2.0, 6.0
TTC_STEPS, _TTC_STRIDE = 9, 3
_MARGIN_M, _MARGIN_STEPS = 0.5, 5  # the room that a moving ego needs ahead: a distance plus a time
_BOUNDS = tuple(COMFORT_BOUNDS.values())


class Scores(NamedTuple):
    """Each is float64 [rollouts]. The first three terms multiply the weighted mean of the next three."""

    total: np.ndarray
    no_collision: np.ndarray
    drivable_area: np.ndarray
    driving_direction: np.ndarray
    progress: np.ndarray  # relative to the best of the rollouts scored together
    time_to_collision: np.ndarray
    comfort: np.ndarray
    progress_m: np.ndarray
    collision_time_s: np.ndarray  # of the first contact that is the ego's fault; infinite without one


_FIELDS = Scores._fields
_TOTAL, _COLLISION, _DRIVABLE, _DIRECTION, _PROGRESS, _TTC, _COMFORT, _PROGRESS_M, _COLLISION_S = range(
    len(_FIELDS)
)

# The ego's state and size, the map, and how far to look on it. A plain tuple enters a kernel faster than a named one.
_View = tuple[np.ndarray, Vehicle, Roads, float]


def score_rollouts(
    rollouts: np.ndarray,
    observation: Observation,
    course: Course,
    forecast: Forecast,
    map_radius_m: float = 50.0,
) -> Scores:
    """Scores the states that `roll_out` gives."""
    roads, filters = roads_of(observation.lane_map, course.on_route), _filters(rollouts.shape[1])
    view = observation.ego, observation.vehicle, roads, float(map_radius_m)
    return Scores(*_scores(rollouts, view, forecast, course.centerline, filters))


def danger_times_s(
    rollouts: np.ndarray, observation: Observation, course: Course, forecast: Forecast, map_radius_m: float
) -> np.ndarray:
    """When each rollout first causes a collision, or has no room left ahead; infinite if it does neither."""
    roads = roads_of(observation.lane_map, course.on_route)
    view = observation.ego, observation.vehicle, roads, float(map_radius_m)
    return _danger_times_s(np.ascontiguousarray(rollouts), view, forecast)


@kernel
def _road(view: _View) -> LocalMap:
    state, vehicle, roads, radius_m = view
    ego = ego_box(state, vehicle)
    return local_map(roads, ego.x, ego.y, radius_m)


@kernel
def _danger_times_s(rollouts: np.ndarray, view: _View, forecast: Forecast) -> np.ndarray:
    vehicle, road = view[1], _road(view)
    count, steps, _ = rollouts.shape
    times_s, egos, reaches = np.full(count, math.inf), np.empty((steps, 5)), _reaches(forecast, steps)
    for rollout in range(count):
        swept = _trace(rollouts[rollout], vehicle, egos)
        for index in range(len(reaches)):
            if gap(swept, bounds_at(reaches, index)) <= _MARGIN_M:
                step = _first_danger(egos, vehicle, forecast, index, road)
                if step >= 0:
                    times_s[rollout] = min(times_s[rollout], step * STEP_S)
    return times_s


@kernel
def _reaches(forecast: Forecast, steps: int) -> np.ndarray:
    """[objects, 4]: the bounds of all that each covers, as far as the tests of some steps look."""
    reaches = np.empty((len(forecast.size), 4))
    for index in range(len(reaches)):
        reach = box_bounds(forecast_box(forecast, index, 0))
        for step in range(1, steps + TTC_STEPS):
            reach = merged(reach, box_bounds(forecast_box(forecast, index, step)))
        reaches[index, 0], reaches[index, 1], reaches[index, 2], reaches[index, 3] = reach
    return reaches


@kernel
def _scores(
    rollouts: np.ndarray,
    view: _View,
    forecast: Forecast,
    centerline: np.ndarray,
    filters: tuple[np.ndarray, ...],
) -> np.ndarray:
    """A row for each field of Scores."""
    count, steps, _ = rollouts.shape
    scores, reaches, road = np.empty((len(_FIELDS), count)), _reaches(forecast, steps), _road(view)
    _score_safety(rollouts, view[1], forecast, reaches, road, centerline, np.empty((steps, 5)), scores)
    _score_comfort(rollouts, filters, np.empty((7, steps)), scores[_COMFORT])
    factors, best_m = np.empty(count), 0.0
    for rollout, terms in enumerate(scores.T):
        factors[rollout] = terms[_COLLISION] * terms[_DRIVABLE] * terms[_DIRECTION]
        best_m = max(best_m, terms[_PROGRESS_M] * factors[rollout])
    for factor, terms in zip(factors, scores.T):  # noqa: B905
        terms[_PROGRESS] = (
            terms[_PROGRESS_M] * factor / best_m if best_m > _LEAST_PROGRESS_M else np.sign(factor)
        )
        terms[_TOTAL] = factor * ((5 * terms[_PROGRESS] + 5 * terms[_TTC] + 2 * terms[_COMFORT]) / 12)
    return scores


@leaf
def _score_safety(
    rollouts: np.ndarray,
    vehicle: Vehicle,
    forecast: Forecast,
    reaches: np.ndarray,
    road: LocalMap,
    centerline: np.ndarray,
    egos: np.ndarray,
    scores: np.ndarray,
) -> None:
    """And progress."""
    for rollout in range(len(rollouts)):
        states, terms = rollouts[rollout], scores[:, rollout]
        swept = _trace(states, vehicle, egos)
        terms[_COLLISION], terms[_COLLISION_S], terms[_TTC] = 1.0, math.inf, 1.0
        for index in range(len(reaches)):
            if gap(swept, bounds_at(reaches, index)) > 0:
                continue
            step = _first_fault(egos, vehicle, forecast, index, road)
            if step >= 0:
                terms[_COLLISION] = min(terms[_COLLISION], 0.5 if forecast.is_static[index] else 0.0)
                terms[_COLLISION_S] = min(terms[_COLLISION_S], step * STEP_S)
            if terms[_TTC] and _comes_too_close(states, egos, vehicle, forecast, index, road):
                terms[_TTC] = 0.0
        terms[_DRIVABLE], terms[_DIRECTION] = _keeping_to_road(egos, vehicle, road)
        start_m = project(centerline, egos[0, X], egos[0, Y])
        terms[_PROGRESS_M] = max(project(centerline, egos[-1, X], egos[-1, Y]) - start_m, 0.0)


@leaf
def _trace(states: np.ndarray, vehicle: Vehicle, egos: np.ndarray) -> Bounds:
    """Notes each state's box and speed in `egos`. Returns the bounds of all that the tests can touch."""
    swept = (math.inf, math.inf, -math.inf, -math.inf)
    for step in range(len(states)):
        box, ego = ego_box(states[step], vehicle), egos[step]
        speed = math.sqrt(states[step, VX] ** 2 + states[step, VY] ** 2)
        ego[0], ego[1], ego[2], ego[3], ego[4] = box.x, box.y, box.cos, box.sin, speed
        swept = merged(swept, merged(box_bounds(box), box_bounds(slid(box, speed * TTC_STEPS * STEP_S))))
    return swept


@leaf
def _ego_at(egos: np.ndarray, step: int, vehicle: Vehicle) -> tuple[Box, float]:
    ego = egos[step]
    return Box(ego[0], ego[1], ego[2], ego[3], vehicle.length_m / 2, vehicle.width_m / 2), ego[4]


@leaf
def _first_fault(egos: np.ndarray, vehicle: Vehicle, forecast: Forecast, index: int, road: LocalMap) -> int:
    """The step of the first contact with an object; -1 if there is none, or if it is not the ego's fault."""
    for step in range(len(egos)):
        (ego, speed), other = _ego_at(egos, step, vehicle), forecast_box(forecast, index, step)
        if boxes_touch(ego, other):
            kind = collision_kind(ego, vehicle.rear_axle_to_center_m, speed, other, forecast.speed_mps[index])
            return step if is_at_fault(kind, not is_out_of_lane(road, ego)) else -1
    return -1


@leaf
def _first_danger(egos: np.ndarray, vehicle: Vehicle, forecast: Forecast, index: int, road: LocalMap) -> int:
    """As `_first_fault`, but moving within the margin of an object ahead counts too."""
    for step in range(len(egos)):
        (ego, speed), other = _ego_at(egos, step, vehicle), forecast_box(forecast, index, step)
        if boxes_touch(ego, other):
            return _first_fault(egos, vehicle, forecast, index, road)
        if speed >= TTC_STOPPED_MPS and is_ahead(ego, vehicle.rear_axle_to_center_m, other.x, other.y):
            ahead = slid(ego, _MARGIN_M + speed * _MARGIN_STEPS * STEP_S)
            if boxes_touch(ahead, forecast_box(forecast, index, step + _MARGIN_STEPS)):
                return step
    return -1


@leaf
def _comes_too_close(
    states: np.ndarray, egos: np.ndarray, vehicle: Vehicle, forecast: Forecast, index: int, road: LocalMap
) -> bool:
    """Whether the first contact with an object, were the ego to go straight on for a moment, is its fault."""
    axle_m, areas = vehicle.rear_axle_to_center_m, AreaShapes(road.area_polygons, road.area_kinds)
    for step in range(len(egos)):
        ego, speed = _ego_at(egos, step, vehicle)
        for later in range(0, TTC_STEPS + 1 if speed >= TTC_STOPPED_MPS else 0, _TTC_STRIDE):
            other = forecast_box(forecast, index, step + later)
            if boxes_touch(slid(ego, speed * later * STEP_S), other):
                if is_behind(ego, axle_m, other.x, other.y):
                    return False
                return (
                    is_ahead(ego, axle_m, other.x, other.y)
                    or is_out_of_lane(road, ego)
                    or point_in_area(areas, states[step, X], states[step, Y], INTERSECTION, INTERSECTION)
                )
    return False


@leaf
def _keeping_to_road(egos: np.ndarray, vehicle: Vehicle, road: LocalMap) -> tuple[float, float]:
    """The drivable-area and driving-direction terms."""
    off_road, run_m, longest_m, lane = False, 0.0, 0.0, -1
    for index in range(4):
        for step in range(0 if off_road else len(egos)):
            x, y = corner(_ego_at(egos, step, vehicle)[0], index)
            lane = holder(road.lane_polygons, road.lanes, x, y, lane)
            if lane < 0 and holder(road.area_polygons, road.car_parks, x, y, lane) < 0:
                off_road = True
                break
    lane = -1
    for step in range(1, len(egos)):
        lane = holder(road.lane_polygons, road.route_lanes, egos[step, X], egos[step, Y], lane)
        if lane < 0:
            run_m += math.hypot(egos[step, X] - egos[step - 1, X], egos[step, Y] - egos[step - 1, Y])
            longest_m = max(longest_m, run_m)
        else:
            run_m = 0.0
    direction = 1.0 if longest_m < _OFF_ROUTE_FINE_M else 0.5 if longest_m < _OFF_ROUTE_BAD_M else 0.0
    return 0.0 if off_road else 1.0, direction


@cache
def _filters(steps: int) -> tuple[np.ndarray, ...]:
    shapes = ((steps, 2, 0), (8, 2, 0), (steps, 2, 1), (5, 2, 1), (5, 3, 2))
    return tuple(savgol_weights(steps, *shape, STEP_S) for shape in shapes)


@leaf
def _score_comfort(
    rollouts: np.ndarray, filters: tuple[np.ndarray, ...], work: np.ndarray, comfort: np.ndarray
) -> None:
    parabola, smoothing, slope, yaw_rate, yaw_acceleration = filters
    count, steps, _ = rollouts.shape
    along, across, magnitude, heading = work[0], work[1], work[2], work[3]
    smooth_along, smooth_magnitude, out = work[4], work[5], work[6]
    for rollout in range(count):
        for step in range(steps):
            state = rollouts[rollout, step]
            along[step], across[step], heading[step] = state[AX], state[AY], state[HEADING]
            magnitude[step] = math.sqrt(state[AX] ** 2 + state[AY] ** 2)
            if step > 0 and abs(state[HEADING] - heading[step - 1]) > math.pi:
                heading[step] = heading[step - 1] + wrap(state[HEADING] - heading[step - 1])
        smooth(smoothing, along, smooth_along)
        smooth(smoothing, magnitude, smooth_magnitude)
        comfort[rollout] = (
            _within(parabola, along, out, _BOUNDS[0])
            and _within(parabola, across, out, _BOUNDS[1])
            and _within(slope, smooth_along, out, _BOUNDS[2])
            and _within(slope, smooth_magnitude, out, _BOUNDS[3])
            and _within(yaw_rate, heading, out, _BOUNDS[4])
            and _within(yaw_acceleration, heading, out, _BOUNDS[5])
        )


@leaf
def _within(weights: np.ndarray, values: np.ndarray, out: np.ndarray, bounds: tuple[float, float]) -> bool:
    smooth(weights, values, out)
    inside = True
    for value in out:
        inside &= bounds[0] < value < bounds[1]
    return inside
