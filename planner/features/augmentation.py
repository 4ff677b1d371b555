"""What an augmentation provides, and choosing one by name."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, is_dataclass
from typing import Any, ClassVar

import numpy as np

from planner.features import AUGMENTATIONS
from planner.features.batching import Sample
from planner.features.feature_set import FeatureSet
from planner.features.moment import Moment
from planner.support.errors import InputError
from planner.support.plugins import as_json, build, is_plugin, load
from planner.support.settings import convert, from_mapping
from planner.support.validation import require


class Augmentation:
    """Varies a training sample's scene each time that it is loaded, before any feature is built from it.

    A subclass defines `vary`. Its arguments are its settings.
    """

    moves_only_ego: ClassVar[bool] = False  # if so, builders that set `ignores_ego` need not run again

    def vary(self, moment: Moment, random: np.random.Generator) -> Moment:
        """The moment, changed. It keeps its frames. The ego's and objects' arrays may be changed in place."""
        return moment

    def encode(self, features: FeatureSet, moment: Moment, random: np.random.Generator) -> Sample:
        """For an augmentation that acts on one feature set's arrays instead."""
        return features.sample(moment)

    @property
    def acts_on_arrays(self) -> bool:
        return type(self).encode is not Augmentation.encode


@dataclass(frozen=True)
class Chain(Augmentation):
    """Several, one after the other."""

    steps: Sequence[Augmentation]

    def __post_init__(self) -> None:
        for step in self.steps:
            require(
                not step.acts_on_arrays, "augmentation", type(step).__name__, "cannot be combined with others"
            )

    def vary(self, moment: Moment, random: np.random.Generator) -> Moment:
        for step in self.steps:
            moment = varied(step, moment, random)
        return moment


def varied(augmentation: Augmentation, moment: Moment, random: np.random.Generator) -> Moment:
    result = augmentation.vary(moment, random)
    if not (isinstance(result, Moment) and len(result.scene) == len(moment.scene)):
        raise InputError(
            f"augmentation={type(augmentation).__name__}: `vary` must return a Moment with the same frames."
        )
    return result


AugmentationChoice = Augmentation | Sequence[Augmentation] | str | tuple[Any, Mapping[str, Any]]
"""Objects; or names such as "mirror,perturb" or "file.py:Name", perhaps paired with their settings."""


def chosen_augmentation(choice: AugmentationChoice, usual: str) -> Augmentation | None:
    """The name "auto" stands for `usual`, and "none" for none. Among several, settings are under each one's name."""
    listed: Any = choice if isinstance(choice, list | tuple) else [choice]
    if all(isinstance(step, Augmentation) for step in listed):
        steps = list(listed)
    else:
        settings: Mapping[str, Any]
        typed, settings = listed if isinstance(listed[-1], Mapping) else (choice, {})
        targets = [
            usual if name == "auto" else name for name in convert(tuple[str, ...], typed, "augmentation")
        ]
        names = {target.rpartition(":")[2]: target for target in targets if target != "none"}
        if len(names) > 1 and (stray := settings.keys() - names.keys()):
            raise InputError(
                f"augmentation.{min(stray)}: among several, write augmentation.NAME.{min(stray)}."
            )
        steps = [
            _build(target, settings.get(name, {}), f"augmentation.{name}")
            if len(names) > 1
            else _build(target, settings, "augmentation")
            for name, target in names.items()
        ]
    return Chain(steps) if len(steps) > 1 else next(iter(steps), None)


def _build(target: str, settings: Mapping[str, Any], key: str) -> Augmentation:
    if not is_plugin(target):
        return from_mapping(AUGMENTATIONS.choose(target, "auto", "none", "file.py:Name"), settings, f"{key}.")
    kind = load(target, "augmentation")
    is_one = isinstance(kind, type) and issubclass(kind, Augmentation)
    require(is_one, "augmentation", target, "must be a subclass of planner.Augmentation")
    return build(kind, settings, key)


def describe_augmentation(augmentation: Augmentation | None) -> Any:
    """JSON values that a resumed training must share."""
    if isinstance(augmentation, Chain):
        return [[type(step).__name__, describe_augmentation(step)] for step in augmentation.steps]
    if augmentation is None:
        return None
    name, public = (
        type(augmentation).__name__,
        {k: v for k, v in vars(augmentation).items() if not k.startswith("_")},
    )
    return as_json(asdict(augmentation) if is_dataclass(augmentation) else public, name)


def own_classes(augmentation: Augmentation | None) -> list[type]:
    """Those of its steps that are the user's."""
    steps = augmentation.steps if isinstance(augmentation, Chain) else [augmentation] if augmentation else []
    return [type(step) for step in steps if not AUGMENTATIONS.name_of(type(step))]
