"""What an augmentation provides, and choosing one by name."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from planner.features import AUGMENTATIONS
from planner.features.feature_set import FeatureSet, Moment, Sample
from planner.support.settings import from_mapping


class Augmentation(ABC):
    """Varies a training sample each time that it is loaded."""

    @abstractmethod
    def encode(self, features: FeatureSet, moment: Moment, random: np.random.Generator) -> Sample:
        """What `features.encode(moment)` gives, but varied."""


def augmentation_for(features: FeatureSet, name: str, settings: Mapping[str, Any]) -> Augmentation | None:
    """By name; "auto" is the one that goes with the features, and "none" is none."""
    name = features.usual_augmentation if name == "auto" else name
    if name == "none":
        return None
    return from_mapping(AUGMENTATIONS.choose(name, "auto", "none"), settings, "augmentation.")
