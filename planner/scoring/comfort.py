"""Accelerations, jerks and yaw terms against the bounds of a comfortable ride."""

import math

import numpy as np

from planner.scene.scene import AX, AY, HEADING, YAW_ACCELERATION, YAW_RATE
from planner.scoring.result import Metric, violation_at
from planner.scoring.rollout import Rollout
from planner.scoring.smoothing import savgol_weights, smooth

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


def comfort(rollout: Rollout) -> list[Metric]:
    """The verdict, and then the six series that it rests on."""
    parts, violations = [], []
    for (name, (low, high)), series in zip(COMFORT_BOUNDS.items(), _series(rollout), strict=True):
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
    return [Metric(_NAME, float(not violations), {_NAME: not violations}, None, tuple(violations)), *parts]


def _series(rollout: Rollout) -> list[np.ndarray]:
    ego, step_s = rollout.ego, rollout.mean_step_s

    def filtered(values: np.ndarray, window: int, order: int, derivative: int) -> np.ndarray:
        out = np.empty(len(values))
        smooth(savgol_weights(len(values), window, order, derivative, step_s), np.array(values), out)
        return out

    # Not the rigid-body formula for the centre's acceleration, but the one that official scores use.
    turning = rollout.vehicle.rear_axle_to_center_m * (ego[:, YAW_RATE] ** 2 + ego[:, YAW_ACCELERATION])
    longitudinal = filtered(ego[:, AX] + turning, 8, 2, 0)
    heading = np.unwrap(ego[:, HEADING])
    return [
        longitudinal,
        filtered(ego[:, AY], 8, 2, 0),
        filtered(longitudinal, 15, 2, 1),
        filtered(filtered(np.hypot(ego[:, AX], ego[:, AY]), 8, 2, 0), 15, 2, 1),
        filtered(heading, 5, 2, 1),
        filtered(heading, 5, 3, 2),
    ]


def _p90_rank(count: int) -> int:
    """NumPy 1's `closest_observation` percentile, which NumPy 2 rounds the other way on ties."""
    rank = count * 0.9 - 1.5
    return int(rank) if rank % 2 == 0 else max(math.floor(rank) + 1, 0)
