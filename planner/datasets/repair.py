"""Mending the rows of a log, and counting what was mended."""

from collections import Counter

import numpy as np

from planner.support.kernels import kernel

_LARGEST = 1e8  # no place on Earth has such a coordinate, and squares of it stay far from overflow
_KEPT, _MENDED, _NOWHERE, _UNSOUND, _REPEATED = range(5)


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
