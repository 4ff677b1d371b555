from dataclasses import replace

import numpy as np
import pytest

from planner.scoring.score import score_rollout
from tests.scoring.scenes import CAR, open_loop_rollout

ADE, FDE = "planner_expert_average_l2_error_within_bound", "planner_expert_final_l2_error_within_bound"
AHE, FHE = (f"planner_expert_{kind}_heading_error_within_bound" for kind in ("average", "final"))
MISS = "planner_miss_rate_within_bound"


def drifting(sample, ahead_s):
    return 0, ahead_s, 0


def test_the_experts_own_plan_scores_one():
    result = score_rollout(open_loop_rollout(lambda *_: (0, 0, 2 * np.pi)))
    assert (result.score, result.reason) == (pytest.approx(1), "")


def test_errors_are_averaged_over_three_horizons():
    result = score_rollout(open_loop_rollout(drifting, samples=99))
    ade, fde = (2 + 3 + 4.5) / 3, (3 + 5 + 8) / 3
    assert [result.metrics[name].score for name in (ADE, FDE)] == pytest.approx([1 - ade / 8, 1 - fde / 8])
    assert result.score == pytest.approx((2 - (ade + fde) / 8 + 4) / 6)


@pytest.mark.parametrize(("share", "score"), [(0.99, 0.01), (1.01, 0)])
@pytest.mark.parametrize(("names", "error"), [((ADE, FDE), (0, 8, 0)), ((AHE, FHE), (0, 0, -0.8))])
def test_a_score_falls_to_zero_at_its_bound(names, error, share, score):
    metrics = score_rollout(open_loop_rollout(lambda *_: share * np.array(error))).metrics
    for name in names:
        assert (metrics[name].score, metrics[name].statistics[name]) == (pytest.approx(score), score > 0)


@pytest.mark.parametrize("ahead_m", [1.0, 3.0])
def test_distances_are_between_box_centres(ahead_m):
    turned = open_loop_rollout(lambda *_: (0, 0, np.pi))
    turned = replace(turned, vehicle=CAR._replace(rear_axle_to_center_m=ahead_m))
    np.testing.assert_allclose(score_rollout(turned).metrics[ADE].series, 2 * ahead_m)


@pytest.mark.parametrize(("horizon", "limit_m"), [(3, 6), (5, 8), (8, 16)])
@pytest.mark.parametrize(("beyond_m", "plans", "score"), [(-0.01, 10, 1), (0.01, 3, 1), (0.01, 4, 0)])
def test_miss_rate(horizon, limit_m, beyond_m, plans, score):
    def error(sample, ahead_s):
        return 0, (limit_m + beyond_m) * (ahead_s == horizon and sample < 10 * plans), 0

    result = score_rollout(open_loop_rollout(error, samples=99))
    assert result.metrics[MISS].score == score
    assert (result.score > 0) == score


def test_a_plan_must_reach_seven_seconds():
    statistics = score_rollout(open_loop_rollout(drifting, samples=99, plan_s=7.0)).metrics[FDE].statistics
    assert statistics["planner_expert_FDE_horizon_8"] == pytest.approx(7)
    with pytest.raises(ValueError, match=r"covers 0\.00 s to 6\.90 s, but open loop scores it up to 7\.00 s"):
        score_rollout(open_loop_rollout(drifting, samples=99, plan_s=6.9))


@pytest.mark.parametrize(
    ("samples", "future_s", "horizons"),
    [(87, 0, [3, 5, 8]), (60, 1, [3, 5]), (35, 0, [3]), (20, 1, [2]), (19, 0, [1])],
)
def test_a_log_that_ends_early_is_scored_on_the_horizons_that_it_has(samples, future_s, horizons):
    final = score_rollout(open_loop_rollout(drifting, samples, future_s)).metrics[FDE]
    by_horizon = {name: value for name, value in final.statistics.items() if "_horizon_" in name}
    assert by_horizon == pytest.approx({f"planner_expert_FDE_horizon_{h}": h for h in horizons})
    assert final.score == pytest.approx(1 - np.mean(horizons) / 8)
    assert len(final.series) == samples // 10 - horizons[0] + 1
