"""Imitation of logged driving, as a task for the trainer: its losses and its validation metrics."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torchmetrics import Metric

from planner.learning.closed_loop import ValidatedByDriving
from planner.learning.compiled_losses import Lose, compile_losses
from planner.learning.samples import UNLABELLED
from planner.models import LOSSES, METRICS
from planner.models.batch import LABELS, SceneGraph
from planner.models.losses import Term, Terms
from planner.models.metrics import FORECAST_METRICS
from planner.models.model import Model, Prediction, defines, predict
from planner.scene.scene import FIRST_STATIC_KIND
from planner.support.errors import InputError, did_you_mean
from planner.support.validation import Finite, check, require
from planner.trainer import Step

Losses = Mapping[str, float | Term | tuple[Term, float]]  # as the user gives them

_NOT_IN_SIMULATION = "loss_weight", "dataset", "names"

# The model and the baseline are also compared on the samples whose target has every pose.
_BASELINE = "constant_velocity_ade"
_ON_WHOLE_TARGETS = {"whole_ade": "ade", f"whole_{_BASELINE}": _BASELINE}


class PlanningTask(ValidatedByDriving):
    """`metrics` are the user's own, with the signature of a loss term.

    With the names of several `datasets`, each metric is also given for the samples of each.
    """

    def __init__(
        self,
        model: Model,
        losses: Terms,
        metrics: Mapping[str, Term] | None = None,
        metadata: Mapping[str, Any] | None = None,
        datasets: Sequence[str] = (),
    ) -> None:
        self.model: Model = model
        self.losses, self.metadata = dict(losses), dict(metadata or {})
        built_in = {name: METRICS[name] for name in model.features.metrics}
        self._on_whole_targets = _ON_WHOLE_TARGETS if _BASELINE in built_in else {}
        if taken := {*built_in, *self._on_whole_targets, "loss"}.intersection(metrics or {}):
            raise InputError(f"metrics: there is a built-in {min(taken)} already. Give yours another name.")
        self._metric_terms = built_in | FORECAST_METRICS | dict(metrics or {})
        names = dict.fromkeys([*built_in, *self._on_whole_targets, *self._metric_terms])
        if taken := names.keys() & set(datasets):
            raise InputError(f"data: {min(taken)} is the name of a metric. Give the dataset another.")
        self._datasets = list(datasets)
        self.metrics = {
            f"{prefix}{name}": MaskedMean(optional=name in FORECAST_METRICS)
            for prefix in ("", *(f"{one}/" for one in datasets))
            for name in names
        }
        self.typical_batches: Callable[[], Iterator[SceneGraph]] | None = None  # of the training, if any
        self._compiled: Lose | None = None

    def compile(self, mode: str | None = None) -> None:
        """Only the training step. Validating and driving are too short to repay a compilation of their own."""
        if self.typical_batches:
            self._compiled = compile_losses(self._lose, self._terms, self.model, self.typical_batches(), mode)

    def training_step(self, batch: SceneGraph) -> Step:
        return self._step(batch, *(self._compiled or self._lose)(self.model, batch, _shares(batch)))

    def validation_step(self, batch: SceneGraph) -> Step:
        prediction = predict(self.model, _without_labels(batch))
        step = self._step(batch, *self._lose(self.model, batch, _shares(batch), prediction))
        batch.pose_step_s = self.model.features.pose_step_s
        with torch.autocast(batch.target.device.type, enabled=False):
            measured = {
                name: _measure(name, term, prediction, batch) for name, term in self._metric_terms.items()
            }
        for name, same in self._on_whole_targets.items():
            measured[name] = measured[same]._replace(counted=batch.target_valid.all(dim=1))
        for name, one in list(measured.items()):
            for place, dataset in enumerate(self._datasets):
                datasets = batch.dataset[batch.actor_batch] if one.by_agent else batch.dataset
                measured[f"{dataset}/{name}"] = one._replace(counted=one.counted & (datasets == place))
        return replace(step, metric_inputs=measured)

    def _step(self, batch: SceneGraph, loss: Tensor, terms: Tensor, names: list[str]) -> Step:
        logs = {"terms": dict(zip(names, terms, strict=True))}
        return Step(loss, batch.num_graphs, logs, batch.names if "names" in batch else ())

    def _lose(
        self, model: Model, batch: SceneGraph, shares: Tensor, prediction: Prediction | None = None
    ) -> tuple[Tensor, Tensor, list[str]]:
        """The loss, its terms without their weights or a gradient, and their names."""
        given = self._terms(model, batch, prediction)
        values = [_for_each_sample(value, batch, f"loss.{name}") for name, value in given.items()]
        terms = (torch.stack(values) * shares).sum(dim=1)
        weighted = [self._weight(name) * term for name, term in zip(given, terms.unbind(), strict=True)]
        return torch.stack(weighted).sum(), terms.detach(), list(given)

    def _weight(self, name: str) -> float:
        return self.losses[name][0] if name in self.losses else 1.0

    def _terms(self, model: Model, batch: SceneGraph, prediction: Prediction | None = None) -> dict[str, Any]:
        """Those that count. The model's own come before built-in ones of the same name."""
        own = _own_terms(model, batch)
        values = {name: value for name, value in own.items() if self._weight(name)}
        for name, (weight, term) in self.losses.items():
            if name in own and term is None:
                continue
            if name in own:
                raise InputError(f"loss.{name}: the model's `loss` has that term. Give yours another name.")
            if term is None and name not in LOSSES:
                raise _unknown_term(name, own)
            if weight:
                prediction = prediction or predict(model, batch)
                values[name] = _value_of(term or LOSSES[name], prediction, batch, f"loss.{name}")
        if not values:
            raise InputError("loss: leaves no term to train on.")
        return values


