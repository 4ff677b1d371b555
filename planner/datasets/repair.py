"""Mending the rows of a log, and counting what was mended."""

from collections import Counter

import numpy as np

from planner.scene.frames import wrapped
from planner.scene.scene import ObjectKind
from planner.support.kernels import kernel

_LARGEST = 1e8  # no place on Earth has such a coordinate, and squares of it stay far from overflow
_KEPT, _MENDED, _NOWHERE, _UNSOUND, _REPEATED = range(5)
_FLIP_RAD = np.radians(135)  # more than anything on wheels turns between two rows
_DRIVEN_M = 10.0  # enough to tell which of two ways a car faces
_REVERSED_M = 40.0  # further than cars reverse


def plausible(values: np.ndarray) -> np.ndarray:
    """False for NaN, infinities and the huge numbers that damaged bytes decode to."""
    return np.abs(values) < _LARGEST


def known_rates(rates: np.ndarray, repairs: Counter[str]) -> np.ndarray:
    known = plausible(rates)
    repairs["missing ego velocities or accelerations set to 0"] += int((~known).sum())
    return np.where(known, rates, 0.0)


def sound_rows(frame: np.ndarray, track: np.ndarray, state: np.ndarray, repairs: Counter[str]) -> np.ndarray:
    """The rows to keep, by frame, of boxes as `Objects.from_rows` takes them. A frame or track of -1 is none.

    An implausible velocity is made NaN, in place.
    """
    order = np.argsort(frame, kind="stable")
    verdicts = _classify_rows(order, frame, track.astype(np.int64, copy=False), state)
    repairs["boxes without a finite pose or size dropped"] += int(np.count_nonzero(verdicts == _UNSOUND))
    repairs["repeated boxes dropped"] += int(np.count_nonzero(verdicts == _REPEATED))
    repairs["impossible box velocities set to unknown"] += int(np.count_nonzero(verdicts == _MENDED))
    return order[verdicts <= _MENDED]


def mend_flips(
    state: np.ndarray, kind: np.ndarray, rows: np.ndarray, joined: np.ndarray, repairs: Counter[str]
) -> None:
    """Turns back, in place, the boxes whose front a tracker took for their rear. Pedestrians do turn that fast.

    `rows` are in order of track and time, and `joined` says of each but the last whether the next continues it.
    """
    if len(rows) < 2:
        return
    joined, (x, y, heading) = joined & (kind[rows[1:]] != ObjectKind.PEDESTRIAN), state[rows, :3].T
    run = np.append(0, np.cumsum(~joined))
    flips = np.append(0, np.cumsum(joined & (np.abs(wrapped(np.diff(heading))) > _FLIP_RAD)))
    turned = (flips - flips[np.flatnonzero(np.append(True, ~joined))][run]) % 2 == 1  # from its run's first
    facing = (heading + np.pi * turned)[1:]
    ahead_m = np.bincount(run[1:], joined * (np.diff(x) * np.cos(facing) + np.diff(y) * np.sin(facing)))
    drives, turned_share = np.abs(ahead_m) > _DRIVEN_M, np.bincount(run, turned) / np.bincount(run)
    starts_flipped = np.where(drives, ahead_m < -_REVERSED_M * (turned_share == 0), turned_share > 0.5)
    if (backwards := starts_flipped & (turned_share == 0)).sum() >= drives.sum() / 2:
        starts_flipped &= ~backwards  # no blemish, but another convention
    wrong = rows[turned != starts_flipped[run]]
    state[wrong, 2] = wrapped(state[wrong, 2] + np.pi)
    repairs["boxes with a flipped heading turned back"] += len(wrong)


def mend_flips_in_frames(
    state: np.ndarray,
    kind: np.ndarray,
    rows: np.ndarray,
    frame: np.ndarray,
    track: np.ndarray,
    repairs: Counter[str],
) -> None:
    """The same for `rows` in order of frame, each of which continues its track's row of the frame before."""
    rows = rows[np.argsort(track[rows], kind="stable")]
    mend_flips(state, kind, rows, (np.diff(track[rows]) == 0) & (np.diff(frame[rows]) == 1), repairs)


@kernel
def _classify_rows(order: np.ndarray, frame: np.ndarray, track: np.ndarray, state: np.ndarray) -> np.ndarray:
    verdicts = np.full(len(order), _KEPT, np.int8)
    last_seen = np.full(track.max() + 1 if len(track) else 0, -1)
    for place, row in enumerate(order):
        x, y, heading, vx, vy, length, width = state[row]
        if frame[row] < 0 or track[row] < 0:
            verdicts[place] = _NOWHERE
        elif not (abs(x) + abs(y) + abs(heading) + length + width < _LARGEST and min(length, width) >= 0):
            verdicts[place] = _UNSOUND
        elif last_seen[track[row]] == frame[row]:
            verdicts[place] = _REPEATED
        else:
            last_seen[track[row]] = frame[row]
            if abs(vx) >= _LARGEST or abs(vy) >= _LARGEST:
                state[row, 3] = state[row, 4] = np.nan
                verdicts[place] = _MENDED
    return verdicts
