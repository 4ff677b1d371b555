"""The built-in augmentations. Each draws a row of `changes.py` for a sample, so a kernel can vary a whole batch."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from planner.features.augmentation import Augmentation, steps_of
from planner.features.changes import MIRRORED, PERTURBED, UNCHANGED, changed
from planner.features.draws import first_draws
from planner.features.moment import Moment
from planner.scene.ragged import offsets_of
from planner.support.settings import option
from planner.support.validation import Finite, Positive, Probability, check_fields


class DrawnChange(Augmentation):
    _draws: ClassVar[int]  # uniform numbers that it takes for a sample

    def _changes(self, draws: np.ndarray) -> np.ndarray:
        """A row for each row of draws."""
        raise NotImplementedError

    def vary(self, moment: Moment, random: np.random.Generator) -> Moment:
        return changed(moment, self._changes(random.random((1, self._draws)))[0])


@dataclass(frozen=True, kw_only=True)
class Mirror(DrawnChange):
    """Reflects the whole scene and its map, so traffic keeps to the other side of the road."""

    _draws: ClassVar[int] = 1
    probability: Probability = option(0.5, "the share of training samples that are mirrored")

    def __post_init__(self) -> None:
        check_fields(self, Mirror, "augmentation.")

    def _changes(self, draws: np.ndarray) -> np.ndarray:
        return np.where(draws < self.probability, float(MIRRORED), UNCHANGED)


@dataclass(frozen=True, kw_only=True)
class Perturbation(DrawnChange):
    """Moves the ego, and gives it a target that recovers to the logged trajectory.

    Each offset is uniform between plus and minus its setting. The scene is re-centred on the moved ego.
    """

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


def drawn_changes(augmentation: Augmentation | None, seeds: np.ndarray) -> np.ndarray | None:
    """[seeds, steps, width]: what it does under each seed. None if a step has a `vary` or `encode` of its own."""
    steps: Any = steps_of(augmentation)
    if any(type(step).vary is not DrawnChange.vary or step.acts_on_arrays for step in steps):
        return None
    starts = offsets_of([step._draws for step in steps])
    draws = first_draws(seeds.astype(np.uint64), starts[-1])
    rows = [step._changes(draws[:, starts[i] : starts[i + 1]]) for i, step in enumerate(steps)]
    changes = np.zeros((len(seeds), len(steps), max((row.shape[1] for row in rows), default=1)))
    for step, row in enumerate(rows):
        changes[:, step, : row.shape[1]] = row
    return changes
