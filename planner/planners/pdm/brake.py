"""The emergency brake."""

import math

import numpy as np

from planner.scene.frames import moved_ahead
from planner.scene.scene import AX, HEADING, STEP_S, VX, VY, YAW_ACCELERATION, YAW_RATE, Vehicle
from planner.scoring.comfort import COMFORT_BOUNDS

_WITHIN_S = 2.0
_UP_TO_MPS = 5.0
_CREEPING_MPS = 0.2


def emergency_brake(
    ego: np.ndarray, vehicle: Vehicle, collision_time_s: float, steps: int = 80
) -> np.ndarray | None:
    """[steps + 1, 3] poses 0.1 s apart if a slow ego is about to collide, or else None.

    They usually run backward, which makes the tracker brake hard.
    """
    if collision_time_s > _WITHIN_S or math.hypot(ego[VX], ego[VY]) > _UP_TO_MPS:
        return None
    speed, (low, high) = ego[VX], COMFORT_BOUNDS["ego_lon_acceleration"]
    if speed > _CREEPING_MPS:
        velocity = 1.1 * (speed + min(max(-10 * speed, low), high))
    else:
        at_center = ego[AX] + vehicle.rear_axle_to_center_m * (ego[YAW_RATE] ** 2 + ego[YAW_ACCELERATION])
        velocity = min(max(-4 * speed - at_center, low), high)
    poses = np.tile(ego[: HEADING + 1], (steps + 1, 1))
    return moved_ahead(poses, velocity * STEP_S * np.arange(steps + 1)[:, None])
