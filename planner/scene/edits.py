"""Changing a scene by hand, to make a hard case of it. `now` is the frame at which the simulation starts."""

import hashlib
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from planner.scene.frames import moved_ahead, to_local, to_world
from planner.scene.ragged import owners
from planner.scene.scene import FIRST_STATIC_KIND, HEADING, VX, VY, ObjectKind, Objects, Scene
from planner.support.validation import NonNegative, Positive, check, require

_SIZES_M = {  # length, width and height
    ObjectKind.VEHICLE: (4.6, 1.9, 1.6),
    ObjectKind.PEDESTRIAN: (0.7, 0.7, 1.8),
    ObjectKind.BICYCLE: (1.8, 0.7, 1.7),
    ObjectKind.TRAFFIC_CONE: (0.4, 0.4, 0.7),
    ObjectKind.BARRIER: (0.5, 2.0, 1.0),
    ObjectKind.CZONE_SIGN: (0.5, 1.0, 1.5),
    ObjectKind.GENERIC_OBJECT: (1.0, 1.0, 1.0),
}


def pose_along(states: np.ndarray, now: int, distance_m: float, left_m: float, turn_rad: float) -> np.ndarray:
    """Past either end of the drive, its path runs straight on."""
    arcs_m = np.cumsum([0, *np.hypot(*np.diff(states[:, :2], axis=0).T)])
    wanted_m = arcs_m[now] + distance_m
    columns = *states[:, :2].T, np.unwrap(states[:, HEADING])
    on_path = np.array([np.interp(wanted_m, arcs_m, column) for column in columns])
    return to_world(np.array([wanted_m - np.clip(wanted_m, 0, arcs_m[-1]), left_m, turn_rad]), on_path)


def with_object(
    scene: Scene,
    now: int,
    name: str,
    kind: ObjectKind,
    pose: ArrayLike,
    speed_mps: float,
    start_s: float,
    size: tuple[float, float] | None,
) -> Scene:
    require(isinstance(kind, int) and kind in _SIZES_M, "kind", kind, "must be a planner.ObjectKind")
    check(NonNegative, "speed_mps", speed_mps)
    check(NonNegative, "start_s", start_s)
    check(tuple[Positive, Positive] | None, "size", size)
    require(
        not speed_mps or kind < FIRST_STATIC_KIND, "speed_mps", speed_mps, "this kind of object cannot move"
    )
    pose, frames, old = _checked(pose), len(scene), scene.objects
    time_s = (scene.time_us - scene.time_us[now]) / 1e6 - start_s
    speeds = np.where((time_s >= 0) | (start_s == 0), speed_mps, 0.0)[:, None]
    forward = moved_ahead(pose, 1.0)[:2] - pose[:2]
    rest = np.tile(size or _SIZES_M[kind][:2], (frames, 1))
    state = np.column_stack(
        [pose[:2] + time_s[:, None] * speeds * forward, np.full(frames, pose[2]), speeds * forward, rest]
    )
    objects = Objects.from_rows(
        frames,
        np.append(owners(old.offsets), np.arange(frames)),
        np.append(old.track, np.full(frames, len(scene.track_ids))),
        np.append(old.kind, np.full(frames, kind)),
        np.vstack([np.column_stack([old.position, old.heading, old.velocity, old.size]), state]),
        np.append(old.height, np.full(frames, _SIZES_M[kind][2])),
    )
    return replace(scene, objects=objects, track_ids=np.append(scene.track_ids, name)).with_own_tracks()


def with_ego(scene: Scene, now: int, pose: ArrayLike | None, speed_mps: float | None) -> Scene:
    """With a new speed, the past is a straight and even drive at that speed."""
    check(NonNegative | None, "speed_mps", speed_mps)
    ego = scene.ego.copy()
    past, pose = ego[: now + 1], scene.ego[now, :3] if pose is None else _checked(pose)
    local = to_local(past[:, :3], scene.ego[now, :3])
    if speed_mps is not None:
        local[:, 0], local[:, 1:] = speed_mps * (scene.time_us[: now + 1] - scene.time_us[now]) / 1e6, 0
        past[:, VX], past[:, VY:] = speed_mps, 0
    past[:, :3] = to_world(local, pose)
    return replace(scene, ego=ego)


def digest(scene: Scene) -> str:
    """Of all that an edit can change."""
    return hashlib.sha256(b"".join(column.tobytes() for column in (scene.ego, *scene.objects))).hexdigest()


def _checked(pose: ArrayLike) -> np.ndarray:
    values = np.asarray(pose)
    is_pose = values.shape == (3,) and values.dtype.kind in "iuf" and np.isfinite(values).all()
    require(bool(is_pose), "pose", pose, "must be a finite x, y and heading")
    return values.astype(np.float64)
