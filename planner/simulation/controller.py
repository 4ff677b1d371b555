"""The ego's controllers: an LQR tracker on a kinematic bicycle, or perfect tracking.

Ego states have the EGO_COLUMNS of a rollout.
"""

import math
from typing import Literal, NamedTuple

import numpy as np

from planner.scene.frames import wrap
from planner.scene.scene import (
    AX,
    AY,
    HEADING,
    STEERING,
    STEERING_RATE,
    STEP_S,
    STEP_US,
    VX,
    VY,
    YAW_ACCELERATION,
    YAW_RATE,
    X,
    Y,
)
from planner.simulation.plan import resample
from planner.support.kernels import kernel, leaf
from planner.support.validation import NonNegative, Positive, check, check_fields

HORIZON = 10  # steps that the tracker looks ahead
_MAX_FITTED_STEPS = 1000  # bounds the work on a plan of any length
ACCELERATION_LAG_S = 0.2
_STEERING_LAG_S = 0.05
_MAX_STEERING = math.pi / 3

# A reference is all that a controller takes from a plan for one step. For the tracker that is the pose planned for
# now, the speed planned at the horizon, and the curvatures up to there. For perfect tracking it is the next state.
_TARGET_SPEED, _CURVATURES = HEADING + 1, HEADING + 2
REFERENCE_SIZE = _CURVATURES + HORIZON


class LQR(NamedTuple):
    """The tracker's gains. The defaults are the official ones."""

    q_longitudinal: NonNegative = 10.0
    r_longitudinal: Positive = 1.0
    q_lateral: NonNegative = 1.0
    q_heading: NonNegative = 10.0
    q_steering: NonNegative = 0.0
    r_lateral: Positive = 1.0
    jerk_penalty: Positive = 1e-4
    curvature_rate_penalty: Positive = 1e-2
    stopping_velocity: Positive = 0.2
    stopping_proportional_gain: Positive = 0.5


Controller = Literal["lqr", "perfect"] | LQR


class Fit(NamedTuple):
    """Room to fit a plan in. The results serve for as long as the plan is followed, unless it began 50 s ago."""

    poses: np.ndarray  # [steps + 1, 3], STEP_S apart
    speeds: np.ndarray  # [steps]
    curvatures: np.ndarray
    bands: np.ndarray


@kernel
def fit_for(steps: int) -> Fit:
    return Fit(np.empty((steps + 1, HEADING + 1)), np.empty(steps), np.empty(steps), np.empty((steps, 3)))


def gains_of(controller: Controller) -> LQR | None:
    """Checked gains, or None for perfect tracking."""
    if not isinstance(controller, LQR):
        check(Literal["lqr", "perfect"], "controller", controller)
        return LQR() if controller == "lqr" else None
    check_fields(controller, LQR, "controller.")
    return LQR(*map(float, controller))


