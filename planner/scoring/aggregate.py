"""From scenario scores to a final score: means by type, and bootstrap intervals."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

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


def estimate(scores: Sequence[float], seed: int = 0) -> Estimate:
    """Resamples scenarios as if independent. The order of `scores`, at least one, does not matter."""
    values, random = np.sort(scores), np.random.default_rng(seed)
    count, at_once = len(values), max(1, _DRAWS_AT_ONCE // len(values))
    means = [
        values[random.integers(count, size=(min(at_once, _RESAMPLES - done), count))].mean(axis=1)
        for done in range(0, _RESAMPLES, at_once)
    ]
    low, high = np.percentile(np.concatenate(means), [2.5, 97.5]).tolist()
    return Estimate(math.fsum(values) / count, low, high, count)


def paired_difference(first: Mapping[str, float], second: Mapping[str, float], seed: int = 0) -> Estimate:
    """`second` less `first`, over the scenarios that both scored. Each maps a token to its score."""
    differences = [second[token] - score for token, score in first.items() if token in second]
    if not differences:
        raise InputError("The two runs have no scored scenario in common, so they cannot be compared.")
    return estimate(differences, seed)


def by_type(types: Iterable[str], scores: Iterable[float], seed: int = 0) -> dict[str, Estimate]:
    """In alphabetical order. The final score is the mean over scenarios, not over these."""
    groups = defaultdict(list)
    for scenario_type, score in zip(types, scores, strict=True):
        groups[scenario_type].append(score)
    return {name: estimate(groups[name], seed) for name in sorted(groups)}
