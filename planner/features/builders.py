"""A user's own features: their base class, and how a cache or a checkpoint records one."""

import hashlib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar, Self

import numpy as np

from planner.features.batching import Sample
from planner.features.moment import history_of
from planner.scene.lane_map import LaneMap
from planner.scene.scene import STEP_S, Scene
from planner.support.errors import InputError, describe
from planner.support.fingerprint import fingerprint
from planner.support.plugins import as_json, given_arguments, imported_subclass

EXTRA = "extra."  # marks the arrays of the user's builders in a sample


class FeatureBuilder(ABC):
    """The base of a user's own features. Its arguments and public attributes are its settings.

    A cache stores its arrays. For an augmented sample it runs again, on the varied scene, unless only the ego was
    moved and `ignores_ego` says that its arrays do not depend on that.
    """

    ignores_ego: ClassVar[bool] = False
    _arguments: dict[str, Any]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        if (arguments or keywords) and cls.__init__ is object.__init__:
            raise InputError(f"features.{cls.__name__}: takes no settings.")
        builder, given = super().__new__(cls), dict[str, Any]()
        for name, value in given_arguments(cls, arguments, keywords).items():
            with suppress(InputError):
                given |= as_json({name: value}, "")
        vars(builder)["_arguments"] = given
        return builder

    @abstractmethod
    def build(self, history: Scene, lane_map: LaneMap) -> Mapping[str, np.ndarray]:
        """Named arrays for the last frame of `history`, which is on a 0.1 s grid as in simulation.

        A batch joins each array along its first axis, and `<name>_batch` gives the sample of each row.
        """


def run_builders(
    builders: Sequence[FeatureBuilder], scene: Scene, lane_map: LaneMap, frames: np.ndarray
) -> Sample:
    """Their arrays for a history of these frames. Negative ones are missing."""
    history, sample = history_of(scene, lane_map, frames[frames >= 0], STEP_S), {}
    for builder in builders:
        owner, arrays = type(builder).__name__, builder.build(history, lane_map)
        if not isinstance(arrays, Mapping):
            raise InputError(f"{owner}: `build` must return arrays by name, not a {type(arrays).__name__}.")
        for name, value in arrays.items():
            if not name.isidentifier() or EXTRA + name in sample:
                raise InputError(f"{owner}: {name!r} must be a new name for numbers.")
            sample[EXTRA + name] = numbers(value, f"{owner}: {name!r}")
    return sample


def numbers(value: Any, owner: str) -> np.ndarray:
    """A user's value as an array that a network can read."""
    array = np.atleast_1d(value)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{owner} must hold numbers, not {array.dtype.name} values.")
    return array.astype(np.float32) if array.dtype.kind == "f" else array


def describe_builder(builder: FeatureBuilder, like: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """JSON values that tell it from any other. `like` is a stored description to take the form of."""
    kind, settings = type(builder), _settings(builder)
    if like is not None and "arguments" not in like:  # as cache 1 and its checkpoints have it
        code = None
        with suppress(OSError, TypeError):
            code = hashlib.sha256(inspect.getsource(kind).encode()).hexdigest()[:16]
        return {"name": kind.__name__, "code": code, "settings": settings}
    files = [value for value in (*builder._arguments.values(), *settings.values()) if isinstance(value, str)]
    return {
        "name": kind.__name__,
        "code": fingerprint(kind, files, with_ours=False),
        "settings": settings,
        "arguments": builder._arguments,
        "ignores_ego": kind.ignores_ego,
    }


def stored_builder(stored: Mapping[str, Any], source: object) -> FeatureBuilder:
    """The inverse of `describe_builder`, with the class as it is imported now."""
    kind, settings = imported_subclass(FeatureBuilder, stored["name"], source), stored["settings"]
    accepted = inspect.signature(kind.__init__).parameters
    arguments = stored.get("arguments", {key: value for key, value in settings.items() if key in accepted})
    try:
        builder = kind(**arguments)
    except Exception as error:
        raise InputError(
            f"{source}: {kind.__name__} cannot be built as it was ({describe(error)})."
        ) from error
    built = _settings(builder)
    vars(builder).update({key: value for key, value in settings.items() if built.get(key, value) != value})
    return builder


def _settings(builder: FeatureBuilder) -> dict[str, Any]:
    public = {name: value for name, value in vars(builder).items() if not name.startswith("_")}
    return as_json(public, type(builder).__name__)
