"""Lists of unequal length, as one flat array and offsets into it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Ragged(NamedTuple):
    """Row i is `values[offsets[i]:offsets[i + 1]]`."""

    offsets: np.ndarray  # int64 [rows + 1]
    values: np.ndarray  # [total, ...]; int64 unless its owner says otherwise

    def row(self, index: int) -> np.ndarray:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    def take(self, rows: np.ndarray) -> "Ragged":
        offsets, members = take_rows(self.offsets, rows)
        return Ragged(offsets, self.values[members])

    def owners(self) -> np.ndarray:
        """The row of each value."""
        return owners(self.offsets)

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[int] | np.ndarray]) -> "Ragged":
        values = np.concatenate([np.empty(0, np.int64), *(np.asarray(row, np.int64) for row in rows)])
        return cls(offsets_of([len(row) for row in rows]), values)

    @classmethod
    def from_pairs(cls, rows: np.ndarray, values: np.ndarray, count: int) -> "Ragged":
        """Groups `values` by `rows`, keeping their order."""
        order = np.argsort(rows, kind="stable")
        return cls(offsets_of(np.bincount(rows, minlength=count)), values[order].astype(np.int64))


def offsets_of(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def owners(offsets: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def take_rows(offsets: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """New offsets for the chosen rows, and where each of their members stood before."""
    lengths = offsets[rows + 1] - offsets[rows]
    taken = offsets_of(lengths)
    return taken, np.arange(taken[-1]) + np.repeat(offsets[rows] - taken[:-1], lengths)


def find_sorted(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The first position in the sorted `keys` of each wanted key, or -1."""
    if len(keys) == 0:
        return np.full(len(wanted), -1, np.int64)
    found = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
    return np.where(keys[found] == wanted, found, -1)


def index_of(ids: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The same for ids in any order."""
    order = np.argsort(ids, kind="stable")
    return np.append(order, -1)[find_sorted(ids[order], wanted)]
