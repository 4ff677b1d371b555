"""How the official metrics make a score, and what each of them cost."""

import math
from collections.abc import Mapping

import numpy as np

from planner.scoring.rollout import Mode
from planner.support.kernels import leaf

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
OBSTACLE_PASSED, LANE_CHANGES = "obstacle_passed", "lane_changes_to_goal"
DIRECTION_WHEN_PASSING = "driving_direction_when_passing"
# A hard case has only some of these, and its score is not the official one.
_HARD_CASES = _CLOSED_LOOP | {OBSTACLE_PASSED: None, LANE_CHANGES: 4, DIRECTION_WHEN_PASSING: 1}


def metric_weights(mode: Mode, hard_cases: bool = False) -> dict[str, int | None]:
    """The scored metrics of a mode, each with its weight, or None if it is a multiplier."""
    return dict(_OPEN_LOOP if mode == "open_loop" else _HARD_CASES if hard_cases else _CLOSED_LOOP)


def weights_among(scores: Mapping[str, float | None]) -> dict[str, int | None]:
    """Those that make the score of a scenario with these metrics."""
    if scores.get(LANE_CHANGES) is not None:
        return {name: weight for name, weight in _HARD_CASES.items() if scores.get(name) is not None}
    return _OPEN_LOOP if any(scores.get(name) is not None for name in _OPEN_LOOP) else _CLOSED_LOOP


def official_score(scores: Mapping[str, float], mode: Mode) -> float:
    weights = metric_weights(mode)
    return weighted_score(np.array([scores[name] for name in weights], float), kernel_weights(mode))


def kernel_weights(mode: Mode) -> tuple[int, ...]:
    return tuple(weight or 0 for weight in metric_weights(mode).values())


@leaf
def weighted_score(scores: np.ndarray, weights: tuple[int, ...]) -> float:
    """A score with a weight of 0 multiplies the mean of the others."""
    factor, weighted, total = 1.0, 0.0, 0
    for index, weight in enumerate(weights):
        factor *= 1.0 if weight else scores[index]
        weighted, total = weighted + weight * scores[index], total + weight
    return factor * (weighted / total)


def points_lost(scores: Mapping[str, float | None]) -> dict[str, float]:
    """Each official metric's part of what a scenario's score lacks of 1, the largest first.

    The multipliers share what they take together, and the weighted metrics lose only from what those leave.
    """
    weights = weights_among(scores)
    lacking = {
        name: 1 - score if (score := scores.get(name)) is not None and score < 1 else 0.0 for name in weights
    }
    multipliers = [lacking[name] for name, weight in weights.items() if weight is None]
    factor, total = math.prod(1 - lack for lack in multipliers), sum(filter(None, weights.values()))
    lost = {
        name: lacking[name] * (factor * weight / total if weight else (1 - factor) / (sum(multipliers) or 1))
        for name, weight in weights.items()
    }
    return dict(sorted(lost.items(), key=lambda item: -item[1]))