@kernel
def take_reference(
    time_us: np.ndarray, plan: np.ndarray, now_us: int, gains: LQR, reference: np.ndarray
) -> None:
    first_us = max(time_us[0], now_us - _MAX_FITTED_STEPS // 2 * STEP_US)
    fit = fit_for(min(max((time_us[-1] - first_us) // STEP_US, 1), _MAX_FITTED_STEPS))
    fit_plan(time_us, plan, first_us, gains, fit)
    write_reference(time_us, plan, first_us, fit, now_us, reference)


@leaf
def fit_plan(time_us: np.ndarray, plan: np.ndarray, first_us: int, gains: LQR, fit: Fit) -> None:
    resample(time_us, plan, first_us, fit.poses)
    fit_profiles(fit, gains, len(fit.speeds) - 2)


@leaf
def write_reference(
    time_us: np.ndarray, plan: np.ndarray, first_us: int, fit: Fit, now_us: int, reference: np.ndarray
) -> None:
    """From a plan that has been fitted from `first_us` on. It spends the first of the fit's poses."""
    resample(time_us, plan, now_us, fit.poses[:1])
    reference[X], reference[Y], reference[HEADING] = fit.poses[0, X], fit.poses[0, Y], fit.poses[0, HEADING]
    reference[_TARGET_SPEED] = _profile_at(fit.speeds, first_us, now_us, HORIZON * STEP_S)
    for step in range(HORIZON):
        reference[_CURVATURES + step] = _profile_at(fit.curvatures, first_us, now_us, step * STEP_S)


@leaf
def track(
    state: np.ndarray, reference: np.ndarray, gains: LQR, dt: float, wheelbase_m: float, after: np.ndarray
) -> bool:
    """Writes the next state, and says whether it is finite."""
    target, curvatures = reference[_TARGET_SPEED], reference[_CURVATURES:]
    acceleration, steering_rate = command(state, reference, target, curvatures, gains, wheelbase_m)
    drive(state, acceleration, steering_rate, dt, wheelbase_m, after)
    return math.isfinite(after[X] + after[Y] + after[VX] + after[YAW_ACCELERATION])


@leaf
def fit_profiles(fit: Fit, gains: LQR, jerk_terms: int) -> None:
    """Finds smooth speeds and curvatures, one for each step between the poses.

    The speed fit penalises jerk over its last `jerk_terms` triples of speeds, and acceleration before them.
    With the profiles themselves as unknowns, both normal matrices are banded.
    """
    poses, speeds, curvatures, bands = fit
    steps = len(speeds)
    for k in range(steps):
        dx, dy = poses[k + 1, X] - poses[k, X], poses[k + 1, Y] - poses[k, Y]
        speeds[k] = STEP_S * (dx * math.cos(poses[k, HEADING]) + dy * math.sin(poses[k, HEADING]))
        bands[k, 0], bands[k, 1], bands[k, 2] = STEP_S**2, 0.0, 0.0
    for k in range(steps - 2):
        weights = (1.0, -2.0, 1.0) if k >= steps - 2 - jerk_terms else (-1.0, 1.0, 0.0)
        _penalise(bands, k, weights, gains.jerk_penalty / STEP_S**2)
    _solve(bands, speeds)

    for k in range(steps):
        curvatures[k] = STEP_S * speeds[k] * wrap(poses[k + 1, HEADING] - poses[k, HEADING])
        bands[k, 0], bands[k, 1], bands[k, 2] = (STEP_S * speeds[k]) ** 2, 0.0, 0.0
    bands[0, 0] += 1e-10  # keeps a standing plan solvable
    for k in range(steps - 1):
        _penalise(bands, k, (-1.0, 1.0, 0.0), gains.curvature_rate_penalty / STEP_S**2)
    _solve(bands, curvatures)


@leaf
def _penalise(bands: np.ndarray, first: int, weights: tuple[float, float, float], cost: float) -> None:
    """Adds the square of a weighted sum of neighbours. `bands[i, d]` is the matrix's entry (i, i + d)."""
    a, b, c = weights
    bands[first, 0] += cost * a * a
    bands[first, 1] += cost * a * b
    bands[first + 1, 0] += cost * b * b
    if c:
        bands[first, 2] += cost * a * c
        bands[first + 1, 1] += cost * b * c
        bands[first + 2, 0] += cost * c * c


@leaf
def _solve(bands: np.ndarray, values: np.ndarray) -> None:
    """Solves a symmetric, positive definite system of five bands in place, by Gaussian elimination."""
    # What the rows so far take from the next row, and from the one after it.
    diagonal = beside = value = later_diagonal = later_value = 0.0
    for i in range(len(values)):
        pivot, near, far, own = bands[i, 0] - diagonal, bands[i, 1] - beside, bands[i, 2], values[i] - value
        inverse = 1 / pivot if pivot > 0 else 0.0
        diagonal, later_diagonal = later_diagonal + near * near * inverse, far * far * inverse
        value, later_value = later_value + near * inverse * own, far * inverse * own
        beside = near * inverse * far
        bands[i, 1], bands[i, 2], values[i] = near * inverse, far * inverse, own * inverse
    after = later = 0.0
    for i in range(len(values) - 1, -1, -1):
        values[i] = values[i] - bands[i, 2] * later - bands[i, 1] * after
        after, later = values[i], after


@leaf
def _profile_at(profile: np.ndarray, first_us: int, now_us: int, later_s: float) -> float:
    """Interpolates in seconds since 1970, as is official. That rounds, and PDM's ties can tell."""
    time_s = now_us * 1e-6 + later_s
    index = max(int((now_us - first_us) / STEP_US + later_s / STEP_S) - 1, 0)
    while (first_us + (index + 1) * STEP_US) / 1e6 <= time_s:
        index += 1
    if index >= len(profile) - 1:
        return profile[-1]
    before_s, after_s = (first_us + index * STEP_US) / 1e6, (first_us + (index + 1) * STEP_US) / 1e6
    share = max(time_s - before_s, 0.0) / (after_s - before_s)
    return profile[index] + share * (profile[index + 1] - profile[index])


@leaf
def command(
    state: np.ndarray,
    reference: np.ndarray,
    target: float,
    curvatures: np.ndarray,
    gains: LQR,
    wheelbase_m: float,
) -> tuple[float, float]:
    """Acceleration and steering rate, from the pose planned for now and the speed planned at the horizon.

    `curvatures` are those of the coming steps; the last one is held.
    """
    speed = state[VX]
    if target <= gains.stopping_velocity and speed <= gains.stopping_velocity:
        return gains.stopping_proportional_gain * (target - speed), 0.0
    span_s, q = HORIZON * STEP_S, gains.q_longitudinal
    acceleration = span_s * q / (span_s**2 * q + gains.r_longitudinal) * (target - speed)

    # The errors at the horizon if the wheel is held, and what a unit of steering rate adds to each.
    dx, dy = state[X] - reference[X], state[Y] - reference[Y]
    lateral = dy * math.cos(reference[HEADING]) - dx * math.sin(reference[HEADING])
    heading, steering = wrap(state[HEADING] - reference[HEADING]), state[STEERING]
    by_lateral = by_heading = by_steering = 0.0
    for j in range(HORIZON):
        distance = (speed + acceleration * j * STEP_S) * STEP_S
        lateral += distance * heading
        heading += distance * (steering / wheelbase_m - curvatures[min(j, len(curvatures) - 1)])
        by_lateral += distance * by_heading
        by_heading += distance * by_steering / wheelbase_m
        by_steering += STEP_S
    q0, q1, q2 = gains.q_lateral, gains.q_heading, gains.q_steering
    pull = q0 * by_lateral * lateral + q1 * by_heading * wrap(heading) + q2 * by_steering * wrap(steering)
    effort = q0 * by_lateral**2 + q1 * by_heading**2 + q2 * by_steering**2 + gains.r_lateral
    return acceleration, -pull / effort


@leaf
def drive(
    state: np.ndarray,
    acceleration: float,
    steering_rate: float,
    dt: float,
    wheelbase_m: float,
    after: np.ndarray,
) -> None:
    """One Euler step of the bicycle, whose actuators lag behind their commands."""
    speed, heading, steering = state[VX], state[HEADING], state[STEERING]
    after[X] = state[X] + speed * math.cos(heading) * dt
    after[Y] = state[Y] + speed * math.sin(heading) * dt
    after[HEADING] = wrap(heading + speed * math.tan(steering) / wheelbase_m * dt)
    after[AX] = state[AX] + dt / (dt + ACCELERATION_LAG_S) * (acceleration - state[AX])
    after[VX] = speed + after[AX] * dt
    after[VY] = after[AY] = 0.0
    after[STEERING_RATE] = dt / (dt + _STEERING_LAG_S) * steering_rate
    after[STEERING] = min(max(steering + after[STEERING_RATE] * dt, -_MAX_STEERING), _MAX_STEERING)
    after[YAW_RATE] = after[VX] * math.tan(after[STEERING]) / wheelbase_m
    after[YAW_ACCELERATION] = (after[YAW_RATE] - state[YAW_RATE]) / dt
