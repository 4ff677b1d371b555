"""What a model is and what it returns, and building one from its name and settings."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

from torch import Tensor, nn

from planner.features.feature_set import FeatureSet
from planner.models import MODELS
from planner.models.batch import SceneGraph
from planner.support.errors import InputError
from planner.support.fingerprint import fingerprint
from planner.support.plugins import as_json, build, given_arguments, is_plugin, load, typed_arguments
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
    actor_logits: Tensor | None = None  # [..., modes]; with them, `actor_futures` are [..., modes, poses, 2]

    @property
    def likeliest(self) -> Tensor:
        """[samples, poses, 3]."""
        return self.mode(self.logits.argmax(dim=1))

    @property
    def actor_modes(self) -> Tensor | None:
        """[actors, modes, poses, 2]. Padded actors become those of a graph."""
        if (futures := self.actor_futures) is None:
            return None
        return (futures.unsqueeze(-3) if self.actor_logits is None else futures).flatten(0, -4)

    @property
    def likeliest_futures(self) -> Tensor | None:
        """`actor_futures` with only the likeliest mode of each actor, and no axis for modes."""
        if self.actor_futures is None or self.actor_logits is None:
            return self.actor_futures
        index = self.actor_logits.argmax(dim=-1)[..., None, None, None]
        return self.actor_futures.take_along_dim(index, dim=-3).squeeze(-3)

    def mode(self, index: Tensor) -> Tensor:
        """One mode for each sample."""
        return of_mode(self.trajectories, index)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Prediction":
        """With a function applied to each of its tensors."""
        futures, actor_logits = (
            None if part is None else change(part) for part in (self.actor_futures, self.actor_logits)
        )
        extras = None if self.extras is None else {name: change(value) for name, value in self.extras.items()}
        return Prediction(change(self.trajectories), change(self.logits), futures, extras, actor_logits)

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
    trajectories, logits, futures, extras, actor_logits = Prediction(*output)
    modes = _modes(trajectories, axis=1, dims=4)
    shapes: list[tuple[str, Any, tuple[int | str, ...]]] = [
        ("trajectories", trajectories, (samples, modes, poses, 3)),
        ("logits", logits, (samples, modes)),
    ]
    if futures is not None and "actor_future" in graph:
        *actors, steps, _ = graph.actor_future.shape
        if actor_logits is not None or getattr(futures, "ndim", 0) > graph.actor_future.dim():
            actors.append(_modes(futures, axis=-3, dims=len(actors) + 3))
            shapes.append(("actor_logits", actor_logits, tuple(actors)))
        shapes.insert(2, ("actor_futures", futures, (*actors, steps, 2)))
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


def _modes(part: Any, axis: int, dims: int) -> int | str:
    return part.size(axis) if isinstance(part, Tensor) and part.dim() == dims else "modes"


class _KeepsSettings(nn.Module):
    """For `save_model`. It is a class apart so that a model's signature stays that of its `__init__`."""

    _built_with: dict[str, Any]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        model, given = super().__new__(cls), given_arguments(cls, arguments, keywords)
        vars(model)["_built_with"] = {
            name: value for name, value in given.items() if not isinstance(value, FeatureSet)
        }
        return model


class Model(_KeepsSettings):
    """The base of every network that plans.

    A subclass is built as `Subclass(features, **settings)`, where the settings are numbers, text or lists that a
    checkpoint can store. Its `forward` takes a SceneGraph and returns a Prediction or a trajectory tensor.

    A subclass that sets `loss_weights` is trained on those terms alone. Each is a built-in term's weight, a function
    of the Prediction and the SceneGraph, or such a function and its weight.

    `forward` may draw noise. `loss` and `fit_statistics` are optional.
    """

    loss_weights: ClassVar[Mapping[str, Any]] = {"imitation": 1.0, "mode_choice": 0.5, "forecast": 0.3}

    def __init__(self, features: FeatureSet) -> None:
        super().__init__()
        self.features = features
        # Its memos must be seen while they are empty, or `save_model` would take their content for code.
        fingerprint(type(self), with_ours=False)

    def loss(self, graph: SceneGraph) -> Mapping[str, Tensor]:
        """Named terms, each with a value for each sample. They replace the default `loss_weights`.

        The graph has its labels, in validation too. A training step then runs `forward` only for further terms.
        """
        return {}

    def fit_statistics(self, batches: Iterable[SceneGraph]) -> None:
        """Fills the model's buffers from training samples, once, before it first trains."""


def defines(kind: type[Model], method: str) -> bool:
    """Whether a model has its own version of an optional method."""
    return getattr(kind, method) is not getattr(Model, method)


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
