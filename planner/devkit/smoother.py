"""The devkit's kinematic smoother: the drive of a car, within limits, that best follows some poses.

The unknowns are a curvature and an acceleration for each step. The cost is a sum of squares, minimised by
Levenberg-Marquardt, and an augmented Lagrangian holds the limits.
"""

import math

import numpy as np

from planner.support.kernels import kernel, leaf

_CURVATURE, _ACCELERATION, _SPEED_MPS, _YAW_RATE, _LATERAL = 0.2, 4.0, 35.0, 1.75, 4.0
_LIMITS_A_STEP = 5
_RK4 = ((0.0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1.0, 1 / 6))  # each stage's time and weight
_ROUNDS, _STEPS_A_ROUND, _LIMIT_TOLERANCE = 20, 40, 1e-3


def smoothed(reference: np.ndarray, step_s: float) -> np.ndarray | None:
    """[poses, 3] from the first of `reference`, or None if no such drive keeps the limits.

    As in the devkit, the first speed is the distance to the second pose, not divided by the step.
    """
    reference = np.array(reference, np.float64)
    speed = math.dist(reference[0, :2], reference[1, :2])
    if not speed <= _SPEED_MPS:
        return None
    poses, excess = _solve(reference, speed, float(step_s))
    return poses if excess <= _LIMIT_TOLERANCE else None


