"""A scenario's official score, and the user's own metrics beside it."""

import math
from collections.abc import Callable, Mapping

from planner.scoring.collisions import collisions
from planner.scoring.comfort import comfort
from planner.scoring.drive import Drive
from planner.scoring.open_loop import open_loop
from planner.scoring.progress import driving_direction, progress
from planner.scoring.result import Metric, ScenarioScore
from planner.scoring.road import drivable_area, lane_changes, speed_limit
from planner.scoring.rollout import Mode, Rollout

CustomMetric = Callable[[Rollout], float | Mapping[str, float]]

# A metric's weight in the mean, or None for one that multiplies the mean.
_OPEN_LOOP: dict[str, int | None] = {
    "planner_miss_rate_within_bound": None,
    "planner_expert_average_l2_error_within_bound": 1,
    "planner_expert_final_l2_error_within_bound": 1,
    "planner_expert_average_heading_error_within_bound": 2,
    "planner_expert_final_heading_error_within_bound": 2,
}
_CLOSED_LOOP: dict[str, int | None] = {
    "no_ego_at_fault_collisions": None,
    "drivable_area_compliance": None,
    "driving_direction_compliance": None,
    "ego_is_making_progress": None,
    "time_to_collision_within_bound": 5,
    "ego_progress_along_expert_route": 5,
    "speed_limit_compliance": 4,
    "ego_is_comfortable": 2,
}


def metric_weights(mode: Mode) -> dict[str, int | None]:
    """The scored metrics of a mode, each with its weight, or None if it is a multiplier."""
    return dict(_OPEN_LOOP if mode == "open_loop" else _CLOSED_LOOP)


def score_rollout(rollout: Rollout, metrics: Mapping[str, CustomMetric] | None = None) -> ScenarioScore:
    """Scores one scenario. Each of `metrics` gives the column of its name, or `name/key` for each key."""
    results = {
        metric.name: metric
        for metric in (open_loop if rollout.mode == "open_loop" else _closed_loop)(rollout)
    }
    weights = metric_weights(rollout.mode)
    scores = {name: results[name].score or 0.0 for name in weights}
    factor = math.prod(scores[name] for name, weight in weights.items() if weight is None)
    mean = sum(scores[name] * weight for name, weight in weights.items() if weight) / sum(
        filter(None, weights.values())
    )
    return ScenarioScore(
        factor * mean, {name: results[name] for name in weights} | results, _custom(rollout, metrics or {})
    )


def _closed_loop(rollout: Rollout) -> list[Metric]:
    drive = Drive.of(rollout)
    return [
        *collisions(rollout, drive),
        *drivable_area(rollout, drive),
        driving_direction(rollout, drive),
        *progress(rollout, drive),
        speed_limit(rollout, drive),
        *comfort(rollout),
        lane_changes(rollout, drive),
    ]


def _custom(rollout: Rollout, metrics: Mapping[str, CustomMetric]) -> dict[str, float]:
    columns: dict[str, float] = {}
    for name, metric in metrics.items():
        value = metric(rollout)
        values = (
            {f"{name}/{key}": part for key, part in value.items()}
            if isinstance(value, Mapping)
            else {name: value}
        )
        columns |= {column: float(number) for column, number in values.items()}
    return columns
