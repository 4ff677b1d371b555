from itertools import combinations

import numpy as np
import pytest

from planner import ScenarioFilter, simulate
from planner.report.comparison import Comparison
from planner.report.run_scores import RunScores
from planner.scoring.aggregate import by_type, estimate, paired_difference
from planner.support.errors import InputError

SCORES = np.random.default_rng(0).random(400)


def test_the_interval_matches_the_normal_approximation():
    mean, low, high, count = estimate(SCORES)
    half_width = 1.96 * SCORES.std() / 20
    assert (mean, count) == (pytest.approx(SCORES.mean()), 400)
    assert (mean - low, high - mean) == pytest.approx((half_width, half_width), rel=0.1)


def test_it_depends_on_the_seed_and_not_on_order():
    assert estimate(SCORES) == estimate(SCORES[::-1]) != estimate(SCORES, seed=1)


def test_pairing_finds_a_gain_that_the_separate_intervals_hide():
    first = {str(token): score for token, score in enumerate(SCORES)}
    second = {token: score + 0.001 for token, score in reversed(first.items())} | {"extra": 0.0}
    assert paired_difference(first, second) == pytest.approx((0.001, 0.001, 0.001, 400))
    with pytest.raises(InputError, match="no scored scenario in common"):
        paired_difference(first, {"extra": 0.0})


def test_means_by_type():
    types = by_type(["turn", "stop", "turn"], [1.0, 0.25, 0.0])
    assert list(types.items()) == [("stop", (0.25, 0.25, 0.25, 1)), ("turn", (0.5, 0.0, 1.0, 2))]


def test_copies_that_are_resampled_together_narrow_no_interval():
    scores = [0.0, 0.2, 0.5, 0.9, 1.0]
    together = estimate(scores * 20, groups=list(range(5)) * 20)
    assert together[:3] == pytest.approx(estimate(scores)[:3])
    assert estimate(scores, groups=[0] * 5)[1:3] == (0, 1)


def test_a_runs_overlapping_scenarios_are_resampled_together(town, tmp_path):
    wanted = ScenarioFilter(limit_total_scenarios=12)
    idm, expert = simulate(town, ["idm", "log_future"], tmp_path, scenario_filter=wanted)
    spans = {(rollout.log_name, rollout.scenario): rollout.time_us[[0, -1]] for rollout, _ in idm}
    for (one, (start, end)), (other, (begin, finish)) in combinations(spans.items(), 2):
        if one[0] != other[0] or (start <= finish and begin <= end):
            assert (idm.overlaps[one] == idm.overlaps[other]) == (one[0] == other[0])
    scores, groups = idm.scores["score"].to_pylist(), [idm.overlaps[key] for key in sorted(spans)]
    assert len(set(groups)) < 12
    assert tuple(idm.summary["score_interval"]) == estimate(scores, 0, groups)[1:3] != estimate(scores)[1:3]
    report = Comparison(RunScores.of(expert), RunScores.of(idm))
    assert (RunScores.of(idm).score, report.difference) == (
        estimate(scores, 0, groups),
        idm.compare(expert),
    )
