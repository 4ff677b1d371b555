"""What a model is and what it returns, and building one from its name and settings."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from planner.features.feature_set import FeatureSet
from planner.models import MODELS
from planner.models.batch import SceneGraph
from planner.support.errors import InputError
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
    actor_futures: Tensor | None = None  # like the batch's `actor_future`, but x and y alone
    extras: dict[str, Tensor] | None = None  # further outputs, for the model's own losses and metrics

    @property
    def likeliest(self) -> Tensor:
        """[samples, poses, 3]."""
        return self.mode(self.logits.argmax(dim=1))

    def mode(self, index: Tensor) -> Tensor:
        """One mode for each sample."""
        return of_mode(self.trajectories, index)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Prediction":
        """With a function applied to each of its tensors."""
        futures = None if self.actor_futures is None else change(self.actor_futures)
        extras = None if self.extras is None else {name: change(value) for name, value in self.extras.items()}
        return Prediction(change(self.trajectories), change(self.logits), futures, extras)

    @classmethod
    def of(cls, output: "Tensor | Prediction") -> "Prediction":
        """A model may also return one trajectory for each sample, [samples, poses, 3]."""
        if isinstance(output, Tensor):
            output = cls(output[:, None], output.new_zeros(output.size(0), 1))
        return cls(*output).map(lambda part: part.float() if part.is_floating_point() else part)


def predict(model: "Model", graph: SceneGraph) -> Prediction:
    """Runs a model, and says plainly what is wrong with what it returns."""
    output, (samples, poses, _) = model(graph), graph.target.shape
    owner = f"model={type(model).__name__}"
    if isinstance(output, Tensor):
        if output.shape != graph.target.shape:
            raise InputError(
                f"{owner}: a trajectory tensor must have the shape {[samples, poses, 3]}, not {list(output.shape)}."
            )
        return Prediction.of(output)
    if not (isinstance(output, tuple) and 2 <= len(output) <= len(Prediction._fields)):
        raise InputError(
            f"{owner}: must return a tensor or a planner.Prediction, not a {type(output).__name__}. "
            "Further outputs go in Prediction(..., extras={name: tensor})."
        )
    trajectories, logits, futures, extras = Prediction(*output)
    modes = trajectories.size(1) if isinstance(trajectories, Tensor) and trajectories.dim() == 4 else "modes"
    shapes = [
        ("trajectories", trajectories, (samples, modes, poses, 3)),
        ("logits", logits, (samples, modes)),
    ]
    if futures is not None and "actor_future" in graph:
        shapes.append(("actor_futures", futures, (*graph.actor_future.shape[:-1], 2)))
    for name, part, shape in shapes:
        if not isinstance(part, Tensor) or part.shape != shape:
            given = list(part.shape) if isinstance(part, Tensor) else f"a {type(part).__name__}"
            raise InputError(
                f"{owner}: its {name} must have the shape [{', '.join(map(str, shape))}], not {given}."
            )
    if extras is not None and not (
        isinstance(extras, dict) and all(isinstance(x, Tensor) for x in extras.values())
    ):
        raise InputError(f"{owner}: its extras must be a dict of tensors.")
    return Prediction.of(Prediction(*output))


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
