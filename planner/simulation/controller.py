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
    STATE_COLUMNS,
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
from planner.simulation.plan import Plan, PlanError, resampled
from planner.support.kernels import kernel, leaf
from planner.support.validation import NonNegative, Positive, check, check_fields

HORIZON = 10  # steps that the tracker looks ahead
_MAX_FITTED_STEPS = 1000  # bounds the work on a plan of any length
_ACCELERATION_LAG_S = 0.2
_STEERING_LAG_S = 0.05
_MAX_STEERING = math.pi / 3
_MAX_PERFECT_SPEED_MPS = 50.0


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
Profiles = tuple[
    int, np.ndarray, np.ndarray
]  # a first time, and the speeds and curvatures fitted from then on


def gains_of(controller: Controller) -> LQR | None:
    """Checked gains, or None for perfect tracking."""
    if not isinstance(controller, LQR):
        check(Literal["lqr", "perfect"], "controller", controller)
        return LQR() if controller == "lqr" else None
    check_fields(controller, LQR, "controller.")
    return LQR(*map(float, controller))


def track_perfectly(plan: Plan, next_us: int, after: np.ndarray) -> None:
    after[:STATE_COLUMNS] = resampled(plan.time_us, plan.states, next_us, 0, 1, STATE_COLUMNS)[0]
    if (speed := math.hypot(after[VX], after[VY])) >= _MAX_PERFECT_SPEED_MPS:
        raise PlanError(f"the plan asks for {speed:.3g} m/s, too fast for perfect tracking")


@kernel
def track(
    time_us: np.ndarray,
    plan: np.ndarray,
    span_us: tuple[int, int],
    ego: np.ndarray,
    gains: LQR,
    wheelbase_m: float,
) -> bool:
    """From the state `ego[0]` at the span's start, writes `ego[1]` at its end, and says whether that is finite."""
    return follow(
        time_us, plan, profiles_of(time_us, plan, span_us[0], gains), span_us, ego, gains, wheelbase_m
    )


@kernel
def profiles_of(time_us: np.ndarray, plan: np.ndarray, now_us: int, gains: LQR) -> Profiles:
    """They serve for as long as the plan is followed, unless it began 50 s ago."""
    first_us = max(time_us[0], now_us - _MAX_FITTED_STEPS // 2 * STEP_US)
    steps = min(max((time_us[-1] - first_us) // STEP_US, 1), _MAX_FITTED_STEPS)
    poses = resampled(time_us, plan, first_us, STEP_US, steps + 1, HEADING + 1)
    speeds, curvatures = fit_profiles(poses, gains, steps - 2)
    return first_us, speeds, curvatures


@kernel
def follow(
    time_us: np.ndarray,
    plan: np.ndarray,
    profiles: Profiles,
    span_us: tuple[int, int],
    ego: np.ndarray,
    gains: LQR,
    wheelbase_m: float,
) -> bool:
    (first_us, speeds, curvatures), (now_us, next_us), state, after = profiles, span_us, ego[0], ego[1]
    target_speed, ahead = _profile_at(speeds, first_us, now_us, HORIZON * STEP_S), np.empty(HORIZON)
    for step in range(HORIZON):
        ahead[step] = _profile_at(curvatures, first_us, now_us, step * STEP_S)
    reference = resampled(time_us, plan, now_us, STEP_US, 1, HEADING + 1)[0]
    acceleration, steering_rate = command(state, reference, target_speed, ahead, gains, wheelbase_m)
    drive(state, acceleration, steering_rate, (next_us - now_us) * 1e-6, wheelbase_m, after)
    return math.isfinite(after[X] + after[Y] + after[VX] + after[YAW_ACCELERATION])


@kernel
def fit_profiles(poses: np.ndarray, gains: LQR, jerk_terms: int) -> tuple[np.ndarray, np.ndarray]:
    """Smooth speeds and curvatures, one for each step between poses that are STEP_S apart.

    The speed fit penalises jerk over its last `jerk_terms` triples of speeds, and acceleration before them.
    With the profiles themselves as unknowns, both normal matrices are banded.
    """
    steps = len(poses) - 1
    speeds, curvatures, bands = np.empty(steps), np.empty(steps), np.zeros((2, steps, 3))
    for k in range(steps):
        dx, dy = poses[k + 1, X] - poses[k, X], poses[k + 1, Y] - poses[k, Y]
        speeds[k] = STEP_S * (dx * math.cos(poses[k, HEADING]) + dy * math.sin(poses[k, HEADING]))
        bands[0, k, 0] = STEP_S**2
    for k in range(steps - 2):
        weights = (1.0, -2.0, 1.0) if k >= steps - 2 - jerk_terms else (-1.0, 1.0, 0.0)
        _penalise(bands[0], k, weights, gains.jerk_penalty / STEP_S**2)
    _solve(bands[0], speeds)

    for k in range(steps):
        curvatures[k] = STEP_S * speeds[k] * wrap(poses[k + 1, HEADING] - poses[k, HEADING])
        bands[1, k, 0] = (STEP_S * speeds[k]) ** 2
    bands[1, 0, 0] += 1e-10  # keeps a standing plan solvable
    for k in range(steps - 1):
        _penalise(bands[1], k, (-1.0, 1.0, 0.0), gains.curvature_rate_penalty / STEP_S**2)
    _solve(bands[1], curvatures)
    return speeds, curvatures


@leaf
def _penalise(bands: np.ndarray, first: int, weights: tuple[float, float, float], cost: float) -> None:
    """Adds the square of a weighted sum of neighbours. `bands[i, d]` is the matrix's entry (i, i + d)."""
    for i in range(min(3, len(bands) - first)):
        for j in range(i, 3):
            bands[first + i, j - i] += cost * weights[i] * weights[j]


@leaf
def _solve(bands: np.ndarray, values: np.ndarray) -> None:
    """Solves a symmetric, positive definite system of five bands in place."""
    size = len(values)
    for i in range(size):
        for d in range(1, min(3, size - i)):
            factor = bands[i, d] / bands[i, 0]
            values[i + d] -= factor * values[i]
            for e in range(d, 3):
                bands[i + d, e - d] -= factor * bands[i, e]
    for i in range(size - 1, -1, -1):
        for d in range(1, min(3, size - i)):
            values[i] -= bands[i, d] * values[i + d]
        values[i] = values[i] / bands[i, 0] if bands[i, 0] > 0 else 0.0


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
    after[AX] = state[AX] + dt / (dt + _ACCELERATION_LAG_S) * (acceleration - state[AX])
    after[VX] = speed + after[AX] * dt
    after[VY] = after[AY] = 0.0
    after[STEERING_RATE] = dt / (dt + _STEERING_LAG_S) * steering_rate
    after[STEERING] = min(max(steering + after[STEERING_RATE] * dt, -_MAX_STEERING), _MAX_STEERING)
    after[YAW_RATE] = after[VX] * math.tan(after[STEERING]) / wheelbase_m
    after[YAW_ACCELERATION] = (after[YAW_RATE] - state[YAW_RATE]) / dt
