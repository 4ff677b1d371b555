"""The filter's limits: how a long list of scenarios is cut down, as nuplan-devkit does it."""

import math
import random
from collections.abc import Callable, Iterator

import numpy as np

from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.tokens import among

UNKNOWN_TYPE = "unknown"


Column = Callable[[np.ndarray], np.ndarray]  # makes the values of some ascending rows, when they are needed


def apply_limits(
    wanted: ScenarioFilter, seed: int, token: Column, time_us: Column, types: np.ndarray, unknown: int
) -> np.ndarray:
    """The rows to keep, in order, of scenarios listed by log and time. `types` are codes; so is `unknown`."""
    draw = random.Random(seed)

    def thin(rows: np.ndarray, count: int) -> np.ndarray:
        if wanted.shuffle:
            return rows[draw.sample(range(len(rows)), min(count, len(rows)))]
        return rows[:: max(len(rows) // count, 1)][:count]

    rows: np.ndarray = np.arange(len(types), dtype=np.int32 if len(types) < 2**31 else np.int64)
    if count := wanted.num_scenarios_per_type:
        rows = np.concatenate([thin(group, count) for group in _by_type(rows, types)])
    if limit := wanted.limit_total_scenarios:
        count = math.ceil(limit * len(rows)) if isinstance(limit, float) else limit
        rows = _limit_total(rows, count, token, types[rows] == unknown, thin)
    if gap_s := wanted.timestamp_threshold_s:
        rows = np.concatenate([_spaced(group, time_us, gap_s * 1e6) for group in _by_type(rows, types)])
    rows.sort()
    return rows


def _by_type(rows: np.ndarray, types: np.ndarray) -> list[np.ndarray]:
    ordered = rows[np.argsort(types[rows], kind="stable")]
    return np.split(ordered, np.flatnonzero(np.diff(types[ordered])) + 1)


def _limit_total(
    rows: np.ndarray, count: int, token: Column, untagged: np.ndarray, thin: Callable
) -> np.ndarray:
    """Untagged scenarios are the first to go."""
    if len(rows) <= count:
        return rows
    tagged = rows[~untagged]
    if len(tagged) < count:
        return np.concatenate([tagged, thin(rows[untagged], count - len(tagged))])
    tagged.sort()
    return tagged[_at_ranks(token(tagged), thin(np.arange(len(tagged), dtype=tagged.dtype), count))]


def _at_ranks(tokens: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """`np.argsort(tokens, kind="stable")[ranks]`, from a plain sort, which is many times faster."""
    ordered = np.sort(tokens)
    chosen = ordered[ranks]
    rows = np.flatnonzero(among(tokens, chosen))
    rows = rows[np.argsort(tokens[rows], kind="stable")]
    return rows[tokens[rows].searchsorted(chosen) + ranks - ordered.searchsorted(chosen)]


def _spaced(rows: np.ndarray, time_us: Column, gap_us: float) -> np.ndarray:
    rows = np.sort(rows)
    times = time_us(rows)
    order = np.argsort(times, kind="stable")
    rows, times = rows[order], times[order]

    def kept() -> Iterator[int]:
        position = 0
        while position < len(times):
            yield position
            position = max(int(times.searchsorted(times[position] + math.ceil(gap_us))), position + 1)

    return rows[np.fromiter(kept(), np.int64)]
