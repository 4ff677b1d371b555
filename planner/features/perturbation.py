"""Augmentation that perturbs the ego's state, with a target that recovers to the logged trajectory."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from planner.features.augmentation import DrawnChange
from planner.features.changes import PERTURBED, UNCHANGED
from planner.support.settings import option
from planner.support.validation import Finite, Positive, Probability, check_fields


@dataclass(frozen=True, kw_only=True)
class Perturbation(DrawnChange):
    """Each offset is uniform between plus and minus its setting. The scene is re-centred on the moved ego."""

    moves_only_ego: ClassVar[bool] = True
    _draws: ClassVar[int] = 5
    probability: Probability = option(0.7, "the share of training samples that are perturbed")
    along_m: Finite = option(2.0, "the largest shift along the heading")
    across_m: Finite = option(1.0, "the largest shift sideways")
    heading_rad: Finite = option(0.15, "the largest turn")
    speed_mps: Finite = option(1.5, "the largest change of speed")
    return_s: Positive = option(3.0, "the least time in which the target rejoins the logged drive")

    def __post_init__(self) -> None:
        check_fields(self, Perturbation, "augmentation.")

    def _changes(self, draws: np.ndarray) -> np.ndarray:
        changes = np.full((len(draws), 6), float(self.return_s))
        changes[:, 0] = np.where(draws[:, 0] < self.probability, PERTURBED, UNCHANGED)
        changes[:, 1:5] = (2 * draws[:, 1:] - 1) * (
            self.along_m,
            self.across_m,
            self.heading_rad,
            self.speed_mps,
        )
        return changes
