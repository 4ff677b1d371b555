"""Plane curves as arrays of complex points, x + iy, so that `* 1j` is a quarter turn to the left."""

import math

import numpy as np


def arc_length(points: np.ndarray) -> np.ndarray:
    return np.concatenate([[0.0], np.cumsum(np.abs(np.diff(points)))])


def resample(points: np.ndarray, spacing_m: float) -> np.ndarray:
    """Evenly spaced points from end to end, at most `spacing_m` apart."""
    along = arc_length(points)
    return np.interp(np.linspace(0, along[-1], math.ceil(along[-1] / spacing_m) + 1), along, points)


def directions(points: np.ndarray) -> np.ndarray:
    tangent = np.gradient(points)
    return tangent / np.abs(tangent)


def join(start: complex, leaving: complex, end: complex, arriving: complex, spacing_m: float) -> np.ndarray:
    """A cubic between two poses: a straight line, or nearly a quarter of an ellipse."""
    handle = 0.55  # makes a cubic closest to a circle
    first = start + leaving * handle * ((end - start) / leaving).real
    second = end - arriving * handle * ((end - start) / arriving).real
    t = np.linspace(0, 1, 400)
    curve = (1 - t) ** 3 * start + 3 * (1 - t) * t * ((1 - t) * first + t * second) + t**3 * end
    return resample(curve, spacing_m)


def ease(fraction: np.ndarray) -> np.ndarray:
    """Rises from 0 to 1 with no slope or curvature at either end."""
    t = np.clip(fraction, 0, 1)
    return t - np.sin(2 * np.pi * t) / (2 * np.pi)
