"""Tries candidate trajectories out on a copy of the ego's controller."""

import numpy as np

from planner.scene.scene import EGO_COLUMNS, HEADING, STEP_S, Vehicle
from planner.simulation.controller import HORIZON, LQR, Fit, command, drive, fit_profiles
from planner.support.errors import InputError
from planner.support.kernels import inner, kernel

_GAINS = LQR()


def roll_out(poses: np.ndarray, ego: np.ndarray, vehicle: Vehicle) -> np.ndarray:
    """The [candidates, steps + 1, 11] states of the ego as it tracks each candidate from the state `ego`.

    `poses` is [candidates, steps + 1, 3]: the rear axle in the world frame, now and every 0.1 s after.
    """
    if poses.ndim != 3 or poses.shape[1] < 2 or poses.shape[2] != HEADING + 1:
        raise InputError(f"roll_out needs [candidates, 2 or more, 3] poses, not {list(poses.shape)}.")
    states = np.empty((*poses.shape[:2], EGO_COLUMNS))
    states[:, 0] = ego
    _track(np.array(poses, np.float64, order="C"), states, _GAINS, vehicle.wheelbase_m)
    return states


@kernel
def _track(poses: np.ndarray, states: np.ndarray, gains: LQR, wheelbase_m: float) -> None:
    candidates, steps = len(poses), poses.shape[1] - 1
    speeds, curvatures, bands = (
        np.empty((candidates, steps)),
        np.empty((candidates, steps)),
        np.empty((steps, 3)),
    )
    _fit_and_track(poses, states, gains, wheelbase_m, (speeds, curvatures, bands))


@inner
def _fit_and_track(
    poses: np.ndarray, states: np.ndarray, gains: LQR, wheelbase_m: float, room: tuple[np.ndarray, ...]
) -> None:
    speeds, curvatures, bands = room
    for one in range(len(poses)):
        # Officially, only the last term of this speed fit is on jerk.
        fit_profiles(Fit(poses[one], speeds[one], curvatures[one], bands), gains, 1)
    for step in range(len(bands)):
        for one in range(len(poses)):  # side by side, as a step has to wait for the one before
            state, target = states[one, step], speeds[one, min(step + HORIZON, len(bands) - 1)]
            acceleration, steering = command(
                state, poses[one, step], target, curvatures[one, step:], gains, wheelbase_m
            )
            drive(state, acceleration, steering, STEP_S, wheelbase_m, states[one, step + 1])
