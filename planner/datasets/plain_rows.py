"""A user's rows of boxes and lights, checked for shapes, units and axes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from planner.datasets.lane import lane_id_of
from planner.scene.ragged import offsets_of, owners
from planner.scene.scene import STEP_S, Lights, LightStatus, ObjectKind
from planner.support.errors import InputError, some_of

ON_TIME_US = 5_000  # a row this near a frame stands for it, where there is none to interpolate with

_LEAST_EXTENT_M = 0.3
_FLOAT32_LATEST_S = 2.0**15  # past this its steps are over 2 ms
_CHECKED_FRAMES, _CHECKED_MPS, _LEAST_CHECKED = 5, 2.0, 20


class Rows(NamedTuple):
    time_s: np.ndarray
    track: np.ndarray  # into `track_ids`
    kind: np.ndarray
    state: np.ndarray  # [rows, 7]: x, y, heading, vx, vy, length, width
    track_ids: np.ndarray  # the recording car's comes first
    has_velocity: bool


def checked(
    time_s: ArrayLike,
    track: ArrayLike,
    kind: ArrayLike,
    position: ArrayLike,
    heading: ArrayLike,
    size: ArrayLike,
    velocity: ArrayLike | None,
    recording_car: object,
) -> Rows:
    names = np.asarray(track).astype(str)
    if names.ndim != 1 or not (count := len(names)):
        raise InputError(f"`track` must have an id for each row, and has the shape {list(names.shape)}.")
    track_ids, first, number = np.unique(names, return_index=True, return_inverse=True)
    is_recording = np.isin(np.arange(len(first)), number[np.asarray(track) == np.asarray(recording_car)])
    is_recording |= track_ids == str(recording_car)
    if recording_car is not None and not is_recording.any():
        raise InputError(
            f"the recording car, {recording_car!r}, is not among the tracks {some_of(track_ids, 5)}."
        )
    order = np.argsort(~is_recording, kind="stable")
    state = [
        _numbers("position", position, (count, 2)),
        _numbers("heading", heading, (count,)),
        np.full((count, 2), np.nan) if velocity is None else _numbers("velocity", velocity, (count, 2)),
        _numbers("size", size, (count, 2), or_one=True),
    ]
    kinds = _members(ObjectKind, "kind", _numbers("kind", kind, (count,), or_one=True))
    time = _numbers("time_s", time_s, (count,))
    if np.asarray(time_s).dtype == np.float32 and (np.abs(time) > _FLOAT32_LATEST_S).any():
        raise InputError("`time_s` is float32, which is too coarse for times this large. Read it as float64.")
    return Rows(
        time, order.argsort()[number], kinds, np.column_stack(state), track_ids[order], velocity is not None
    )


def _numbers(name: str, given: ArrayLike, shape: tuple[int, ...], or_one: bool = False) -> np.ndarray:
    try:
        values = np.asarray(given, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"`{name}` must be numbers ({error}).") from error
    if values.shape not in (shape, shape[or_one:]):
        raise InputError(f"`{name}` must have the shape {list(shape)}, not {list(values.shape)}.")
    return np.broadcast_to(values, shape)


def _members(enum: type[ObjectKind | LightStatus], name: str, values: np.ndarray) -> np.ndarray:
    if len(foreign := np.setdiff1d(values, list(enum))):
        raise InputError(f"`{name}` must be members of {enum.__name__}, and holds {some_of(foreign, 3)}.")
    return values.astype(np.int8)


def require_consistent(track: np.ndarray, frame: np.ndarray, kind: np.ndarray, state: np.ndarray) -> None:
    """Other units or axes would give plausible, wrong scores. They show in how the vehicles really move."""
    if np.ptp(state[:, :2], axis=0).max() < _LEAST_EXTENT_M and np.ptp(track):
        raise InputError("`position` has all tracks at one place. Give metres, not latitude and longitude.")
    if len(sizes := state[kind == ObjectKind.VEHICLE, 5:]) and np.mean(sizes[:, 1] > sizes[:, 0]) > 0.5:
        raise InputError("`size` has vehicles that are wider than long. Give the length first.")
    n = _CHECKED_FRAMES
    moved = (state[n:, :2] - state[:-n, :2]) / (n * STEP_S)
    speed = np.hypot(*moved.T)
    is_unbroken = (track[n:] == track[:-n]) & (frame[n:] - frame[:-n] == n)
    rows = np.flatnonzero(is_unbroken & (kind[n:] == ObjectKind.VEHICLE) & (speed > _CHECKED_MPS))
    if len(rows) < _LEAST_CHECKED:
        return
    moved, speed, then = moved[rows], speed[rows], state[rows + n // 2]
    if np.mean(np.cos(then[:, 2] - np.arctan2(moved[:, 1], moved[:, 0])) < 0.7) > 0.25:
        raise InputError(
            "`heading` does not point the way that the vehicles move. Give radians, anticlockwise from the x axis."
        )
    if np.mean(np.hypot(*(then[:, 3:5] - moved).T) > 0.5 * speed) > 0.5:
        raise InputError(
            "`velocity` does not fit the positions. Give metres a second along the world's axes, or leave it out."
        )


def held_lights(time_us: np.ndarray, time_s: ArrayLike, lane_id: ArrayLike, status: ArrayLike) -> Lights:
    """At each frame, the last status of every lane that has had one."""
    shape = (np.size(time_s),)
    changed_us = _numbers("the lights' times", time_s, shape) * 1e6 - ON_TIME_US
    if not np.isfinite(changed_us).all() or (len(changed_us) and changed_us.min() > time_us[-1]):
        raise InputError(
            "the lights' times must be seconds on the clock of `time_s`, and start before it ends."
        )
    _numbers("the lights' lanes", lane_id, shape)
    lanes = np.array([lane_id_of(one) for one in np.asarray(lane_id, object)], np.int64)
    statuses = _members(LightStatus, "the lights' statuses", _numbers("the lights' statuses", status, shape))
    order = np.lexsort((changed_us, lanes))
    lanes, first = lanes[order], time_us.searchsorted(changed_us[order])
    stop = np.where(np.diff(lanes, append=lanes[-1:] + 1) == 0, np.roll(first, -1), len(time_us))
    row = owners(offsets := offsets_of(stop - first))
    return Lights.from_rows(
        len(time_us), first[row] + np.arange(len(row)) - offsets[row], lanes[row], statuses[order][row]
    )
