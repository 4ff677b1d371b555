"""From scenario scores to a final score, with its bootstrap interval."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

FEWEST_GROUPS = 10  # with fewer, resampling says little about how others would score

_RESAMPLES = 2000
_DRAWS_AT_ONCE = 1 << 18


class Estimate(NamedTuple):
    """A mean over scenarios, with its 95% bootstrap interval. From too few groups, its ends are NaN."""

    mean: float
    low: float
    high: float
    scenarios: int
    groups: int  # of scenarios, which are independent of each other

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if math.isnan(self.low) else (self.low, self.high)

    def interval_text(self, spec: str) -> str:
        """`spec` formats its ends."""
        groups = f"{self.groups:,} independent group{'s' * (self.groups != 1)} of scenarios"
        if self.interval is None:
            return f"no interval from {groups}"
        return f"95% interval {self.low:{spec}} to {self.high:{spec}}, from {groups}"


def estimate(scores: Sequence[float], seed: int = 0, groups: Sequence[Hashable] | None = None) -> Estimate:
    """Resamples whole groups, by default of one scenario each. The order of `scores`, at least one, does not matter."""
    members = defaultdict(list)
    for group, score in zip(range(len(scores)) if groups is None else groups, scores, strict=True):
        members[group].append(score)
    mean, count = math.fsum(scores) / len(scores), len(members)
    if count < FEWEST_GROUPS:
        return Estimate(mean, math.nan, math.nan, len(scores), count)
    sums = np.array(sorted((math.fsum(some), len(some)) for some in members.values()))
    totals, sizes = np.concatenate([times @ sums for times in _resamples(seed, count)]).T
    tail = _tail(count)
    low, high = np.quantile(totals / sizes, [tail, 1 - tail]).tolist()
    return Estimate(mean, low, high, len(scores), count)


@lru_cache(maxsize=32)  # a report asks for hundreds of intervals over the same groups
def _resamples(seed: int, count: int) -> list[np.ndarray]:
    """How often each resample draws each group, in blocks that are small enough to multiply."""
    random, at_once, blocks = np.random.default_rng(seed), max(1, _DRAWS_AT_ONCE // count), []
    for done in range(0, _RESAMPLES, at_once):
        drawn = random.integers(count, size=(min(at_once, _RESAMPLES - done), count))
        cells = drawn + count * np.arange(len(drawn))[:, None]
        blocks.append(np.bincount(cells.ravel(), minlength=drawn.size).astype(np.uint8).reshape(drawn.shape))
    return blocks


def _tail(count: int) -> float:
    """The share to cut from each end. Plain 2.5% is too narrow for few groups, so it widens as Student's t does."""
    z, freedom = NormalDist().inv_cdf(0.975), count - 1
    t = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)  # Fisher's series
    return NormalDist().cdf(-t * math.sqrt(count / freedom))
