"""A scenario's official score, and the user's own metrics beside it."""

from collections.abc import Callable, Mapping

import numpy as np

from planner.scoring.closed_loop import SAMPLE, measure
from planner.scoring.collisions import blame_for_pedestrians, collisions, time_to_collision
from planner.scoring.comfort import comfort
from planner.scoring.hard_cases import with_case_metrics
from planner.scoring.open_loop import open_loop
from planner.scoring.progress import driving_direction, progress
from planner.scoring.result import Metric, ScenarioScore
from planner.scoring.road import drivable_area, lane_changes, speed_limit
from planner.scoring.rollout import Rollout
from planner.scoring.rules import traffic_rules
from planner.scoring.weights import metric_weights, weighted_score, weights_among
from planner.support.errors import describe

CustomMetric = Callable[[Rollout], float | Mapping[str, float]]


def score_rollout(rollout: Rollout, metrics: Mapping[str, CustomMetric] | None = None) -> ScenarioScore:
    """Scores one scenario. Each of `metrics` gives the column of its name, or `name/key` for each key."""
    computed = open_loop(rollout) if rollout.mode == "open_loop" else _closed_loop(rollout)
    results, weights = {metric.name: metric for metric in computed}, metric_weights(rollout.mode)
    if rollout.case:
        results = with_case_metrics(results, rollout, rollout.case)
        weights = weights_among({name: metric.score for name, metric in results.items()})
    scores = np.array([results[name].score or 0.0 for name in weights])
    score = weighted_score(scores, tuple(weight or 0 for weight in weights.values()))
    scored_first = {name: results[name] for name in weights} | results
    return ScenarioScore(score, scored_first, *_custom(rollout, metrics or {}))


def _closed_loop(rollout: Rollout) -> list[Metric]:
    """Puts statistics and words to the scores."""
    data, running, scores, shared_lanes = measure(rollout)
    collision, on_road, direction, moving, ttc, ratio, speed, comfortable, _ = scores.tolist()
    if rollout.case:
        collision = blame_for_pedestrians(rollout, running.contacts)
    series = {name: running.samples[name].copy() for name in SAMPLE.fields or ()}
    progress_m = series["progress_m"] if len(data.course.chain) else None
    return [
        collisions(rollout, running.contacts, collision),
        time_to_collision(rollout, series["ttc_s"], series["threat"], ttc),
        *drivable_area(rollout, series["is_inside"], series["off_corner"], on_road),
        driving_direction(rollout, series["second_along_lane_m"], direction),
        *progress(rollout, progress_m, data.expert_m, ratio, bool(moving)),
        speed_limit(rollout, series["over_limit_mps"], speed),
        *comfort(rollout, running.comfort, comfortable),
        lane_changes(rollout, series["is_astride"], shared_lanes),
        *traffic_rules(rollout),
    ]


def _custom(rollout: Rollout, metrics: Mapping[str, CustomMetric]) -> tuple[dict[str, float], dict[str, str]]:
    columns: dict[str, float] = {}
    errors = {}
    for name, metric in metrics.items():
        try:
            value = metric(rollout)
            if isinstance(value, Mapping):
                columns |= {f"{name}/{key}": float(number) for key, number in value.items()}
            else:
                columns[name] = float(value)
        except Exception as error:  # failing the scenario would change the official score
            errors[name] = describe(error)
    return columns, errors
