"""The filter's limits: how a long list of scenarios is cut down, as nuplan-devkit does it."""

import math
import random
from collections.abc import Callable, Iterator

import numpy as np

from planner.datasets.filter import ScenarioFilter

UNKNOWN_TYPE = "unknown"


def apply_limits(
    wanted: ScenarioFilter, seed: int, token: np.ndarray, time_us: np.ndarray, types: np.ndarray, unknown: int
) -> np.ndarray:
    """The rows to keep, in order, of scenarios listed by log and time. `types` are codes; so is `unknown`."""
    draw = random.Random(seed)

    def thin(rows: np.ndarray, count: int) -> np.ndarray:
        if wanted.shuffle:
            return rows[draw.sample(range(len(rows)), min(count, len(rows)))]
        return rows[:: max(len(rows) // count, 1)][:count]

    rows = np.arange(len(token))
    if count := wanted.num_scenarios_per_type:
        rows = np.concatenate([thin(group, count) for group in _by_type(rows, types)])
    if limit := wanted.limit_total_scenarios:
        count = math.ceil(limit * len(rows)) if isinstance(limit, float) else limit
        rows = _limit_total(rows, count, token, types[rows] == unknown, thin)
    if gap_s := wanted.timestamp_threshold_s:
        rows = np.concatenate([_spaced(group, time_us, gap_s * 1e6) for group in _by_type(rows, types)])
    return np.sort(rows)


def _by_type(rows: np.ndarray, types: np.ndarray) -> list[np.ndarray]:
    ordered = rows[np.argsort(types[rows], kind="stable")]
    return np.split(ordered, np.flatnonzero(np.diff(types[ordered])) + 1)


def _limit_total(
    rows: np.ndarray, count: int, token: np.ndarray, untagged: np.ndarray, thin: Callable
) -> np.ndarray:
    """Untagged scenarios are the first to go."""
    if len(rows) <= count:
        return rows
    tagged = rows[~untagged]
    if len(tagged) < count:
        return np.concatenate([tagged, thin(rows[untagged], count - len(tagged))])
    return thin(tagged[np.argsort(token[tagged])], count)


def _spaced(rows: np.ndarray, time_us: np.ndarray, gap_us: float) -> np.ndarray:
    rows = rows[np.argsort(time_us[rows], kind="stable")]
    times = time_us[rows]

    def kept() -> Iterator[int]:
        position = 0
        while position < len(times):
            yield position
            position = max(int(times.searchsorted(times[position] + math.ceil(gap_us))), position + 1)

    return rows[np.fromiter(kept(), np.int64)]
