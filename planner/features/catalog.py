"""The feature sets and augmentations by name, and feature sets from their stored settings."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from planner.features.builders import stored_builder
from planner.features.default import DefaultFeatures
from planner.features.devkit import DevkitFeatures
from planner.features.devkit_augmentation import DevkitAugmentation
from planner.features.feature_set import Augmentation, FeatureSet
from planner.features.perturbation import Perturbation
from planner.support.errors import InputError
from planner.support.settings import from_mapping

FEATURE_SETS: dict[str, type[FeatureSet]] = {"default": DefaultFeatures, "devkit": DevkitFeatures}
AUGMENTATIONS: dict[str, type[Augmentation]] = {"perturb": Perturbation, "devkit": DevkitAugmentation}
USUAL_AUGMENTATION = {"default": "perturb", "devkit": "devkit"}  # by feature set


def augmentation_for(features: FeatureSet, name: str, settings: Mapping[str, Any]) -> Augmentation | None:
    """By name; "auto" is the one that goes with the features, and "none" is none."""
    name = USUAL_AUGMENTATION[features.name] if name == "auto" else name
    if name == "none":
        return None
    if name not in AUGMENTATIONS:
        raise InputError(f"augmentation={name}: must be auto, none or {' or '.join(AUGMENTATIONS)}.")
    return from_mapping(AUGMENTATIONS[name], settings, "augmentation.")


def stored_features(settings: Mapping[str, Any], source: object, *, with_extra: bool) -> FeatureSet:
    """The inverse of `FeatureSet.settings`. The user's builders are needed only to build new samples."""
    try:
        own = {key: value for key, value in settings.items() if key not in ("name", "extra")}
        features = from_mapping(FEATURE_SETS[settings["name"]], own, "features.")
        listed = [
            dict(extra) | {"name": str(extra["name"]), "settings": dict(extra["settings"])}
            for extra in settings["extra"]
        ]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{source}: its feature settings cannot be read ({error}).") from error
    return replace(features, extra=tuple(stored_builder(extra, source) for extra in listed if with_extra))
