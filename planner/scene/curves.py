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


def ease(fraction: np.ndarray) -> np.ndarray:
    """Rises from 0 to 1 with no slope or curvature at either end."""
    t = np.clip(fraction, 0, 1)
    return t - np.sin(2 * np.pi * t) / (2 * np.pi)


def bezier(start: complex, leaving: complex, end: complex, arriving: complex) -> np.ndarray:
    """A cubic between two poses at any angle, with a vertex every metre. Between symmetric ones it is nearly an arc."""
    handle = abs(end - start) / 3 / math.cos(np.angle(arriving / leaving) / 4) ** 2
    first, second, t = start + handle * leaving, end - handle * arriving, np.linspace(0, 1, 60)
    return resample((1 - t) ** 3 * start + 3 * (1 - t) * t * ((1 - t) * first + t * second) + t**3 * end, 1.0)


def blurred(values: np.ndarray, sigma: float) -> np.ndarray:
    """By a Gaussian of `sigma` rows. Past their ends they are taken to go straight on."""
    reach = math.ceil(3 * sigma)
    steps = np.arange(1, reach + 1)
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    before, after = (
        values[0] - steps[::-1] * (values[1] - values[0]),
        values[-1] + steps * (values[-1] - values[-2]),
    )
    return np.convolve(np.concatenate([before, values, after]), weights / weights.sum(), "valid")


def wandering(count: int, wavelength: float, rng: np.random.Generator) -> np.ndarray:
    """Smooth noise between -1 and 1, which changes course about every `wavelength` rows."""
    at = np.arange(count) / wavelength
    knots, knot = rng.uniform(-1, 1, int(at[-1]) + 2), at.astype(int)
    return knots[knot] + ease(at - knot) * (knots[knot + 1] - knots[knot])


def as_xy(points: np.ndarray) -> np.ndarray:
    return np.column_stack([points.real, points.imag])