def _own_terms(model: Model, batch: SceneGraph) -> Mapping[str, Any]:
    terms = type(model).loss(model, batch)
    if not isinstance(terms, Mapping):
        raise InputError(
            f"model={type(model).__name__}: `loss` must return tensors by name, not a {type(terms).__name__}."
        )
    return terms


def _unknown_term(name: str, own: Iterable[str]) -> InputError:
    known = dict.fromkeys([*LOSSES, *own])
    return InputError(f"loss.{name}: the terms are {', '.join(known)}.{did_you_mean(name, known)}")


def _without_labels(batch: SceneGraph) -> SceneGraph:
    """As a model gets it when it drives. The user's features may hold any label, so the loader encodes those twice."""
    if UNLABELLED in batch:
        return batch[UNLABELLED]
    kept = {key: value for key, value in batch.items() if key not in _NOT_IN_SIMULATION}
    return SceneGraph(**kept | {key: torch.zeros_like(kept[key]) for key in LABELS if key in kept})


def _shares(batch: SceneGraph) -> Tensor:
    """What each sample counts for in the batch's loss."""
    samples = batch.num_graphs
    if "loss_weight" in batch:
        return batch.loss_weight / samples
    return batch.target.new_full([samples], 1 / samples)


class _Measured(NamedTuple):
    values: Tensor
    counted: Tensor
    by_agent: bool = False


def _measure(name: str, term: Term, prediction: Prediction, batch: SceneGraph) -> _Measured:
    """A sample or an agent at the very end of its log has no future, so it has no error either."""
    owner, has_target = f"metrics: {name}", batch.target_valid.any(dim=1)
    has_agents = all(key in batch for key in ("actor_kind", "actor_future", "actor_future_valid"))
    is_forecast = term in FORECAST_METRICS.values()
    if is_forecast and not (has_agents and prediction.actor_futures is not None):
        return _Measured(torch.zeros_like(has_target), torch.zeros_like(has_target))
    value = _value_of(term, prediction, batch, owner)
    if has_agents and isinstance(value, Tensor) and value.shape == batch.actor_kind.shape:
        is_agent = batch.actor_kind < FIRST_STATIC_KIND  # neither the ego, nor what cannot move
        if is_forecast or value.numel() > len(has_target):
            return _Measured(
                value.flatten(), (is_agent & batch.actor_future_valid.any(dim=-1)).flatten(), True
            )
    return _Measured(_for_each_sample(value, batch, owner), has_target)


def _value_of(term: Term, prediction: Prediction, batch: SceneGraph, owner: str) -> Any:
    try:
        return term(prediction, batch)
    except AttributeError as error:
        if not (missing := re.fullmatch(r"'GlobalStorage' object has no attribute '(\w+)'", str(error))):
            raise
        raise InputError(f"{owner} reads {missing[1]}, which these features do not have.") from error


def _for_each_sample(value: Any, batch: SceneGraph, owner: str) -> Tensor:
    """Any other shape would broadcast against the samples' weights, and so lose them."""
    samples = batch.target.size(0)
    if not isinstance(value, Tensor) or not any(
        value.shape == shape for shape in ((), (samples,), (samples, 1))
    ):
        given = list(value.shape) if isinstance(value, Tensor) else type(value).__name__
        raise InputError(
            f"{owner} must return a tensor with a value for each sample, [{samples}], not {given}."
        )
    return value.flatten().expand(samples)


def loss_terms(kind: type[Model], losses: Losses) -> Terms:
    """The model's `loss_weights`, changed and added to by `losses`. The names in its `loss` show only as it runs."""
    has_loss = defines(kind, "loss")
    usual = {} if has_loss and kind.loss_weights is Model.loss_weights else kind.loss_weights
    terms: dict[str, tuple[float, Term | None]] = {}
    for name, given in [*usual.items(), *losses.items()]:
        term: Term | None
        if isinstance(given, tuple) or callable(given):
            term, weight = given if isinstance(given, tuple) else (given, 1.0)
        elif name in terms:
            term, weight = terms[name][1], given
        elif has_loss or name in LOSSES:
            term, weight = None if has_loss else LOSSES[name], given
        else:
            raise _unknown_term(name, terms)
        check(Finite, f"loss.{name}", float(weight))
        terms[name] = float(weight), term
    terms = {name: (weight, term) for name, (weight, term) in terms.items() if weight or term is None}
    require(has_loss or bool(terms), "loss", dict(losses), "leaves no term to train on")
    return terms


class MaskedMean(Metric):
    """torchmetrics' own mean either drops NaN or, told not to, ignores the weights.

    In a batch without agents, values for each actor look like values for each sample. So the two kinds are summed
    apart, and the first is the result if any batch gave it. An `optional` mean of nothing is left out.
    """

    total: Tensor
    count: Tensor
    by_agent: Tensor

    def __init__(self, optional: bool = False) -> None:
        super().__init__()
        self.optional = optional
        self.add_state("total", torch.zeros(2, dtype=torch.float64), "sum")
        self.add_state("count", torch.zeros(2, dtype=torch.int64), "sum")
        self.add_state("by_agent", torch.zeros((), dtype=torch.int64), "sum")

    def update(self, values: Tensor, counted: Tensor, by_agent: bool = False) -> None:
        self.total[int(by_agent)] += torch.where(counted, values.double(), 0).sum()
        self.count[int(by_agent)] += counted.sum()
        self.by_agent += by_agent

    def compute(self) -> Tensor | dict[str, Tensor]:
        kind = int(self.by_agent > 0)
        return {} if self.optional and not self.count[kind] else self.total[kind] / self.count[kind]
