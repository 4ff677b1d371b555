"""The metrics that a hard case adds to nuPlan's, after interPlan (Hallgarten et al., 2024)."""

from dataclasses import replace

import numpy as np

from planner.scene.frames import to_local
from planner.scoring.result import Metric, violation_at
from planner.scoring.rollout import Case, Rollout
from planner.scoring.weights import DIRECTION_WHEN_PASSING, LANE_CHANGES, OBSTACLE_PASSED

_DIRECTION, _PROGRESS = "driving_direction_compliance", "ego_progress_along_expert_route"


def with_case_metrics(metrics: dict[str, Metric], rollout: Rollout, case: Case) -> dict[str, Metric]:
    metrics = metrics | {LANE_CHANGES: _lane_changes(rollout, case.lanes_to_goal)}
    if case.obstacle_m is not None:
        metrics[OBSTACLE_PASSED] = _obstacle_passed(rollout, metrics[_PROGRESS].series, case.obstacle_m)
    if case.is_blocked:  # the way past may be the oncoming lane, so this no longer multiplies
        direction = metrics.pop(_DIRECTION)
        violations = tuple(replace(one, metric=DIRECTION_WHEN_PASSING) for one in direction.violations)
        metrics[DIRECTION_WHEN_PASSING] = replace(
            direction, name=DIRECTION_WHEN_PASSING, violations=violations
        )
    return metrics


def _lane_changes(rollout: Rollout, at_start: int) -> Metric:
    """Lanes are counted by the distance from the expert's path, as those in a junction have no neighbours."""
    at_end = 0
    if at_start:
        lane_width_m = _aside_m(rollout, 0) / at_start
        at_end = round(_aside_m(rollout, -1) / lane_width_m)
    what = f"was still {at_end} lane{'s' * (at_end != 1)} from the goal's"
    return Metric(
        LANE_CHANGES,
        max(1 - at_end / max(at_start, 1), 0.0),
        {"lanes_to_goal_at_start": at_start, "lanes_to_goal_at_end": at_end},
        violations=(violation_at(LANE_CHANGES, rollout.time_us, len(rollout) - 1, what),) if at_end else (),
    )


def _aside_m(rollout: Rollout, sample: int) -> float:
    seen = to_local(rollout.ego[sample, :3], rollout.expert.states[:, :3])
    return abs(float(seen[np.hypot(seen[:, 0], seen[:, 1]).argmin(), 1]))


def _obstacle_passed(rollout: Rollout, progress_m: np.ndarray | None, obstacle_m: float) -> Metric:
    reached_m = 0.0 if progress_m is None else float(progress_m.cumsum().max())
    is_passed = reached_m > obstacle_m
    what = f"was still {obstacle_m - reached_m:.1f} m from passing the obstacle"
    violation = violation_at(OBSTACLE_PASSED, rollout.time_us, len(rollout) - 1, what)
    return Metric(
        OBSTACLE_PASSED,
        float(is_passed),
        {OBSTACLE_PASSED: is_passed},
        None,
        () if is_passed else (violation,),
    )
