"""A batch's arrays while a kernel fills them, sample after sample."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import literal_unroll

from planner.support.kernels import kernel, leaf

BatchArrays = dict[str, np.ndarray | tuple[np.ndarray, ...]]
"""As `FeatureSet.batch` gives them, but integers may be narrow, and [2, edges] is a pair of rows."""

_SPARE = 1.25


class Columns(NamedTuple):
    buffers: list[np.ndarray]  # uint8, one for each column
    offsets: np.ndarray  # int64 [columns, samples + 1], in bytes


@kernel
def empty_columns(count: int, samples: int) -> Columns:
    return Columns([np.empty(0, np.uint8) for _ in range(count)], np.zeros((count, samples + 1), np.int64))


@kernel
def _room(columns: Columns, column: int, sample: int, size: int) -> np.ndarray:
    """A column's next bytes. It grows to what the whole batch needs, if the other samples are like those so far."""
    start, buffer = columns.offsets[column, sample], columns.buffers[column]
    end = columns.offsets[column, sample + 1] = start + size
    if end > len(buffer):
        buffer = np.empty(int(end * _SPARE * (columns.offsets.shape[1] - 1) / (sample + 1)), np.uint8)
        _copy(columns.buffers[column][:start], buffer)
        columns.buffers[column] = buffer
    return buffer[start:end]


@leaf
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for place in range(len(source)):
        target[place] = source[place]


@kernel
def append_arrays(columns: Columns, sample: int, arrays: tuple) -> None:
    """To the first columns, in order."""
    column = 0
    for array in literal_unroll(arrays):
        _copy(array.reshape(array.size).view(np.uint8), _room(columns, column, sample, array.nbytes))
        column += 1  # noqa: SIM113 (an unrolled loop cannot enumerate)


@kernel
def append_indices(columns: Columns, column: int, sample: int, indices: np.ndarray, shift: int) -> None:
    """As int32. `shift` is the count of nodes in the samples before."""
    shifted = _room(columns, column, sample, 4 * len(indices)).view(np.int32)
    for place in range(len(indices)):
        shifted[place] = indices[place] + shift


def filled(columns: Columns, like: Sequence[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each column in the type and row shape of an array, and the offsets of its samples' rows."""
    found = []
    for buffer, offsets, model in zip(columns.buffers, columns.offsets, like, strict=True):
        offsets = offsets // (model.itemsize * math.prod(model.shape[1:]))
        found.append((np.ndarray((offsets[-1], *model.shape[1:]), model.dtype, buffer), offsets))
    return found
