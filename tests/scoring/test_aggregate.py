from itertools import combinations

import numpy as np
import pytest

from planner import ScenarioFilter, simulate
from planner.scoring.aggregate import FEWEST_GROUPS, estimate

SCORES = np.random.default_rng(0).random(400)


def test_the_interval_matches_the_normal_approximation():
    mean, low, high, count, groups = estimate(SCORES)
    half_width = 1.96 * SCORES.std() / 20
    assert (mean, count, groups) == (pytest.approx(SCORES.mean()), 400, 400)
    assert (mean - low, high - mean) == pytest.approx((half_width, half_width), rel=0.1)


def test_it_depends_on_the_seed_and_not_on_order():
    assert estimate(SCORES) == estimate(SCORES[::-1]) != estimate(SCORES, seed=1)


def test_the_interval_from_the_fewest_groups_holds_the_truth_about_19_times_in_20():
    samples = np.random.default_rng(0).normal(size=(600, FEWEST_GROUPS))
    held = [low < 0 < high for low, high in (estimate(sample.tolist()).interval for sample in samples)]
    assert 0.925 < np.mean(held) < 0.975


def test_copies_that_are_resampled_together_narrow_no_interval():
    scores = SCORES[:12].tolist()
    together = estimate(scores * 20, groups=list(range(12)) * 20)
    assert together[:3] == pytest.approx(estimate(scores)[:3])


def test_a_handful_of_groups_gives_no_interval_however_many_scenarios_they_hold():
    few = estimate(SCORES, groups=np.arange(400) % (FEWEST_GROUPS - 1))
    assert (few.mean, few.interval) == (pytest.approx(SCORES.mean()), None)
    assert few.interval_text(".3f") == "no interval from 9 independent groups of scenarios"


def test_a_runs_overlapping_scenarios_are_resampled_together(town, tmp_path):
    (run,) = simulate(town, "simple", tmp_path, scenario_filter=ScenarioFilter(limit_total_scenarios=12))
    spans = {(rollout.log_name, rollout.scenario): rollout.time_us[[0, -1]] for rollout, _ in run}
    groups = {(row["log_name"], row["scenario"]): row["overlap_group"] for row in run.scores.to_pylist()}
    for (one, (start, end)), (other, (begin, finish)) in combinations(spans.items(), 2):
        if one[0] != other[0] or (start <= finish and begin <= end):
            assert (groups[one] == groups[other]) == (one[0] == other[0])
    assert run.summary["independent_groups"] == len(set(groups.values())) < FEWEST_GROUPS
    assert run.summary["score_interval"] is None
