import numpy as np
import pytest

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
