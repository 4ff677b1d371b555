"""Recovery targets: for an ego that is off the logged trajectory, a drivable one that rejoins it."""

import math
from typing import NamedTuple

import numpy as np

from planner.scene.frames import wrap
from planner.scene.path import ARC, copy_rows, measure, pose_at
from planner.scene.scene import HEADING, VX, X, Y
from planner.support.kernels import kernel, leaf

_SHORTEST_RETURN_M = 10.0  # keeps a recovery within a car's turning circle
_MAX_EXTRA_MPS2 = 2.4  # that a recovery adds to the logged acceleration


class Offset(NamedTuple):
    """How the ego differs from the logged one, measured along and across the logged path."""

    along_m: float
    across_m: float
    heading_rad: float
    speed_mps: float


@leaf
def displace(
    ego: np.ndarray,
    time_us: np.ndarray,
    present: int,
    future: np.ndarray,
    step_s: float,
    poses: np.ndarray,
    speed_mps: float,
) -> None:
    """Puts the ego at the first of some world poses, in place, with the others as its future. Its past follows."""
    _move_past(ego[: present + 1], time_us[: present + 1], poses[0], speed_mps)
    _set_future(ego, future, poses, step_s)


@leaf
def _move_past(ego: np.ndarray, time_us: np.ndarray, pose: np.ndarray, speed_mps: float) -> None:
    """A slower ego's past shrinks in proportion, and a faster one's gains a constant speed, so neither reverses."""
    x, y, heading, logged_mps = ego[-1, X], ego[-1, Y], ego[-1, HEADING], ego[-1, VX]
    scale = speed_mps / logged_mps if 0 <= speed_mps < logged_mps else 1.0
    gain_mps, turn = speed_mps - scale * logged_mps, pose[HEADING] - heading
    for frame in range(len(ego)):
        state, gained_m = ego[frame], gain_mps * (time_us[frame] - time_us[-1]) / 1e6
        course = heading + wrap(state[HEADING] - heading) / 2
        dx = scale * (state[X] - x) + gained_m * math.cos(course)
        dy = scale * (state[Y] - y) + gained_m * math.sin(course)
        state[X] = pose[X] + math.cos(turn) * dx - math.sin(turn) * dy
        state[Y] = pose[Y] + math.sin(turn) * dx + math.cos(turn) * dy
        state[HEADING], state[VX] = wrap(state[HEADING] + turn), scale * state[VX] + gain_mps


@leaf
def _set_future(ego: np.ndarray, frames: np.ndarray, poses: np.ndarray, step_s: float) -> None:
    for row, frame in enumerate(frames, 1):
        before, after = poses[row - 1], poses[min(row + 1, len(poses) - 1)]
        span_s = step_s * (2 if row + 1 < len(poses) else 1)
        ego[frame, X], ego[frame, Y], ego[frame, HEADING] = (
            poses[row, X],
            poses[row, Y],
            wrap(poses[row, HEADING]),
        )
        ego[frame, VX] = math.hypot(after[X] - before[X], after[Y] - before[Y]) / span_s


@leaf
def _decaying_cubic(value: float, slope: float, at: float, span: float) -> tuple[float, float]:
    """The cubic that starts with a value and slope and has neither at `span`; and its slope."""
    u = min(at / span, 1.0)
    level = (1 - u) ** 2 * (value * (1 + 2 * u) + slope * span * u)
    return level, (1 - u) * (slope * (1 - 3 * u) - 6 * value * u / span)


@kernel
def recovery_poses(path: np.ndarray, step_s: float, offset: Offset, return_s: float) -> np.ndarray:
    """Logged poses that are `step_s` apart, as driven by a car that starts with an offset."""
    measured = measured_path(path)
    arcs_m = recovery_arcs(measured[:, ARC].copy(), step_s, offset, return_s)
    return poses_at_arcs(measured, arcs_m, offset, return_s * path[0, VX])


@kernel
def measured_path(states: np.ndarray) -> np.ndarray:
    path = np.empty((len(states), ARC + 1))
    copy_rows(states[:, :ARC], path)
    measure(path)
    return path


@kernel
def recovery_arcs(logged_m: np.ndarray, step_s: float, offset: Offset, return_s: float) -> np.ndarray:
    """Arc lengths that start with an offset from the logged ones, and rejoin them without reversing."""
    arcs_m, least_m = np.empty(len(logged_m)), -math.inf
    # The cubic's acceleration is at most 6 * along / time² + 4 * speed / time.
    twice = 2 * abs(offset.speed_mps)
    least_s = (twice + math.sqrt(twice**2 + 6 * _MAX_EXTRA_MPS2 * abs(offset.along_m))) / _MAX_EXTRA_MPS2
    return_s = max(return_s, least_s)
    for k in range(len(logged_m)):
        lead_m = _decaying_cubic(offset.along_m, offset.speed_mps, k * step_s, return_s)[0]
        arcs_m[k] = least_m = max(least_m, logged_m[k] + lead_m)
    return arcs_m


@kernel
def poses_at_arcs(path: np.ndarray, arcs_m: np.ndarray, offset: Offset, return_m: float) -> np.ndarray:
    """Poses at arc lengths. Sideways offsets fade with distance, so a standing car is never asked to slide."""
    poses, return_m = np.empty((len(arcs_m), 3)), max(return_m, _SHORTEST_RETURN_M)
    for k, arc_m in enumerate(arcs_m):
        x, y, heading = pose_at(path, arc_m) if len(path) > 1 else (path[0, X], path[0, Y], path[0, HEADING])
        beyond = arc_m - min(max(arc_m, 0.0), path[-1, ARC])
        side, slope = _decaying_cubic(
            offset.across_m, math.tan(offset.heading_rad), arc_m - arcs_m[0], return_m
        )
        poses[k, X] = x + beyond * math.cos(heading) - side * math.sin(heading)
        poses[k, Y] = y + beyond * math.sin(heading) + side * math.cos(heading)
        poses[k, HEADING] = heading + math.atan(slope)
    return poses
