"""Augmentation that knocks the ego off the logged drive and teaches it the way back."""

import math
from dataclasses import dataclass

import numpy as np

from planner.features.actors import local_poses
from planner.features.default import DefaultFeatures
from planner.features.feature_set import Augmentation, FeatureSet, Moment, Sample
from planner.scene.frames import wrap
from planner.scene.scene import VX
from planner.support.errors import InputError
from planner.support.kernels import kernel, leaf
from planner.support.settings import option, require

_SHORTEST_RETURN_M = 10.0  # keeps the way back within a car's turning circle


@dataclass(frozen=True, kw_only=True)
class Perturbation(Augmentation):
    """Each offset is uniform between plus and minus its setting. The scene is re-centred on the moved ego."""

    probability: float = option(0.5, "the share of training samples that are perturbed")
    along_m: float = option(1.0, "the largest shift along the heading")
    across_m: float = option(0.75, "the largest shift sideways")
    heading_rad: float = option(0.15, "the largest turn")
    speed_mps: float = option(1.5, "the largest change of speed")
    return_s: float = option(3.0, "the time in which the target rejoins the logged drive")

    def __post_init__(self) -> None:
        require(0 <= self.probability <= 1, "augmentation.probability", self.probability, "must be 0 to 1")
        require(self.return_s > 0, "augmentation.return_s", self.return_s, "must be positive")

    def encode(self, features: FeatureSet, moment: Moment, random: np.random.Generator) -> Sample:
        if not isinstance(features, DefaultFeatures):
            raise InputError(f"augmentation=perturb needs features=default, not {features.name}.")
        # Plain floats, as NumPy takes longer over so few numbers than the kernels take over the scene.
        chance, *draws = random.random(5).tolist()
        if chance >= self.probability:
            return features.encode(moment)
        limits = self.along_m, self.across_m, self.heading_rad, self.speed_mps
        along, across, turn, faster = (
            (2 * draw - 1) * limit for draw, limit in zip(draws, limits, strict=True)
        )
        speed = moment.scene.ego.item(moment.present, VX)
        faster = np.float64(max(faster, -max(speed, 0.0)))  # so that it is added before rounding
        known = [frame for frame in moment.future.tolist() if frame >= 0]
        path = moment.scene.ego.take([moment.present, *known], axis=0)
        step_s, return_m = features.pose_step_s, max(_SHORTEST_RETURN_M, speed * self.return_s)
        poses = way_back(path, step_s, along, across, turn, faster, float(self.return_s), return_m)

        sample = features.encode(moment, poses[0])
        sample["target"][0, : len(known)] = local_poses(poses, np.arange(1, len(poses)), poses[0])[0]
        sample["ego_motion"][0, 0] += faster
        sample["actor_history"][0, -1, 4] += faster
        return sample


@leaf
def _fading(value: float, slope: float, at: float, span: float) -> tuple[float, float]:
    """The cubic that starts with a value and slope and has neither at `span`; and its slope."""
    u = min(at / span, 1.0)
    level = (1 - u) ** 2 * (value * (1 + 2 * u) + slope * span * u)
    return level, (1 - u) * (slope * (1 - 3 * u) - 6 * value * u / span)


@kernel
def way_back(
    path: np.ndarray,
    step_s: float,
    along: float,
    across: float,
    turn: float,
    faster: float,
    return_s: float,
    return_m: float,
) -> np.ndarray:
    """The poses `path`, `step_s` apart, as driven from a perturbed start.

    Sideways offsets fade with distance, not time, so a standing car is never asked to slide. It never reverses.
    """
    arc = np.zeros(len(path))
    for k in range(1, len(path)):
        arc[k] = arc[k - 1] + math.hypot(path[k, 0] - path[k - 1, 0], path[k, 1] - path[k - 1, 1])
    poses = np.empty((len(path), 3))
    progress, below = along, 0
    for k in range(len(path)):
        progress = max(progress, arc[k] + _fading(along, faster, k * step_s, return_s)[0])
        while below + 1 < len(path) and arc[below + 1] <= progress:
            below += 1
        x, y, heading, beyond = path[below, 0], path[below, 1], path[below, 2], progress - arc[below]
        if beyond > 0 and below + 1 < len(path):
            share = beyond / (arc[below + 1] - arc[below])
            x, y = x + share * (path[below + 1, 0] - x), y + share * (path[below + 1, 1] - y)
            heading, beyond = heading + share * wrap(path[below + 1, 2] - heading), 0.0
        offset, slope = _fading(across, math.tan(turn), progress - along, return_m)
        poses[k, 0] = x + beyond * math.cos(heading) - offset * math.sin(heading)
        poses[k, 1] = y + beyond * math.sin(heading) + offset * math.cos(heading)
        poses[k, 2] = heading + math.atan(slope)
    return poses
