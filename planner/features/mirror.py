"""Augmentation that swaps left and right."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from planner.features.augmentation import DrawnChange
from planner.features.changes import MIRRORED, UNCHANGED
from planner.support.settings import option
from planner.support.validation import Probability, check_fields


@dataclass(frozen=True, kw_only=True)
class Mirror(DrawnChange):
    """Reflects the whole scene and its map, so traffic keeps to the other side of the road."""

    _draws: ClassVar[int] = 1
    probability: Probability = option(0.5, "the share of training samples that are mirrored")

    def __post_init__(self) -> None:
        check_fields(self, Mirror, "augmentation.")

    def _changes(self, draws: np.ndarray) -> np.ndarray:
        return np.where(draws < self.probability, float(MIRRORED), UNCHANGED)
