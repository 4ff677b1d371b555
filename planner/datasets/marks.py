"""A log is known by its marks: a few hashes of its frames, which no name or file format changes.

The first stands for the whole log, so copies have the same. Logs that share any other are windows of one drive.
They are kept as base64 text, in indexes, caches and checkpoints, so how they are made must never change.
"""

from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from planner.scene.ragged import Ragged, offsets_of, owners
from planner.scene.scene import Lights, Objects
from planner.support.hashing import short_hash

Marks = Mapping[str, str]  # by log name

_FRAMES_A_WINDOW, _POSES_A_WINDOW = 160, 30  # 8 s of nuPlan's frames, and 3 s of tracks at 10 Hz
_POSES_A_RUN = 10  # two drives may pass one point, but not so many in a row
_LEAST_MOVE_MM = 100
_WHOLE_CHARACTERS = 10  # of the text, which hold nothing but the first mark


class Positions(NamedTuple):
    """Where the cars that tell a drive were seen, as logged: its recording car, or else all vehicles."""

    time: np.ndarray  # [rows], in any unit and order
    xy: np.ndarray  # [rows, 2]


def frame_marks(token: np.ndarray, time_us: np.ndarray) -> np.ndarray:
    """For a log whose frames have ids of their own."""
    hashes = _hashed(token, time_us)
    return np.append(hashes.sum(), _least_of_windows(hashes, _FRAMES_A_WINDOW))


def track_marks(positions: Positions, objects: Objects, lights: Lights | None) -> np.ndarray:
    """For a log of tracks. Its clock may start anywhere, and its tracks may be in any order under any ids."""
    times, frame = np.unique(positions.time, return_inverse=True)
    x, y = _thousandths(positions.xy).T
    poses = np.zeros(len(times), np.uint64)
    np.add.at(poses, frame, _hashed(x, y))
    so_far, n = poses.cumsum(), _POSES_A_RUN
    sums = np.column_stack([np.bincount(frame, column, len(times)) for column in (x, y)])
    moves = np.abs(sums[n:] - sums[:-n]).sum(axis=1) > _LEAST_MOVE_MM  # standing still tells no drive
    runs = (so_far[n:] - so_far[:-n])[moves]
    boxes = np.column_stack([objects.position, objects.heading, objects.size])
    whole = _hashed(owners(objects.offsets), objects.kind, *_thousandths(boxes).T)
    if lights:
        whole = np.append(whole, _hashed(owners(lights.offsets), lights.lane_id, lights.status))
    return np.append(np.append(whole, poses).sum(), _least_of_windows(runs, _POSES_A_WINDOW))


def marks_text(marks: np.ndarray) -> str:
    return b64encode(marks.astype("<u8").tobytes()).decode()


def overlapping(marks: Marks, others: Iterable[str]) -> set[str]:
    """The logs that share a mark with any of `others`, which are marks too."""
    theirs = np.frombuffer(b"".join(map(b64decode, others)), "<u8")
    if not (len(theirs) and marks):
        return set()
    own = list(map(b64decode, marks.values()))
    is_shared = np.isin(np.frombuffer(b"".join(own), "<u8"), theirs)
    logs = np.arange(len(own)).repeat([len(one) // 8 for one in own])[is_shared]
    return set(np.array(list(marks), object)[logs])


def drive_names(marks: Ragged) -> list[str | None]:
    """For each row, a name that it shares with those that have a mark in common with it, or by way of others.

    It is made from the least of their first marks.
    """
    order = marks.values.argsort()
    owner, same = marks.owners()[order], np.flatnonzero(np.diff(marks.values[order]) == 0)
    first, second = owner[same], owner[same + 1]
    has_marks = np.diff(marks.offsets) > 0
    least = np.where(has_marks, np.append(marks.values, 0)[marks.offsets[:-1]], 0)
    while (least[first] != least[second]).any():
        for one, other in ((first, second), (second, first)):
            np.minimum.at(least, one, least[other])
    return [
        f"drive-{mark:016x}" if has else None for mark, has in zip(least.tolist(), has_marks, strict=True)
    ]


def drives_of(logs: Sequence[str], marks: Marks, groups: Mapping[str, str]) -> dict[str, str | None]:
    """A name for each log's drive, which logs share if they overlap or are in one group."""
    rows = [
        np.append(
            np.frombuffer(b64decode(marks.get(name, "")), "<i8"),
            int(short_hash(groups.get(name, name)), 16) >> 1,
        )
        for name in logs
    ]
    joined = Ragged(offsets_of(np.array([len(row) for row in rows])), np.concatenate(rows))
    return dict(zip(logs, drive_names(joined), strict=True))


def copies_among(marks: Marks) -> Collection[list[str]]:
    """Each set of names for one log. A copy's name tends to be the longer, so the shortest is first."""
    if len({text[:_WHOLE_CHARACTERS] for text in marks.values()}) == len(marks):
        return []
    same = defaultdict(list)
    for name, text in marks.items():
        same[text[:_WHOLE_CHARACTERS]].append(name)
    return [sorted(names, key=lambda name: (len(name), name)) for names in same.values() if len(names) > 1]


def _least_of_windows(hashes: np.ndarray, window: int) -> np.ndarray:
    """Winnowing, with windows that hang over the ends.

    So two logs share a mark if the end of one overlaps the start of the other at all, or they share a whole window.
    """
    if not len(hashes):
        return hashes
    padded = np.pad(hashes, window - 1, mode="edge")
    return np.unique(sliding_window_view(padded, window).min(axis=1))


def _hashed(*columns: np.ndarray) -> np.ndarray:
    """A hash for each row of some whole numbers, by SplitMix64's steps."""
    state = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        state += column.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            state ^= state >> np.uint64(shift)
            state *= np.uint64(factor)
    return state


def _thousandths(values: np.ndarray) -> np.ndarray:
    return np.rint(np.nan_to_num(values).clip(-1e12, 1e12) * 1000).astype(np.int64)
