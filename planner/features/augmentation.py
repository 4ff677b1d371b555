"""What an augmentation provides, and choosing one by name."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, is_dataclass
from typing import Any, ClassVar, cast

import numpy as np

from planner.features import AUGMENTATIONS
from planner.features.batching import Sample
from planner.features.feature_set import FeatureSet
from planner.features.moment import Moment
from planner.support.errors import InputError
from planner.support.plugins import as_json, build, is_plugin, load
from planner.support.settings import from_mapping
from planner.support.validation import require


class Augmentation:
    """Varies a training sample's scene each time that it is loaded, before any feature is built from it.

    A subclass defines `vary`. Its arguments are its `augmentation.*` keys.
    """

    moves_only_ego: ClassVar[bool] = False  # if so, builders that set `ignores_ego` need not run again

    def __init_subclass__(cls) -> None:
        cls.moves_only_ego = vars(cls).get("moves_only_ego", False)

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


def steps_of(augmentation: Augmentation | None) -> Sequence[Augmentation]:
    if isinstance(augmentation, Chain):
        return augmentation.steps
    return [augmentation] if augmentation else []


AugmentationChoice = Augmentation | str | Sequence[Augmentation | str] | tuple[Any, Mapping[str, Any]] | None
"""Objects; or names such as "mirror,perturb" or "file.py:Name", perhaps paired with their settings."""


def chosen_augmentation(choice: AugmentationChoice, usual: str) -> Augmentation | None:
    """The name "auto" stands for `usual`, and "none" for none. Among several, settings are under each one's name."""
    is_paired = isinstance(choice, tuple) and len(choice) == 2 and isinstance(choice[1], Mapping)
    given, settings = cast(tuple[Any, Mapping[str, Any]], choice if is_paired else (choice, {}))
    listed = (
        given.split(",") if isinstance(given, str) else given if isinstance(given, list | tuple) else [given]
    )
    named = (usual if entry == "auto" else entry for entry in listed)
    entries: list[Any] = [entry for entry in named if entry not in ("none", None)]
    names = [entry.rpartition(":")[2] for entry in entries if isinstance(entry, str)]
    require(len(set(names)) == len(names), "augmentation", ",".join(names), "two have the same name")
    if len(entries) > 1 and (stray := settings.keys() - set(names)):
        raise InputError(f"augmentation.{min(stray)}: among several, write augmentation.NAME.{min(stray)}.")
    steps = []
    for entry in entries:
        if isinstance(entry, str):
            name = entry.rpartition(":")[2]
            own = (
                (settings.get(name, {}), f"augmentation.{name}")
                if len(entries) > 1
                else (settings, "augmentation")
            )
            entry = _build(entry, *own)
        require(
            isinstance(entry, Augmentation),
            "augmentation",
            entry,
            "pass a name, or an instance of Augmentation",
        )
        steps.append(entry)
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
    described: dict[str, Any] = {}
    for name, value in (asdict(augmentation) if is_dataclass(augmentation) else vars(augmentation)).items():
        with suppress(InputError):  # such as a helper object, which is no setting
            described |= as_json({name: value}, "")
    return described


def own_classes(augmentation: Augmentation | None) -> list[type]:
    """Those of its steps that are the user's."""
    return [type(step) for step in steps_of(augmentation) if not AUGMENTATIONS.name_of(type(step))]