@kernel
def _solve(reference: np.ndarray, speed: float, step_s: float) -> tuple[np.ndarray, float]:
    """The poses, and the largest share by which they exceed a limit."""
    unknowns = 2 * (len(reference) - 1)
    controls, trial = _first_guess(reference, speed, step_s), np.empty(unknowns)
    poses, work = np.empty_like(reference), np.empty((5, unknowns))
    # By step and limit: the multiplier over the stiffness, and what the last evaluation would make it.
    shifts = np.zeros((2, unknowns // 2, _LIMITS_A_STEP))
    normal, system = np.empty((unknowns + 1, unknowns)), np.empty((unknowns + 1, unknowns))
    problem = reference, speed, step_s, poses, shifts, work, normal
    stiffness, excess = 10.0, math.inf
    for _ in range(_ROUNDS):
        cost, damping = _evaluate(problem, controls, stiffness, True), 1e-4
        for _ in range(_STEPS_A_ROUND):
            _damped_step(normal, damping, system, controls, trial)
            gain = cost - _evaluate(problem, trial, stiffness, False)
            if gain > 0:
                controls, trial, damping = trial, controls, damping / 10
                cost = _evaluate(problem, controls, stiffness, True)
            else:
                damping = max(damping * 10, 1e-7)
            if abs(gain) < 1e-7 * (1 + cost):
                break
        _evaluate(problem, controls, stiffness, False)
        before, excess = excess, 0.0
        for step in range(shifts.shape[1]):
            for limit in range(_LIMITS_A_STEP):
                excess = max(excess, abs(shifts[1, step, limit] - shifts[0, step, limit]))
        if excess < _LIMIT_TOLERANCE / 10:
            break
        growth = 10.0 if excess > before / 4 and stiffness < 1e7 else 1.0
        stiffness *= growth
        for step in range(shifts.shape[1]):
            for limit in range(_LIMITS_A_STEP):
                shifts[0, step, limit] = shifts[1, step, limit] / growth
    return poses, excess


@kernel
def _first_guess(reference: np.ndarray, speed: float, step_s: float) -> np.ndarray:
    """Takes up the reference's speeds and headings as fast as the limits allow."""
    controls, heading = np.empty(2 * (len(reference) - 1)), reference[0, 2]
    for step in range(len(reference) - 1):
        here, there = reference[step], reference[step + 1]
        wanted = math.hypot(there[0] - here[0], there[1] - here[1]) / step_s
        acceleration = min(max((wanted - speed) / step_s, -_ACCELERATION), _ACCELERATION)
        distance = (speed + acceleration * step_s / 2) * step_s
        tightest = min(_CURVATURE, _LATERAL / max(speed**2, 1.0))
        curvature = min(max((there[2] - heading) / max(distance, 1.0), -tightest), tightest)
        controls[2 * step], controls[2 * step + 1] = curvature, acceleration
        speed, heading = speed + acceleration * step_s, heading + curvature * distance
    return controls


@leaf
def _evaluate(problem: tuple, controls: np.ndarray, stiffness: float, linearise: bool) -> float:
    """Drives the controls into `poses`, and returns their cost. Linearising fills the normal equations."""
    reference, v, h, poses, shifts, work, normal = problem
    work.fill(0.0)
    if linearise:
        normal.fill(0.0)
    dx, dy, dheading, dv, term = work[0], work[1], work[2], work[3], work[4]  # slopes by each control
    x, y, heading = reference[0, 0], reference[0, 1], reference[0, 2]
    poses[0, 0], poses[0, 1], poses[0, 2] = x, y, heading
    steps, cost = len(reference) - 1, 0.0
    for step in range(steps):
        k, a, at = controls[2 * step], controls[2 * step + 1], 2 * step
        reach = at + 2 if linearise else 0  # later controls have no effect yet

        # Each term is a value and its slopes by this step's speed, curvature and acceleration.
        mean_v = v + a * h / 2
        lateral = v * v * k, 2 * v * k, v * v, 0.0
        for weight, (value, by_v, by_k, by_a) in (
            (0.08, (k, 0.0, 1.0, 0.0)),
            (0.08, (a, 0.0, 0.0, 1.0)),
            (0.06, lateral),
        ):
            cost += _add(normal, _slopes(term, dv, reach, by_v, by_k, by_a), reach, value, weight)
        for control in range(at, at + 2 if step else at):
            term.fill(0.0)
            term[control - 2], term[control] = -1 / h, 1 / h
            cost += _add(normal, term, reach, (controls[control] - controls[control - 2]) / h, 0.08)
        for limit, (low, high, (value, by_v, by_k, by_a)) in enumerate(
            (
                (-_CURVATURE, _CURVATURE, (k, 0.0, 1.0, 0.0)),
                (-_ACCELERATION, _ACCELERATION, (a, 0.0, 0.0, 1.0)),
                (0.0, _SPEED_MPS, (v + a * h, 1.0, 0.0, h)),
                (-_YAW_RATE, _YAW_RATE, (k * mean_v, k, mean_v, k * h / 2)),
                (-_LATERAL, _LATERAL, lateral),
            )
        ):
            unit = min(high, 1.0)
            value += shifts[0, step, limit] * unit
            over = value - min(max(value, low), high)
            shifts[1, step, limit] = over / unit
            if over != 0:
                cost += _add(
                    normal, _slopes(term, dv, reach, by_v, by_k, by_a), reach, over, stiffness / unit**2
                )

        earlier = 0.0
        for share, weight in _RK4:
            stage_v, turn_v = v + share * h * a, v + earlier * h * a
            angle = heading + share * h * k * turn_v
            cos, sin = weight * h * math.cos(angle), weight * h * math.sin(angle)
            x, y = x + stage_v * cos, y + stage_v * sin
            _slopes(term, dv, reach, share * h * k, share * h * turn_v, share * earlier * h * h * k)
            for i in range(reach):
                faster, turned = share * h if i == at + 1 else dv[i], stage_v * (dheading[i] + term[i])
                dx[i] += faster * cos - turned * sin
                dy[i] += faster * sin + turned * cos
            earlier = share
        _slopes(term, dv, reach, h * k, h * mean_v, h * h * k / 2)
        for i in range(reach):
            dheading[i] += term[i]
        heading, v, dv[at + 1] = heading + h * k * mean_v, v + a * h, h

        poses[step + 1, 0], poses[step + 1, 1], poses[step + 1, 2] = x, y, heading
        final = steps / 4 if step == steps - 1 else 0.0
        cost += _add(normal, dx, reach, x - reference[step + 1, 0], 1 + final)
        cost += _add(normal, dy, reach, y - reference[step + 1, 1], 1 + final)
        cost += _add(normal, dheading, reach, heading - reference[step + 1, 2], 0.1 + 40 * final)
    return cost


@leaf
def _slopes(out: np.ndarray, dv: np.ndarray, reach: int, by_v: float, by_k: float, by_a: float) -> np.ndarray:
    for i in range(reach):
        out[i] = by_k if i == reach - 2 else by_a if i == reach - 1 else by_v * dv[i]
    return out


@leaf
def _add(normal: np.ndarray, slopes: np.ndarray, reach: int, value: float, weight: float) -> float:
    """Adds a squared term to the lower triangle of the normal matrix, and to the gradient in the last row."""
    for i in range(reach):
        scaled = weight * slopes[i]
        if scaled != 0:
            normal[-1, i] += scaled * value
            for j in range(i + 1):
                normal[i, j] += scaled * slopes[j]
    return weight * value * value


@leaf
def _damped_step(
    normal: np.ndarray, damping: float, factor: np.ndarray, controls: np.ndarray, out: np.ndarray
) -> None:
    """By Cholesky. Factoring the gradient's row along with the matrix is the forward substitution."""
    size = len(controls)
    for i in range(size + 1):
        for j in range(min(i + 1, size)):
            total = normal[i, j] * (1 + damping * (i == j))
            for k in range(j):
                total -= factor[i, k] * factor[j, k]
            factor[i, j] = math.sqrt(total) if i == j else total / factor[j, j]
    for i in range(size - 1, -1, -1):
        for k in range(i + 1, size):
            factor[size, i] -= factor[k, i] * factor[size, k]
        factor[size, i] /= factor[i, i]
        out[i] = controls[i] - factor[size, i]
