"""The augmentations of nuplan-devkit's vector model. None re-centres the scene on the moved ego."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

import numpy as np

from planner.devkit.features import DevkitFeatures, Vectors
from planner.devkit.smoother import smoothed
from planner.features.augmentation import Augmentation
from planner.features.batching import Sample
from planner.features.feature_set import FeatureSet
from planner.features.moment import Moment
from planner.support.errors import InputError
from planner.support.settings import option
from planner.support.validation import (
    NonNegative,
    Positive,
    Probability,
    check_fields,
)

Pose = tuple[float, float, float]
StepName = Literal["kinematic", "dropout", "simple", "gaussian", "history"]

_FINE_POINTS = 100
_CLEARANCE_M, _LEAST_ADVANCE_M = 2.5, 1e-4


@dataclass(frozen=True, kw_only=True)
class _Step:
    probability: Probability = option(0.5, "the share of training samples that this step changes")

    def __post_init__(self) -> None:
        check_fields(self, type(self), "augmentation.*.")


@dataclass(frozen=True, kw_only=True)
class AgentDropout(_Step):
    rate: Probability = option(0.5, "each agent's chance of being dropped")

    def __call__(self, vectors: Vectors, random: np.random.Generator) -> Vectors:
        return vectors._replace(agents=vectors.agents[random.random(len(vectors.agents)) >= self.rate])


@dataclass(frozen=True, kw_only=True)
class PoseNoise(_Step):
    """Moves the ego's present pose, and leaves the target."""

    mean: Pose = option((1.0, 0.0, 0.0), "of Gaussian noise on x, y and heading")
    std: tuple[NonNegative, NonNegative, NonNegative] = option((1.0, 1.0, 0.5), "of Gaussian noise")
    uniform: bool = option(False, "draw between low and high instead")
    low: Pose = (0.0, -1.0, -0.5)
    high: Pose = (1.0, 1.0, 0.5)

    def noise(self, random: np.random.Generator) -> np.ndarray:
        if self.uniform:
            return self.low + np.subtract(self.high, self.low) * random.random(3)
        return random.normal(self.mean, self.std)

    def __call__(self, vectors: Vectors, random: np.random.Generator) -> Vectors:
        ego = vectors.ego.copy()
        ego[-1] += self.noise(random)
        return vectors._replace(ego=ego)


@dataclass(frozen=True, kw_only=True)
class KinematicNoise(PoseNoise):
    """Then makes the target a drive from the moved pose. If there is none, the target stays."""

    step_s: Positive = option(0.5, "the time between poses that the smoother assumes")

    def __call__(self, vectors: Vectors, random: np.random.Generator) -> Vectors:
        moved = super().__call__(vectors, random)
        path = _path_ahead(moved)
        drive = smoothed(path, self.step_s) if len(path) > 1 else None
        return moved if drive is None else _with_path_ahead(moved, drive)


@dataclass(frozen=True, kw_only=True)
class GaussianNoise(PoseNoise):
    """Moves the present and the target by fading amounts, and blurs them."""

    sigma: Positive = option(5.0, f"the blur's width, with the path resampled to {_FINE_POINTS} points")

    def __call__(self, vectors: Vectors, random: np.random.Generator) -> Vectors:
        from scipy.ndimage import gaussian_filter1d  # slow to import, and seldom used

        path = _path_ahead(vectors)
        path += np.array([self.noise(random) * np.exp(-index) for index in range(len(path))])
        coarse, fine = np.linspace(0, 1, len(path)), np.linspace(0, 1, _FINE_POINTS)
        blurred = gaussian_filter1d([np.interp(fine, coarse, column) for column in path.T], self.sigma)
        return _with_path_ahead(vectors, np.transpose([np.interp(coarse, fine, row) for row in blurred]))


@dataclass(frozen=True, kw_only=True)
class HistoryNoise(KinematicNoise):
    """Bends the ego's history towards the moved pose, unless it would then reverse or end beside an agent."""

    uniform: bool = option(True, "draw between low and high, not from mean and std")
    low: Pose = (0.0, -2.0, -0.75)
    high: Pose = (2.0, 2.0, 0.75)

    def __call__(self, vectors: Vectors, random: np.random.Generator) -> Vectors:
        drive = smoothed(PoseNoise.__call__(self, vectors, random).ego, self.step_s)
        if drive is None or drive[-1, 0] - drive[-2, 0] < _LEAST_ADVANCE_M:
            return vectors
        crowded = (np.linalg.norm(vectors.agents[..., :2] - drive[-1, :2], axis=-1) < _CLEARANCE_M).any()
        return vectors if crowded else vectors._replace(ego=drive.astype(np.float32))


@dataclass(frozen=True, kw_only=True)
class DevkitAugmentation(Augmentation):
    """For features=devkit. Each of `steps` has its own keys, under its name."""

    moves_only_ego: ClassVar[bool] = True
    steps: tuple[StepName, ...] = option(("kinematic", "dropout"), "the steps to take, in order")
    kinematic: KinematicNoise = field(default_factory=KinematicNoise)
    dropout: AgentDropout = field(default_factory=AgentDropout)
    simple: PoseNoise = field(default_factory=PoseNoise)
    gaussian: GaussianNoise = field(default_factory=GaussianNoise)
    history: HistoryNoise = field(default_factory=HistoryNoise)

    def encode(self, features: FeatureSet, moment: Moment, random: np.random.Generator) -> Sample:
        if not isinstance(features, DevkitFeatures):
            raise InputError(f"augmentation=devkit needs features=devkit, not {features.name}.")
        vectors = features.vectors(moment)
        for step in (getattr(self, name) for name in self.steps):
            if random.random() < step.probability:
                vectors = step(vectors, random)
        return features.graph(vectors)


def _path_ahead(vectors: Vectors) -> np.ndarray:
    return np.vstack([vectors.ego[-1], vectors.target[vectors.target_valid]])


def _with_path_ahead(vectors: Vectors, path: np.ndarray) -> Vectors:
    ego, target = vectors.ego.copy(), vectors.target.copy()
    ego[-1], target[vectors.target_valid] = path[0], path[1:]
    return vectors._replace(ego=ego, target=target)
