"""What the built-in augmentations do to a scene, as rows of numbers that a kernel applies.

A row is a kind of change, and then its values. One sample and a whole batch are varied by the same kernels.
"""

import math
from dataclasses import replace

import numpy as np

from planner.features.moment import Moment
from planner.features.recovery import Offset, displace, recovery_poses
from planner.scene.scene import AX, AY, HEADING, VX, VY, Objects, X, Y
from planner.support.kernels import kernel, leaf

# PERTURBED has the fields of an Offset, and the time to return in. REACHED has the ego's motion, and then poses.
UNCHANGED, MIRRORED, PERTURBED, REACHED = range(4)


def changed(moment: Moment, change: np.ndarray) -> Moment:
    """The ego is moved in place, but a mirrored scene is a copy."""
    scene = moment.scene
    if change[0] == MIRRORED:
        mirror_objects(objects := Objects(*map(np.array, scene.objects)))
        routes = scene.routes._replace(goal=scene.routes.goal * (1, -1, -1))
        scene = replace(scene, ego=scene.ego.copy(), objects=objects, routes=routes)
        moment = replace(moment, scene=scene, lane_map=moment.lane_map.mirrored)
    if change[0] != UNCHANGED:
        change_ego(
            change, scene.ego, scene.time_us, moment.present, moment.future, float(moment.future_step_s)
        )
    return moment


def reached_changes(motion: np.ndarray, poses: np.ndarray) -> np.ndarray:
    """From [states, 3], as `ego_motion`, and the world poses [states, 1 + future, 3] of the ego and its target."""
    return np.column_stack([np.full(len(motion), float(REACHED)), motion, poses.reshape(len(poses), -1)])


@kernel
def change_ego(
    change: np.ndarray, ego: np.ndarray, time_us: np.ndarray, present: int, future: np.ndarray, step_s: float
) -> None:
    """In place. `step_s` is the time between two frames of the future."""
    future = future[future >= 0]
    if change[0] == MIRRORED:
        for frame in range(len(ego)):
            for column in (Y, HEADING, VY, AY):
                ego[frame, column] = -ego[frame, column]
    elif change[0] == PERTURBED:
        speed_mps, path = ego[present, VX], np.empty((1 + len(future), VX + 1))
        for row in range(len(path)):
            for column in range(VX + 1):
                path[row, column] = ego[future[row - 1] if row else present, column]
        offset = Offset(change[1], change[2], change[3], max(change[4], -max(speed_mps, 0.0)))
        poses = recovery_poses(path, step_s, offset, change[5])
        displace(ego, time_us, present, future, step_s, poses, speed_mps + offset.speed_mps)
    elif change[0] == REACHED:
        poses = change[4:].reshape(-1, 3)
        displace(ego, time_us, present, future[: len(poses) - 1], step_s, poses, change[1])
        _steady_past(ego[: present + 1], time_us[: present + 1], change[1], change[2], change[3])


@leaf
def _steady_past(
    ego: np.ndarray, time_us: np.ndarray, speed_mps: float, acceleration: float, yaw_rate: float
) -> None:
    """How a state was reached is not stored, so its past is that of a constant acceleration and yaw rate."""
    heading, later_s, x, y = ego[-1, HEADING], 0.0, 0.0, 0.0
    later_vx, later_vy = ego[-1, VX] * math.cos(heading), ego[-1, VX] * math.sin(heading)
    ego[-1, AX] = acceleration
    for frame in range(len(ego) - 2, -1, -1):
        state, time_s = ego[frame], (time_us[frame] - time_us[-1]) / 1e6
        state[VX], state[AX] = max(speed_mps + acceleration * time_s, 0.0), acceleration
        state[HEADING] = heading + yaw_rate * time_s
        vx, vy = state[VX] * math.cos(state[HEADING]), state[VX] * math.sin(state[HEADING])
        x += (vx + later_vx) / 2 * (time_s - later_s)
        y += (vy + later_vy) / 2 * (time_s - later_s)
        state[X], state[Y] = ego[-1, X] + x, ego[-1, Y] + y
        later_vx, later_vy, later_s = vx, vy, time_s


@leaf
def mirror_objects(objects: Objects) -> None:
    for row in range(len(objects.track)):
        objects.position[row, 1], objects.heading[row] = -objects.position[row, 1], -objects.heading[row]
        objects.velocity[row, 1] = -objects.velocity[row, 1]
