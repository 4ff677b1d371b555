"""What a planner drew and measured while it drove. No score reads it."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from planner.scene.ragged import Ragged


class Mark(IntEnum):
    LINE = 0
    POINTS = 1
    TEXT = 2
    VALUE = 3


class Drawings(NamedTuple):
    """A row a mark, in the order of the samples."""

    sample: np.ndarray  # int32
    layer: np.ndarray  # int8, into `layers`
    kind: np.ndarray  # int8, a Mark
    value: np.ndarray  # float64: a VALUE's number, and for the others how much they stand out, from 0 to 1
    points: Ragged  # float64 [points, 2], in the world frame
    text: np.ndarray  # uint8: the TEXT marks' words in UTF-8, a line each
    layers: np.ndarray  # str

    @classmethod
    def none(cls) -> "Drawings":
        no_points = Ragged(np.zeros(1, np.int64), np.empty((0, 2)))
        sample, layer, kind, value, text, layers = (
            np.empty(0, dtype) for dtype in (np.int32, np.int8, np.int8, np.float64, np.uint8, np.str_)
        )
        return cls(sample, layer, kind, value, no_points, text, layers)

    def texts(self) -> dict[int, str]:
        """By row."""
        rows = np.flatnonzero(self.kind == Mark.TEXT).tolist()
        return dict(zip(rows, self.text.tobytes().decode().split("\n"), strict=False))

    def values(self) -> dict[str, dict[int, float]]:
        """The planner's values, by name and sample."""
        found: dict[str, dict[int, float]] = {}
        for row in np.flatnonzero(self.kind == Mark.VALUE).tolist():
            found.setdefault(str(self.layers[self.layer[row]]), {})[int(self.sample[row])] = float(
                self.value[row]
            )
        return found
