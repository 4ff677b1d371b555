"""Imitation of logged driving, as a task for the trainer: its losses and its validation metrics."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from planner.learning.closed_loop import ValidatedByDriving
from planner.learning.compiled_losses import Lose, compile_losses
from planner.learning.samples import UNLABELLED
from planner.models import LOSSES, METRICS
from planner.models.batch import LABELS, SceneGraph
from planner.models.losses import Term
from planner.models.model import Model, Prediction, predict
from planner.support.errors import InputError, did_you_mean
from planner.support.validation import Finite, check, require
from planner.trainer import Step

Losses = Mapping[str, float | Term | tuple[Term, float]]  # as the user gives them

_NOT_IN_SIMULATION = "loss_weight", "dataset", "names"

# The model and the baseline are also compared on the samples whose target has every pose.
_BASELINE = "constant_velocity_ade"
_ON_WHOLE_TARGETS = {"whole_ade": "ade", f"whole_{_BASELINE}": _BASELINE}


class PlanningTask(ValidatedByDriving):
    """`losses` maps a name to a weight and a term; `metrics` are the user's own, with the same signature.

    With the names of several `datasets`, each metric is also given for the samples of each.
    """

    def __init__(
        self,
        model: Model,
        losses: Mapping[str, tuple[float, Term]],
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
        self._metric_terms = built_in | dict(metrics or {})
        self.metrics = {name: MaskedMean() for name in (*built_in, *self._on_whole_targets, *(metrics or {}))}
        if taken := self.metrics.keys() & set(datasets):
            raise InputError(f"data: {min(taken)} is the name of a metric. Give the dataset another.")
        self._datasets = list(datasets)
        self.metrics = {
            **self.metrics,
            **{f"{one}/{name}": MaskedMean() for one in datasets for name in self.metrics},
        }
        self.typical_batches: Callable[[], Iterator[SceneGraph]] | None = None  # of the training, if any
        self._compiled: Lose | None = None

    def compile(self, mode: str | None = None) -> None:
        """Only the training step. Validating and driving are too short to repay a compilation of their own."""
        if self.typical_batches:
            terms = [term for _, term in self.losses.values()]
            self._compiled = compile_losses(self._lose, self.model, terms, self.typical_batches(), mode)

    def training_step(self, batch: SceneGraph) -> Step:
        return self._step(batch, *(self._compiled or self._lose)(self.model, batch, _shares(batch)))

    def validation_step(self, batch: SceneGraph) -> Step:
        prediction = predict(self.model, _without_labels(batch))
        step = self._step(batch, *self._losses_of(prediction, batch, _shares(batch)))
        batch.pose_step_s = self.model.features.pose_step_s
        with torch.autocast(batch.target.device.type, enabled=False):
            values = {
                name: _for_each_sample(term, prediction, batch, f"metrics: {name}")
                for name, term in self._metric_terms.items()
            }
        # A sample at the very end of its log has no target, so it has no error either.
        has_target, is_whole = batch.target_valid.any(dim=1), batch.target_valid.all(dim=1)
        inputs = {name: (value, has_target) for name, value in values.items()}
        inputs |= {name: (values[same], is_whole) for name, same in self._on_whole_targets.items()}
        inputs |= {
            f"{dataset}/{name}": (value, counted & (batch.dataset == place))
            for place, dataset in enumerate(self._datasets)
            for name, (value, counted) in inputs.items()
        }
        return replace(step, metric_inputs=inputs)

    def _step(self, batch: SceneGraph, loss: Tensor, terms: Tensor) -> Step:
        logs = {"terms": dict(zip(self.losses, terms, strict=True))}
        return Step(loss, batch.num_graphs, logs, batch.names if "names" in batch else ())

    def _lose(self, model: Model, batch: SceneGraph, shares: Tensor) -> tuple[Tensor, Tensor]:
        return self._losses_of(predict(model, batch), batch, shares)

    def _losses_of(self, prediction: Prediction, batch: SceneGraph, shares: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and its terms without their weights or a gradient."""
        values = [
            _for_each_sample(term, prediction, batch, f"loss.{name}")
            for name, (_, term) in self.losses.items()
        ]
        terms = (torch.stack(values) * shares).sum(dim=1)
        weighted = [
            weight * term for (weight, _), term in zip(self.losses.values(), terms.unbind(), strict=True)
        ]
        return torch.stack(weighted).sum(), terms.detach()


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


def _for_each_sample(term: Term, prediction: Prediction, batch: SceneGraph, owner: str) -> Tensor:
    """Any other shape would broadcast against the samples' weights, and so lose them."""
    samples = batch.target.size(0)
    try:
        value: Any = term(prediction, batch)
    except AttributeError as error:
        if not (missing := re.fullmatch(r"'GlobalStorage' object has no attribute '(\w+)'", str(error))):
            raise
        raise InputError(f"{owner} reads {missing[1]}, which these features do not have.") from error
    if not isinstance(value, Tensor) or not any(
        value.shape == shape for shape in ((), (samples,), (samples, 1))
    ):
        given = list(value.shape) if isinstance(value, Tensor) else type(value).__name__
        raise InputError(
            f"{owner} must return a tensor with a value for each sample, [{samples}], not {given}."
        )
    return value.flatten().expand(samples)


def loss_terms(kind: type[Model], losses: Losses) -> dict[str, tuple[float, Term]]:
    """By name, each term's weight and function: the model's own, changed and added to by `losses`."""
    terms: dict[str, tuple[float, Term]] = {}
    for name, given in [*kind.loss_weights.items(), *losses.items()]:
        if isinstance(given, tuple) or callable(given):
            term, weight = given if isinstance(given, tuple) else (given, 1.0)
        elif name in terms or name in LOSSES:
            term, weight = terms[name][1] if name in terms else LOSSES[name], given
        else:
            known = dict.fromkeys([*LOSSES, *terms])
            raise InputError(f"loss.{name}: the terms are {', '.join(known)}.{did_you_mean(name, known)}")
        check(Finite, f"loss.{name}", float(weight))
        terms[name] = float(weight), term
    terms = {name: (weight, term) for name, (weight, term) in terms.items() if weight}
    require(bool(terms), "loss", dict(losses), "leaves no term to train on")
    return terms


class MaskedMean(Metric):
    """torchmetrics' own mean either drops NaN or, told not to, ignores the weights."""

    total: Tensor
    count: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("total", torch.zeros((), dtype=torch.float64), "sum")
        self.add_state("count", torch.zeros((), dtype=torch.int64), "sum")

    def update(self, values: Tensor, counted: Tensor) -> None:
        self.total += torch.where(counted, values.double(), 0).sum()
        self.count += counted.sum()

    def compute(self) -> Tensor:
        return self.total / self.count
