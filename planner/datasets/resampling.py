"""A user's rows of boxes and lights, checked for shapes, units and axes, and made into frames at 10 Hz.

The frames that a sample can start from tell no future.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from planner.datasets.lane import lane_id_of
from planner.datasets.repair import mend_flips, sound_rows
from planner.scene.frames import wrapped
from planner.scene.ragged import offsets_of, owners
from planner.scene.scene import STEP_S, STEP_US, Lights, LightStatus, ObjectKind, Objects
from planner.support.errors import InputError, some_of

_LATEST_S = 1e11
_LONGEST_STEP_S, _LONGEST_LOG_S = 1.0, 100_000.0
_GAP_STEPS = 1.5  # of a track's usual step; rows further apart are not joined
_ON_TIME_US = 5_000  # a row this near a frame stands for it, where there is none to interpolate with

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


def _require_consistent(track: np.ndarray, frame: np.ndarray, kind: np.ndarray, state: np.ndarray) -> None:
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
    changed_us = _numbers("the lights' times", time_s, shape) * 1e6 - _ON_TIME_US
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


class Resampled(NamedTuple):
    time_us: np.ndarray
    driven: Objects  # interpolated throughout, for the egos' own drives
    is_logged: np.ndarray  # for each box of `driven`, whether its ego can have a sample there
    seen: Objects  # the same, but with nothing of a later row up to any such frame


def resampled(rows: Rows, repairs: Counter[str]) -> Resampled:
    keep, start_us, time_us = _in_order(rows, repairs)
    track, kind, logged = rows.track[keep], rows.kind[keep], rows.state[keep]
    joined, is_slow = _links(track, time_us)
    mend_flips(logged, kind, np.arange(len(keep)), joined, repairs)
    before, after, frame = _neighbours(time_us, joined, is_slow)
    repairs["tracks that fall between two frames dropped"] += len(np.setdiff1d(track, track[before]))
    track, kind, is_slow = track[before], kind[before], is_slow[before]

    since_us = frame * STEP_US - time_us[before]
    share = (since_us / np.maximum(time_us[after] - time_us[before], 1)).clip(0)
    change = logged[after] - logged[before]
    change[:, 2] = wrapped(change[:, 2])
    state = logged[before] + share[:, None] * change
    state[:, 5:] = state[:, 5:].clip(0)
    if not rows.has_velocity:
        state[:, 3:5] = _velocities(track, frame, state[:, :2])
    _require_consistent(track, frame, kind, state)

    next_row = _nearest_frame(time_us[after])
    looks_ahead = is_slow & (frame < next_row)
    is_between = looks_ahead & (frame > _nearest_frame(time_us[before]))
    is_anchor = _anchors(frame, is_slow, is_between)
    anchors = np.append(np.flatnonzero(is_anchor), len(is_anchor))
    carried = np.flatnonzero(looks_ahead & (anchors[anchors.searchsorted(frame)] < next_row))

    order = np.lexsort((kind, frame))  # that of Objects
    driven = seen = Objects.from_rows(len(is_anchor), frame, track, kind, state)
    if len(carried):
        row, is_known = before[carried], np.ones(len(frame), bool)
        velocity = logged[:, 3:5] if rows.has_velocity else _last_steps(logged[:, :2], time_us, joined)
        state[carried] = logged[row]
        state[carried, :2] += np.nan_to_num(velocity[row]) * since_us[carried, None] / 1e6
        state[carried, 3:5] = velocity[row]
        is_known[carried] = ~is_between[carried] | np.isfinite(velocity[row]).all(axis=1)
        seen = Objects.from_rows(len(is_anchor), frame, track, kind, state).where(is_known[order])
        repairs["boxes carried on from their last row, or left out before their second"] += int(
            is_between[carried].sum()
        )
    is_logged = is_anchor[frame] & ~looks_ahead
    return Resampled(start_us + STEP_US * np.arange(len(is_anchor)), driven, is_logged[order], seen)


def _in_order(rows: Rows, repairs: Counter[str]) -> tuple[np.ndarray, int, np.ndarray]:
    """The sound rows by track and time, the time of the log's start, and theirs since then."""
    timed = np.abs(rows.time_s) < _LATEST_S
    if not timed.any():
        raise InputError(f"`time_s` must be seconds, and starts at {rows.time_s[0]:g}.")
    repairs["rows without a track or a frame dropped"] += int((~timed).sum())
    time_us = np.round(np.where(timed, rows.time_s, 0) * 1e6).astype(np.int64)
    start_us = time_us[timed].min()
    keep = sound_rows(np.where(timed, time_us - start_us, -1), rows.track, rows.state, repairs)
    if not len(keep):
        raise InputError("no row has a finite position, heading and size.")
    keep = keep[np.argsort(rows.track[keep], kind="stable")]
    return keep, start_us, time_us[keep] - start_us


