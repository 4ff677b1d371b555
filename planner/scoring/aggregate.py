"""From scenario scores to a final score: means by type, and bootstrap intervals."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from planner.support.errors import InputError

_RESAMPLES = 2000
_DRAWS_AT_ONCE = 1 << 18


class Estimate(NamedTuple):
    """A mean over scenarios, with its 95% bootstrap interval."""

    mean: float
    low: float
    high: float
    scenarios: int


def estimate(scores: Sequence[float], seed: int = 0, groups: Sequence[Hashable] | None = None) -> Estimate:
    """Resamples whole groups, by default of one scenario each. The order of `scores`, at least one, does not matter.

    A single group says nothing of how others would score, so its interval is the range of its scores.
    """
    members = defaultdict(list)
    for group, score in zip(range(len(scores)) if groups is None else groups, scores, strict=True):
        members[group].append(score)
    totals, sizes = np.array(sorted((math.fsum(some), len(some)) for some in members.values())).T
    random, count, at_once = np.random.default_rng(seed), len(totals), max(1, _DRAWS_AT_ONCE // len(totals))
    draws = (
        random.integers(count, size=(min(at_once, _RESAMPLES - done), count))
        for done in range(0, _RESAMPLES, at_once)
    )
    means = np.concatenate([totals[drawn].sum(axis=1) / sizes[drawn].sum(axis=1) for drawn in draws])
    low, high = np.percentile(means, [2.5, 97.5]).tolist() if count > 1 else (min(scores), max(scores))
    return Estimate(math.fsum(scores) / len(scores), low, high, len(scores))


def paired_difference(
    first: Mapping[Any, float],
    second: Mapping[Any, float],
    seed: int = 0,
    groups: Mapping[Any, Hashable] | None = None,
) -> Estimate:
    """`second` less `first`, over the scenarios that both scored. Each maps a scenario to its score."""
    if not (both := [key for key in first if key in second]):
        raise InputError("The two runs have no scored scenario in common, so they cannot be compared.")
    return estimate(
        [second[key] - first[key] for key in both], seed, [groups[key] for key in both] if groups else None
    )


def by_type(
    types: Iterable[str], scores: Sequence[float], seed: int = 0, groups: Sequence[Hashable] | None = None
) -> dict[str, Estimate]:
    """In alphabetical order. The final score is the mean over scenarios, not over these."""
    rows = defaultdict(list)
    for row, scenario_type in enumerate(types):
        rows[scenario_type].append(row)
    return {
        name: estimate([scores[row] for row in own], seed, [groups[row] for row in own] if groups else None)
        for name, own in sorted(rows.items())
    }
