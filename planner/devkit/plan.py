"""A network's poses as the plan that nuplan-devkit's MLPlanner makes of them."""

import numpy as np

from planner.scene.scene import Scene
from planner.scoring.smoothing import savgol_weights, smooth

_WINDOW, _ORDER = 5, 2


def devkit_plan(history: Scene, poses: np.ndarray, step_s: float) -> tuple[np.ndarray, np.ndarray]:
    """`poses` start at the ego. Velocities and accelerations come from a filter over history and plan."""
    past_s = history.time_us * 1e-6
    times_s = past_s[-1] + step_s * np.arange(len(poses))
    time_us = np.append(history.time_us[-1], (times_s[1:] * 1e6).astype(np.int64))
    if len(history) < 2:
        return time_us, poses
    fine_s = np.arange(past_s[-1], times_s[-1] + 1e-6, past_s[-1] - past_s[-2])[1:]
    if len(fine_s) < 2:
        return time_us, poses
    fine = _linear(fine_s, times_s, poses)
    path, cos, sin = np.vstack([history.ego[:, :2], fine[:, :2]]), np.cos(fine[:, 2]), np.sin(fine[:, 2])
    spacing_s, motion = (fine_s[-1] - past_s[0]) / (len(path) - 1), []
    for derivative in (1, 2):
        weights = savgol_weights(len(path), _WINDOW, _ORDER, derivative, spacing_s)
        rates = np.empty((2, len(path)))
        for axis in range(2):
            smooth(weights, path[:, axis].copy(), rates[axis])
        x, y = rates[:, len(history) :]
        motion += [x * cos + y * sin, x * sin - y * cos]  # the devkit's lateral axis points right
    ahead = np.hstack([poses[1:], _linear(times_s[1:], fine_s, np.transpose(motion))])
    return time_us, np.vstack([history.ego[-1], ahead])


def _linear(at: np.ndarray, times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Interpolates rows, and extrapolates beyond the ends."""
    row = np.clip(times.searchsorted(at) - 1, 0, len(times) - 2)
    share = (at - times[row]) / (times[row + 1] - times[row])
    return values[row] + share[:, None] * (values[row + 1] - values[row])
