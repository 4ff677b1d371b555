"""A batch on its way from the loader to the device: one buffer, with narrow integers, that is widened there.

Indices travel as the int16 steps from each to the next, and one cumulative sum restores them all. The few steps that
are too long, as from one array to another, are listed apart, so no value can overflow.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from planner.features.columns import BatchArrays
from planner.models.batch import SceneGraph
from planner.support.kernels import kernel, leaf

_FLOATS, _FLAGS, _BYTES, _STEPS = range(4)  # the buffer's parts, before the long steps
_PART_OF = {np.float32: _FLOATS, np.bool_: _FLAGS, np.uint8: _BYTES, np.int32: _STEPS, np.int64: _STEPS}
_STORED_AS = (np.float32, np.bool_, np.uint8, np.int16, np.int64, np.int64)
_ALIGNMENT = 16  # in elements; compiled GPU kernels copy a tensor that is not aligned
_LONGEST_STEP = np.iinfo(np.int16).max


class Place(NamedTuple):
    part: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    start: int


@dataclass(frozen=True)
class PackedGraph:
    buffer: Tensor  # uint8
    sizes: list[int]  # of its parts, in bytes
    places: dict[str, Place]
    names: np.ndarray

    def pin_memory(self) -> "PackedGraph":
        return replace(self, buffer=self.buffer.pin_memory())

    def to(self, device: torch.device | str, non_blocking: bool = False) -> SceneGraph:
        """Every integer is an int64 again. Nothing here waits for the device."""
        parts = self.buffer.to(device, non_blocking=non_blocking).split_with_sizes(self.sizes)
        floats, flags, small, steps, long_places, long_steps = parts
        indices = steps.view(torch.int16).long()
        indices.index_copy_(0, long_places.view(torch.int64), long_steps.view(torch.int64)).cumsum_(0)
        wide = floats.view(torch.float32), flags.bool(), small.long(), indices
        # With `data`, autograd does not take a model's edit of one array for an edit of all.
        tensors = {
            key: wide[part].as_strided(shape, strides, start).data
            for key, (part, shape, strides, start) in self.places.items()
        }
        return SceneGraph(**tensors, names=self.names)


def pack(arrays: BatchArrays, names: np.ndarray) -> PackedGraph:
    places, counts, rows, longs, last = {}, [0] * 4, [], [], 0
    for key, value in arrays.items():
        own = value if isinstance(value, tuple) else (value,)
        shape = (len(value), *own[0].shape) if isinstance(value, tuple) else value.shape
        part = _PART_OF[own[0].dtype.type]
        strides = tuple(
            math.prod(max(length, 1) for length in shape[axis + 1 :]) for axis in range(len(shape))
        )
        places[key] = Place(part, shape, strides, counts[part])
        for row in map(np.ravel, own):
            rows.append((part, counts[part], row))
            if part == _STEPS and len(row):
                longs.append(_long_steps(row, last, counts[part]))
                last = int(row[-1])
            counts[part] += len(row)
        counts[part] += -counts[part] % _ALIGNMENT
    long_steps = np.concatenate(longs, axis=1)
    counts += [long_steps.shape[1]] * 2
    sizes = [count * np.dtype(kind).itemsize for count, kind in zip(counts, _STORED_AS, strict=True)]
    buffer = np.empty(sum(sizes), np.uint8)
    parts: list[np.ndarray] = [
        part.view(kind)
        for part, kind in zip(np.split(buffer, np.cumsum(sizes[:-1])), _STORED_AS, strict=True)
    ]
    for part, start, row in rows:
        end = start + len(row)
        if part == _STEPS:
            _write_steps(row, parts[part][start:end])
        else:
            parts[part][start:end] = row
        parts[part][end : end + -end % _ALIGNMENT] = 0
    parts[-2][:], parts[-1][:] = long_steps
    return PackedGraph(torch.from_numpy(buffer), sizes, places, names)


@kernel
def _long_steps(values: np.ndarray, before: int, start: int) -> np.ndarray:
    """[2, steps]: the places, counted from `start`, and lengths of the first step and those that int16 cannot hold."""
    count, earlier, later = 1, values[:-1], values[1:]
    for place in range(len(later)):
        count += _is_long(later[place] - earlier[place])
    found = np.empty((2, count), np.int64)
    found[0, 0], found[1, 0], filled, place = start, values[0] - before, 1, 0
    while filled < count:
        step = later[place] - earlier[place]
        if _is_long(step):
            found[0, filled], found[1, filled] = start + place + 1, step
            filled += 1
        place += 1
    return found


@leaf
def _is_long(step: int) -> bool:
    return (step > _LONGEST_STEP) | (step < -_LONGEST_STEP)


@leaf
def _write_steps(values: np.ndarray, steps: np.ndarray) -> None:
    earlier, later, after_first = values[:-1], values[1:], steps[1:]
    for place in range(len(later)):
        after_first[place] = later[place] - earlier[place]
