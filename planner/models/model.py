"""What a model is and what it returns, and building one from its name and settings."""

import inspect
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from planner.features.feature_set import FeatureSet
from planner.models import MODELS
from planner.support.plugins import as_json, build, is_plugin, load, typed_arguments
from planner.support.validation import require


def of_mode(values: Tensor, index: Tensor) -> Tensor:
    """[samples, ...] of [samples, modes, ...] values. `take_along_dim` would be compiled for each batch size."""
    index = index.view(index.size(0), *[1] * (values.dim() - 1))
    return values.gather(1, index.expand(-1, 1, *values.shape[2:]))[:, 0]


class Prediction(NamedTuple):
    """All in the frame of each sample's ego, at the times of the features' target."""

    trajectories: Tensor  # [samples, modes, poses, 3]: the rear axle's x, y and heading
    logits: Tensor  # [samples, modes]
    actor_futures: Tensor | None = None  # [actors, poses, 2]: where each box's centre will be

    @property
    def likeliest(self) -> Tensor:
        """[samples, poses, 3]."""
        return self.mode(self.logits.argmax(dim=1))

    def mode(self, index: Tensor) -> Tensor:
        """One mode for each sample."""
        return of_mode(self.trajectories, index)

    @classmethod
    def of(cls, output: "Tensor | Prediction") -> "Prediction":
        """A model may also return one trajectory for each sample, [samples, poses, 3]."""
        if isinstance(output, Tensor):
            output = cls(output[:, None], output.new_zeros(output.size(0), 1))
        return cls(*(None if part is None else part.float() for part in output))  # type: ignore[arg-type]


class Model(nn.Module):
    """The base of every network that plans.

    A subclass is built as `Subclass(features, **settings)`, where the settings are numbers, text or lists that a
    checkpoint can store. Its `forward` takes a SceneGraph and returns a Prediction or a trajectory tensor.

    A subclass that sets `loss_weights` is trained on those terms alone. Each is a built-in term's weight, a function
    of the Prediction and the SceneGraph, or such a function and its weight.
    """

    loss_weights: ClassVar[Mapping[str, Any]] = {"imitation": 1.0, "mode_choice": 0.5, "forecast": 0.3}

    def __init__(self, features: FeatureSet) -> None:
        super().__init__()
        self.features = features


def model_class(model: str | type[Model]) -> type[Model]:
    """A built-in model by name, or the user's own as a class or as `file.py:Name`."""
    kind: Any = model
    if isinstance(model, str):
        kind = load(model, "model") if is_plugin(model) else MODELS.choose(model, "file.py:Name")
    require(
        isinstance(kind, type) and issubclass(kind, Model),
        "model",
        model,
        "must be a subclass of planner.Model",
    )
    return kind


def describe_model(kind: type[Model], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Its name and every setting, defaults included, so that a later change of a default breaks nothing."""
    parameters = list(inspect.signature(kind).parameters.values())[1:]
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    name, given = MODELS.name_of(kind) or kind.__name__, typed_arguments(kind, settings, "model")
    return {"name": name, "settings": as_json(defaults | given, f"model={name}")}


def build_model(kind: type[Model], features: FeatureSet, settings: Mapping[str, Any]) -> Model:
    return build(kind, settings, "model", features)
