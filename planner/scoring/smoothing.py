"""Savitzky-Golay filters that equal SciPy's with its `interp` edges, even windows included."""

import math
from functools import cache

import numpy as np

from planner.support.kernels import leaf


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
def smooth(weights: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """Filters `values` into `out`, another array, rounding to 8 decimals as the official scores do."""
    length, window = len(values), weights.shape[1]
    for i in range(length):
        if i < window // 2:
            row, start = i, 0
        elif i >= length - window // 2:
            row, start = i - (length - window), length - window
        else:
            row, start = window, i - (window - 1) // 2
        total = 0.0
        for k in range(window):
            total += weights[row, k] * values[start + k]
        out[i] = np.rint(total * 1e8) / 1e8
