"""Mending the rows of a log, and counting what was mended."""

from collections import Counter

import numpy as np


def sound_rows(frame: np.ndarray, track: np.ndarray, state: np.ndarray, repairs: Counter[str]) -> np.ndarray:
    """The rows to keep of boxes as `Objects.from_rows` takes them. A frame or track of -1 is none."""
    known = (frame >= 0) & (track >= 0)
    finite = np.isfinite(state[:, [0, 1, 2, 5, 6]]).all(axis=1)
    rows = np.flatnonzero(known & finite)
    _, first = np.unique(frame[rows].astype(np.int64) << 32 | track[rows], return_index=True)
    repairs["boxes without a finite pose or size dropped"] += int((known & ~finite).sum())
    repairs["repeated boxes dropped"] += len(rows) - len(first)
    return rows[np.sort(first)]
