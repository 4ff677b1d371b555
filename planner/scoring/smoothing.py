"""Savitzky-Golay filters that equal SciPy's with its `interp` edges, even windows included."""

import math
from functools import cache

import numpy as np

from planner.support.kernels import leaf, vectorised


@cache
def _unit_weights(window: int, order: int, derivative: int) -> np.ndarray:
    positions = np.arange(window) - (window - 1) / 2
    fit = np.linalg.pinv(np.vander(positions, order + 1, increasing=True))
    at = np.append(positions, 0.0)
    weights = np.zeros((window + 1, window))
    for power in range(derivative, order + 1):
        weights += math.perm(power, derivative) * np.outer(at ** (power - derivative), fit[power])
    return weights


def savgol_weights(length: int, window: int, order: int, derivative: int, step_s: float) -> np.ndarray:
    """What `smooth` needs for a series of `length` values, [window + 1, window].

    Row k evaluates a window's polynomial at its k-th sample, and the last row at its middle. A short
    series lowers the window and the order.
    """
    window = min(window, length)
    return _unit_weights(window, min(order, window - 1), derivative) / step_s**derivative


@leaf
def window_at(window: int, length: int, index: int) -> tuple[int, int]:
    """The row of the weights that gives a value of a series, and the first of the values that it reads."""
    if index < window // 2:
        return index, 0
    if index >= length - window // 2:
        return index - (length - window), length - window
    return window, index - (window - 1) // 2


@vectorised
def weighted_sum(weights: np.ndarray, values: np.ndarray) -> float:
    total = 0.0
    for k in range(len(weights)):
        total += weights[k] * values[k]
    return total


@leaf
def rounded(value: float) -> float:
    """To 8 decimals, as the official scores are."""
    return np.rint(value * 1e8) / 1e8


@leaf
def smooth(weights: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """Filters `values` into `out`, another array."""
    for index in range(len(values)):
        row, first = window_at(weights.shape[1], len(values), index)
        out[index] = rounded(weighted_sum(weights[row], values[first:]))
