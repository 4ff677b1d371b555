"""How far each second's plan strays from what the expert went on to do."""

import math

import numpy as np

from planner.scene.frames import wrap
from planner.scoring.result import Metric, violation_at
from planner.scoring.rollout import OPEN_LOOP_HORIZON_S, Rollout
from planner.support.kernels import kernel, leaf

_MISS_M = {3: 6.0, 5: 8.0, 8: 16.0}  # by horizon in seconds
_MOST_MISSES = 0.3
_DISTANCE_BOUND_M, _HEADING_BOUND = 8.0, 0.8
_MISS_RATE = "planner_miss_rate_within_bound"

_Trajectory = tuple[np.ndarray, np.ndarray]  # times in microseconds, and the rear axle's poses


def evaluated_samples(rollout: Rollout) -> range:
    """The samples whose plans are judged, one a second. Open-loop series follow these."""
    return range(0, len(rollout), round(1 / rollout.step_s))


def open_loop(rollout: Rollout) -> list[Metric]:
    distance_m, heading = _errors(rollout)
    seconds_known = np.isfinite(distance_m).sum(axis=1)
    # A log that ends early is scored on the horizons that it has, or else on all that it has.
    horizons = {h: miss_m for h, miss_m in _MISS_M.items() if h <= seconds_known[0]}
    horizons = horizons or {int(seconds_known[0]): _MISS_M[3]}
    samples = {horizon: int((seconds_known >= horizon).sum()) for horizon in horizons}

    def average(errors: np.ndarray) -> dict[int, np.ndarray]:
        return {h: errors[:count, :h].sum(axis=1) / h for h, count in samples.items()}

    def final(errors: np.ndarray) -> dict[int, np.ndarray]:
        return {h: errors[:count, h - 1] for h, count in samples.items()}

    misses = {h: distance_m[:count, :h].max(axis=1) > horizons[h] for h, count in samples.items()}
    return [
        _miss_rate(rollout, misses),
        _within_bound(rollout, "average_l2", "ADE", average(distance_m), _DISTANCE_BOUND_M, "m"),
        _within_bound(rollout, "final_l2", "FDE", final(distance_m), _DISTANCE_BOUND_M, "m"),
        _within_bound(rollout, "average_heading", "AHE", average(heading), _HEADING_BOUND, "rad"),
        _within_bound(rollout, "final_heading", "FHE", final(heading), _HEADING_BOUND, "rad"),
    ]


def _errors(rollout: Rollout) -> np.ndarray:
    """[2, evaluated samples, 8]: distance and heading error by second ahead; NaN past the end of the log."""
    expert, plans, evaluated = rollout.expert, rollout.plans, evaluated_samples(rollout)
    time_us, poses = expert.time_us[:: evaluated.step], expert.states[:: evaluated.step, :3]
    # The official list can hold its last iteration twice. Only a full future has official scores to match.
    whole = len(expert.future_time_us) == OPEN_LOOP_HORIZON_S
    future = whole | (expert.future_time_us > time_us[-1])
    time_us = np.concatenate([time_us, expert.future_time_us[future]])
    poses = np.concatenate([poses, expert.future_states[future, :3]])
    if len(time_us) < 2:
        raise ValueError("open loop needs at least 1 s of the expert's future")
    errors = np.full((2, len(evaluated), OPEN_LOOP_HORIZON_S), np.nan)
    ahead_m = float(rollout.vehicle.rear_axle_to_center_m)
    for m, sample in enumerate(evaluated[: len(time_us) - 1]):
        plan_time_us, plan = map(np.array, plans.at(sample))
        needed_us = time_us[m + 1 : m + OPEN_LOOP_HORIZON_S]
        if plan_time_us[0] > needed_us[0] or plan_time_us[-1] < needed_us[-1]:
            start_s, end_s, needed_s = (np.array([*plan_time_us[[0, -1]], needed_us[-1]]) - time_us[m]) / 1e6
            raise ValueError(
                f"the plan of step {sample} covers {start_s:.2f} s to {end_s:.2f} s, "
                f"but open loop scores it up to {needed_s:.2f} s"
            )
        _fill_errors((plan_time_us, plan), (time_us, poses), m, ahead_m, errors)
    return errors


@leaf
def _center_at(trajectory: _Trajectory, at_us: int, ahead_m: float) -> tuple[float, float, float]:
    time_us, poses = trajectory
    i = 0
    while i < len(time_us) - 2 and time_us[i + 1] < at_us:
        i += 1
    share = (at_us - time_us[i]) / (time_us[i + 1] - time_us[i])
    heading = poses[i, 2] + share * wrap(poses[i + 1, 2] - poses[i, 2])
    x = poses[i, 0] + share * (poses[i + 1, 0] - poses[i, 0]) + ahead_m * math.cos(heading)
    y = poses[i, 1] + share * (poses[i + 1, 1] - poses[i, 1]) + ahead_m * math.sin(heading)
    return x, y, heading


@kernel
def _fill_errors(plan: _Trajectory, expert: _Trajectory, m: int, ahead_m: float, errors: np.ndarray) -> None:
    plan_time_us, time_us = plan[0], expert[0]
    for k in range(min(errors.shape[2], len(time_us) - m - 1)):
        at_us = min(time_us[m + 1 + k], plan_time_us[-1])
        x, y, heading = _center_at(plan, at_us, ahead_m)
        expert_x, expert_y, expert_heading = _center_at(expert, at_us, ahead_m)
        errors[0, m, k] = math.hypot(x - expert_x, y - expert_y)
        errors[1, m, k] = abs(wrap(heading - expert_heading))


def _within_bound(
    rollout: Rollout, kind: str, short: str, errors: dict[int, np.ndarray], bound: float, unit: str
) -> Metric:
    name = f"planner_expert_{kind}_error_within_bound"
    statistics = {f"planner_expert_{short}_horizon_{h}": float(values.mean()) for h, values in errors.items()}
    mean = sum(statistics.values()) / len(statistics)
    statistics |= {name: mean <= bound, f"avg_planner_expert_{short}_over_all_horizons": mean}
    total, count = np.zeros((2, max(map(len, errors.values()))))
    for values in errors.values():
        total[: len(values)] += values
        count[: len(values)] += 1
    series, score = total / count, max(0.0, 1 - mean / bound)
    worst = int(series.argmax())
    what = f"planned with an {short} of {series[worst]:.2f} {unit}"
    violation = violation_at(name, rollout.time_us, evaluated_samples(rollout)[worst], what)
    # These scores fall with any error at all; one that would print as 0.00 explains nothing.
    return Metric(name, score, statistics, series, (violation,) if series[worst] >= 0.005 else ())


def _miss_rate(rollout: Rollout, misses: dict[int, np.ndarray]) -> Metric:
    rates = {horizon: float(missed.mean()) for horizon, missed in misses.items()}
    violations = tuple(
        violation_at(
            _MISS_RATE,
            rollout.time_us,
            evaluated_samples(rollout)[misses[horizon].argmax()],
            f"missed the expert within {horizon} s in {rate:.0%} of its plans, first",
        )
        for horizon, rate in rates.items()
        if rate > _MOST_MISSES
    )
    statistics = {f"planner_miss_rate_horizon_{horizon}": rate for horizon, rate in rates.items()}
    score = float(not violations)
    return Metric(_MISS_RATE, score, statistics | {_MISS_RATE: score}, None, violations)
