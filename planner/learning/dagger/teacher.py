"""Labels the states that a model reached with a target. The teacher knows the logged drive and everyone's future."""

import math

import numpy as np

from planner.features.recovery import Offset, measured_path, poses_at_arcs, recovery_arcs
from planner.scene.boxes import Box, boxes_touch, ego_box, object_box, object_speed, slid
from planner.scene.frames import to_local
from planner.scene.path import ARC, pose_at, project
from planner.scene.scene import HEADING, STEP_S, VX, Objects, Scene, Vehicle, X, Y
from planner.scoring.contacts import STOPPED_MPS, is_behind
from planner.support.kernels import kernel, leaf

_AHEAD_M, _BEHIND_M = 4.0, 8.0  # within these, the target catches up with the logged driver's timing
_ASIDE_M, _ASKEW_RAD = 2.5, 0.6  # a state further off the logged path than this gets no label
_RETURN_S = 3.0
_CATCH_UP_MPS2 = 1.0
_LIMITS_MPS2 = (2.0, 0.5, 0.0, -0.5, -1.0, -1.5, -2.2, -3.0, -4.0)  # accelerations to try, until one is safe
_WATCHED_STEPS = 30  # how far ahead collisions are checked
_MARGIN_M = 0.5
_LOOK_AHEAD_S = (0.0, 0.5, 1.0)


class Teacher:
    """Rejoins the logged drive, and slows by as little as keeps it out of danger.

    `logged` holds the ego's states at the frames of `scene`, and on as far as the log goes.
    """

    def __init__(self, scene: Scene, logged: np.ndarray, steps: int) -> None:
        self.scene, self.path, self.speeds, self.steps = scene, measured_path(logged), logged[:, VX], steps

    def label(self, ego: np.ndarray, now: int) -> np.ndarray | None:
        """[steps + 1, 3] world poses from the ego's on, or None if it has left the logged path."""
        arcs_m, arc_m = self.path[:, ARC], project(self.path, ego[X], ego[Y])
        beyond_m, across_m, heading_rad = to_local(ego[None, :3], np.array(pose_at(self.path, arc_m)))[0]
        if math.hypot(beyond_m, across_m) > _ASIDE_M or abs(heading_rad) > _ASKEW_RAD:
            return None
        arc_m += beyond_m
        # Far from the driver in time, follow what the driver did at this place.
        on_time = -_BEHIND_M < arc_m - arcs_m[now] < _AHEAD_M
        row = now if on_time else max(int(arcs_m.searchsorted(arc_m, "right")) - 1, 0)
        if row > now and row + _WATCHED_STEPS >= len(arcs_m):
            return None
        offset = Offset(arc_m - arcs_m[row], across_m, heading_rad, ego[VX] - self.speeds[row])
        return_s = max(_RETURN_S, math.sqrt(6 * max(-offset.along_m, 0) / _CATCH_UP_MPS2))
        wanted_m = recovery_arcs(self._arcs_from(row), STEP_S, offset, return_s)
        best, least = ego[None, :3], math.inf
        for limit in _LIMITS_MPS2:
            poses = poses_at_arcs(self.path, _limited(wanted_m, ego[VX], limit), offset, ego[VX] * _RETURN_S)
            poses[0] = ego[: HEADING + 1]
            if (danger := _steps_in_danger(poses, self.scene.vehicle, self.scene.objects, now)) < least:
                best, least = poses, danger
            if not danger:
                break
        return best

    def sees_danger(self, states: np.ndarray, now: int) -> bool:
        poses = states[: _WATCHED_STEPS + 1, : HEADING + 1].copy()
        return _steps_in_danger(poses, self.scene.vehicle, self.scene.objects, now) > 0

    def _arcs_from(self, row: int) -> np.ndarray:
        """Past the log's end, the driver keeps its speed."""
        rows, last = np.arange(row, row + self.steps + 1), len(self.path) - 1
        return (
            self.path[np.minimum(rows, last), ARC] + np.maximum(rows - last, 0) * STEP_S * self.speeds[last]
        )


def _limited(arcs_m: np.ndarray, speed_mps: float, limit_mps2: float) -> np.ndarray:
    """The same drive, within the limit while the teacher watches, and never braking harder than the last one."""
    time_s, watched_s = (np.arange(len(arcs_m) - 1) + 0.5) * STEP_S, _WATCHED_STEPS * STEP_S
    fastest = np.maximum(speed_mps + limit_mps2 * np.minimum(time_s, watched_s), 0)
    fastest += _CATCH_UP_MPS2 * np.maximum(time_s - watched_s, 0)
    slowest = speed_mps + _LIMITS_MPS2[-1] * time_s
    return np.cumsum([arcs_m[0], *np.clip(np.diff(arcs_m), slowest * STEP_S, fastest * STEP_S)])


@kernel
def _steps_in_danger(poses: np.ndarray, vehicle: Vehicle, objects: Objects, now: int) -> int:
    """How often a moving ego is about to run into something. What is behind it or touches it now does not count."""
    start, ignored, count = ego_box(poses[0], vehicle), {np.int32(-1)}, 0
    for row in range(objects.offsets[now], objects.offsets[now + 1]):
        other = object_box(objects, row)
        if is_behind(start, vehicle.rear_axle_to_center_m, other.x, other.y) or boxes_touch(start, other):
            ignored.add(objects.track[row])
    for step in range(1, min(_WATCHED_STEPS + 1, len(poses), len(objects.offsets) - 1 - now)):
        ego = ego_box(poses[step], vehicle)
        speed = math.hypot(poses[step, X] - poses[step - 1, X], poses[step, Y] - poses[step - 1, Y]) / STEP_S
        for row in range(objects.offsets[now + step], objects.offsets[now + step + 1]):
            count += (
                speed > STOPPED_MPS
                and _closes_on(ego, speed, object_box(objects, row), object_speed(objects, row))
                and objects.track[row] not in ignored
            )
    return count


@leaf
def _closes_on(ego: Box, speed_mps: float, other: Box, other_mps: float) -> bool:
    if (other.x - ego.x) * ego.cos + (other.y - ego.y) * ego.sin < 0:
        return False  # braking would not help
    touches = False
    for time_s in _LOOK_AHEAD_S:
        touches |= boxes_touch(slid(ego, _MARGIN_M + speed_mps * time_s), slid(other, other_mps * time_s))
    return touches
