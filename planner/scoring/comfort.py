"""Accelerations, jerks and yaw terms against the bounds of a comfortable ride."""

import math
from functools import cache

import numpy as np

from planner.scene.scene import AX, AY, HEADING, YAW_ACCELERATION, YAW_RATE
from planner.scoring.result import Metric, violation_at
from planner.scoring.rollout import Rollout
from planner.scoring.smoothing import rounded, savgol_weights, weighted_sum, window_at
from planner.support.kernels import leaf

# Each series must lie strictly between its two bounds.
COMFORT_BOUNDS = {
    "ego_lon_acceleration": (-4.05, 2.40),
    "ego_lat_acceleration": (-4.89, 4.89),
    "ego_lon_jerk": (-4.13, 4.13),
    "ego_jerk": (-8.37, 8.37),
    "ego_yaw_rate": (-0.95, 0.95),
    "ego_yaw_acceleration": (-1.93, 1.93),
}
_WORDS = {
    "ego_lon_acceleration": "accelerated by {:.2f} m/s²",
    "ego_lat_acceleration": "accelerated sideways by {:.2f} m/s²",
    "ego_lon_jerk": "had a longitudinal jerk of {:.2f} m/s³",
    "ego_jerk": "had a jerk of {:.2f} m/s³",
    "ego_yaw_rate": "turned at {:.2f} rad/s",
    "ego_yaw_acceleration": "had a yaw acceleration of {:.2f} rad/s²",
}
_NAME = "ego_is_comfortable"

# The series: four that are measured, and then one for each filter. The last six are those of COMFORT_BOUNDS.
_MEASURED = 4
_ALONG, _ACROSS, _TOTAL, _YAW, _SMOOTH_TOTAL, _SMOOTH_ALONG = range(_MEASURED + 2)
_FILTERS = (  # source, window, order, derivative
    (_TOTAL, 8, 2, 0),
    (_ALONG, 8, 2, 0),
    (_ACROSS, 8, 2, 0),
    (_SMOOTH_ALONG, 15, 2, 1),
    (_SMOOTH_TOTAL, 15, 2, 1),
    (_YAW, 5, 2, 1),
    (_YAW, 5, 3, 2),
)
_BOUNDS = ((-math.inf, math.inf), *COMFORT_BOUNDS.values())
SERIES = _MEASURED + len(_FILTERS)

_WIDEST = max(window for _, window, _, _ in _FILTERS)


def comfort(rollout: Rollout, all_series: np.ndarray, score: float) -> list[Metric]:
    """The verdict, and then the six series that it rests on."""
    parts, violations, bounded = [], [], all_series[-len(COMFORT_BOUNDS) :]
    for (name, (low, high)), series in zip(COMFORT_BOUNDS.items(), bounded, strict=True):
        ordered = np.sort(series)
        within = bool(low < ordered[0] and ordered[-1] < high)
        statistics = {
            f"max_{name}": float(ordered[-1]),
            f"min_{name}": float(ordered[0]),
            f"avg_{name}": float(series.sum() / len(series)),
            f"p90_{name}": float(ordered[_p90_rank(len(series))]),
            f"abs_{name}_within_bounds": within,
        }
        parts.append(Metric(name, None, statistics, series))
        if not within:
            worst = np.argmax(np.maximum(low - series, series - high))
            braked = name == "ego_lon_acceleration" and series[worst] < 0
            words = "braked by {:.2f} m/s²" if braked else _WORDS[name]
            violations.append(violation_at(_NAME, rollout.time_us, worst, words.format(abs(series[worst]))))
    return [Metric(_NAME, score, {_NAME: not violations}, None, tuple(violations)), *parts]


def comfort_filters(samples: int) -> np.ndarray:
    """The weights of all filters, padded, for a step of 1 s."""
    return _padded_weights(min(samples, _WIDEST))


@cache
def _padded_weights(samples: int) -> np.ndarray:
    filters = np.zeros((len(_FILTERS), _WIDEST + 1, _WIDEST))
    for padded, (_, window, order, derivative) in zip(filters, _FILTERS, strict=True):
        weights = savgol_weights(samples, window, order, derivative, 1.0)
        padded[: weights.shape[0], : weights.shape[1]] = weights
    return filters


@leaf
def update_comfort(
    state: np.ndarray,
    axle_m: float,
    filters: np.ndarray,
    step_s: float,
    samples: int,
    series: np.ndarray,
    known: np.ndarray,
) -> bool:
    """Adds one of `samples` states to the SERIES rows of `series`, of which `known` counts the values so far.

    The filters look ahead, so a value becomes known up to 2 s late. Says whether the new ones are within bounds.
    """
    sample, within = known[_ALONG], True
    # Not the rigid-body formula for the centre's acceleration, but the one that official scores use.
    series[_ALONG, sample] = state[AX] + axle_m * (state[YAW_RATE] ** 2 + state[YAW_ACCELERATION])
    series[_ACROSS, sample], series[_TOTAL, sample] = state[AY], math.hypot(state[AX], state[AY])
    turns = np.rint((series[_YAW, sample - 1] - state[HEADING]) / math.tau) if sample else 0.0
    series[_YAW, sample] = state[HEADING] + turns * math.tau
    for row in range(_MEASURED):
        known[row] += 1
    for index in range(len(_FILTERS)):
        (source, window, _, derivative), row = _FILTERS[index], _MEASURED + index
        window, scale = min(window, samples), (1.0, step_s, step_s * step_s)[derivative]
        while known[row] < samples:
            kind, first = window_at(window, samples, known[row])
            if first + window > known[source]:
                break
            value = rounded(weighted_sum(filters[index, kind, :window], series[source, first:]) / scale)
            series[row, known[row]] = value
            within &= _BOUNDS[index][0] < value < _BOUNDS[index][1]
            known[row] += 1
    return within


def _p90_rank(count: int) -> int:
    """NumPy 1's `closest_observation` percentile, which NumPy 2 rounds the other way on ties."""
    rank = count * 0.9 - 1.5
    return int(rank) if rank % 2 == 0 else max(math.floor(rank) + 1, 0)
