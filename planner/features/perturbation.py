"""Augmentation that perturbs the ego's state, with a target that recovers to the logged trajectory."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from planner.features.augmentation import Augmentation
from planner.features.moment import Moment
from planner.features.recovery import Offset, displaced, recovery_poses
from planner.scene.scene import VX
from planner.support.settings import option
from planner.support.validation import Finite, Positive, Probability, check_fields


@dataclass(frozen=True, kw_only=True)
class Perturbation(Augmentation):
    """Each offset is uniform between plus and minus its setting. The scene is re-centred on the moved ego."""

    moves_only_ego: ClassVar[bool] = True
    probability: Probability = option(0.7, "the share of training samples that are perturbed")
    along_m: Finite = option(2.0, "the largest shift along the heading")
    across_m: Finite = option(1.0, "the largest shift sideways")
    heading_rad: Finite = option(0.15, "the largest turn")
    speed_mps: Finite = option(1.5, "the largest change of speed")
    return_s: Positive = option(3.0, "the least time in which the target rejoins the logged drive")

    def __post_init__(self) -> None:
        check_fields(self, Perturbation, "augmentation.")

    def vary(self, moment: Moment, random: np.random.Generator) -> Moment:
        # Plain floats, as NumPy takes longer over so few numbers than the kernels take over the scene.
        chance, *draws = random.random(5).tolist()
        if chance >= self.probability:
            return moment
        limits = self.along_m, self.across_m, self.heading_rad, self.speed_mps
        along, across, turn, faster = (
            (2 * draw - 1) * limit for draw, limit in zip(draws, limits, strict=True)
        )
        speed = moment.scene.ego.item(moment.present, VX)
        offset = Offset(along, across, turn, max(faster, -max(speed, 0.0)))
        path = moment.scene.ego.take([moment.present, *moment.future[moment.future >= 0].tolist()], axis=0)
        poses = recovery_poses(path, moment.future_step_s, offset, float(self.return_s))
        return displaced(moment, poses, speed + offset.speed_mps)