def _links(track: np.ndarray, time_us: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether each row but the last is joined to the next, and whether each is joined to one at under 10 Hz."""
    same, steps_us = np.diff(track) == 0, np.diff(time_us)
    usual_us = np.median(steps_us[same]) if same.any() else STEP_US
    if usual_us > _LONGEST_STEP_S * 1.1e6 or time_us.max() > _LONGEST_LOG_S * 1e6:
        raise InputError(
            f"`time_s` must be seconds, in steps of at most {_LONGEST_STEP_S:g} and over at most "
            f"{_LONGEST_LOG_S:,.0f}. Its steps are {usual_us / 1e6:g}, over {time_us.max() / 1e6:,.0f}."
        )
    # Each track has its own rate, as a car's pose is often logged more often than what it sees.
    own_us = np.zeros(len(steps_us))
    own_us[same] = _median_of_each(track[1:][same], steps_us[same]).clip(STEP_US, _LONGEST_STEP_S * 1e6)
    joined = same & (steps_us <= _GAP_STEPS * own_us)
    slow = joined & (own_us > STEP_US + _ON_TIME_US)
    return joined, np.append(slow, False) | np.append(False, slow)


def _neighbours(time_us: np.ndarray, joined: np.ndarray, is_slow: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each frame of each track, the two rows that it is made from, and its number."""
    has_earlier, has_later = np.append(False, joined), np.append(joined, False)
    # A row stands for the frames from its time up to the next row's. At under 10 Hz, it starts after the frame
    # nearest to it, which so is made from this row and the one before.
    takes_over = np.where(is_slow, _nearest_frame(time_us) + 1, -(-time_us // STEP_US))
    first = np.where(has_earlier, takes_over, -((_ON_TIME_US - time_us) // STEP_US))
    stop = np.where(has_later, np.roll(takes_over, -1), (time_us + _ON_TIME_US) // STEP_US + 1)
    before = owners(offsets := offsets_of(np.maximum(stop - first, 0)))
    if not len(before):
        raise InputError("no track lasts from one frame to the next, 0.1 s later.")
    return before, before + has_later[before], first[before] + np.arange(len(before)) - offsets[before]


def _nearest_frame(time_us: np.ndarray) -> np.ndarray:
    return (time_us + STEP_US // 2) // STEP_US


def _anchors(frame: np.ndarray, is_slow: np.ndarray, is_between: np.ndarray) -> np.ndarray:
    """For each frame, whether a slow track has a row there, or most of its boxes are not between rows."""
    boxes = np.bincount(frame)
    has_row = np.bincount(frame, is_slow & ~is_between) > 0
    return has_row | (2 * np.bincount(frame, is_between) < boxes)


def _median_of_each(group: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each value, the lower median of its group. The groups ascend."""
    _, first, counts = np.unique(group, return_index=True, return_counts=True)
    return values[np.lexsort((values, group))][first + (counts - 1) // 2].repeat(counts)


def _last_steps(xy: np.ndarray, time_us: np.ndarray, joined: np.ndarray) -> np.ndarray:
    """Each row's velocity since the row before, or NaN."""
    steps_s = np.where(joined, np.diff(time_us) / 1e6, np.nan)
    return np.vstack([np.full((1, 2), np.nan), np.diff(xy, axis=0) / steps_s[:, None]])


def _velocities(track: np.ndarray, frame: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """From the step before each frame, so that none tells the future. A track's first takes its second's."""
    follows = (np.diff(track) == 0) & (np.diff(frame) == 1)
    steps = _last_steps(xy, frame * STEP_US, follows)
    return np.where(np.append(False, follows)[:, None], steps, np.roll(steps, -1, axis=0))
