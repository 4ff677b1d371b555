"""Imitation of logged driving, as a task and samples for the trainer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from planner.cache.reader import Cache
from planner.datasets.dataset import short_hash
from planner.features.feature_set import Augmentation, Sample
from planner.models.batch import SceneGraph, collate, mark_counts
from planner.models.losses import Term
from planner.models.metrics import BASELINE, DEVKIT_ERRORS, ERRORS, WHOLE, MaskedMean, errors
from planner.models.model import Model, Prediction
from planner.support.errors import InputError
from planner.trainer import Step, Task


@dataclass(frozen=True)
class CachedSamples:
    """Some rows of a cache, in the form that the trainer shuffles and shares out."""

    cache: Cache
    rows: np.ndarray
    augmentation: Augmentation | None = None
    weights: np.ndarray | None = None  # each sample's chance of being drawn
    loss_weights: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def sizes(self) -> np.ndarray:
        samples = self.cache.contents.samples
        return samples.lane_nodes[self.rows] + samples.agents[self.rows] + 1

    def digest(self) -> str:
        """Tells these samples from any others, wherever their cache is."""
        tokens = self.cache.contents.samples.token[self.rows]
        return short_hash(len(tokens), int((tokens * np.arange(1, len(tokens) + 1, dtype=np.uint64)).sum()))

    def named_sample(self, row: int, seed: int) -> tuple[str, Sample]:
        return self.cache.name(row), self.cache.sample(row, self.augmentation, seed)

    def batch(self, indices: np.ndarray, seeds: np.ndarray) -> SceneGraph:
        names, samples = zip(
            *map(self.named_sample, self.rows[indices].tolist(), seeds.tolist()), strict=True
        )
        graph = collate(samples)
        graph.names = np.array(names)
        if self.loss_weights is not None:
            graph.loss_weight = torch.from_numpy(self.loss_weights[indices].astype(np.float32))
        return graph


class PlanningTask(Task):
    """`losses` maps a name to a weight and a term; `metrics` are the user's own, with the same signature."""

    def __init__(
        self,
        model: Model,
        losses: Mapping[str, tuple[float, Term]],
        metrics: Mapping[str, Term] | None = None,
        metadata: Mapping[str, Any] | None = None,
        closed_loop: Callable[[Model], Mapping[str, Any]] | None = None,
    ) -> None:
        self.model: Model = model
        self.losses, self.own_metrics, self.closed_loop = dict(losses), dict(metrics or {}), closed_loop
        self.metadata = dict(metadata or {})
        further = {"default": (BASELINE, f"{WHOLE}ade", WHOLE + BASELINE), "devkit": DEVKIT_ERRORS}.get(
            model.features.name, ()
        )
        if taken := self.own_metrics.keys() & {*ERRORS, *further, "loss"}:
            raise InputError(f"metrics: there is a built-in {min(taken)} already. Give yours another name.")
        self.metrics = {name: MaskedMean() for name in (*ERRORS, *further, *self.own_metrics)}
        self._compiled: Callable[[SceneGraph], Any] | None = None

    def compile(self) -> None:
        """The model itself stays as it is, so driving with it compiles nothing."""
        self._compiled = torch.compile(self._predict_and_lose)

    def training_step(self, batch: SceneGraph) -> Step:
        return self._step(batch)[1]

    def validation_step(self, batch: SceneGraph) -> Step:
        (prediction, step), features = self._step(batch), self.model.features
        with torch.autocast(batch.target.device.type, enabled=False):
            values = errors(prediction, batch, features.pose_step_s)
            for name, metric in self.own_metrics.items():
                values[name] = _for_each_sample(metric(prediction, batch), batch, f"metrics: {name}")
        # A sample at the very end of its log has no target, so it has no error either.
        has_target, is_whole = batch.target_valid.any(dim=1), batch.target_valid.all(dim=1)
        inputs = {name: (value, has_target) for name, value in values.items()}
        for name in filter(lambda name: WHOLE + name in self.metrics, ("ade", BASELINE)):
            inputs[WHOLE + name] = values[name], is_whole
        return replace(step, metric_inputs=inputs)

    def evaluate(self) -> Mapping[str, Any]:
        return self.closed_loop(self.model) if self.closed_loop else {}

    def _step(self, batch: SceneGraph) -> tuple[Prediction, Step]:
        run = self._compiled if self._compiled and mark_counts(batch) else self._predict_and_lose
        prediction, loss, terms = run(batch)
        names = batch.names if "names" in batch else ()
        return prediction, Step(loss, batch.num_graphs, {"terms": terms}, names)

    def _predict_and_lose(self, batch: SceneGraph) -> tuple[Prediction, Tensor, dict[str, Tensor]]:
        """Only the loss carries a gradient."""
        prediction = Prediction.of(self.model(batch))
        shape = prediction.trajectories.shape
        if (shape[0], *shape[2:]) != batch.target.shape:
            wanted = list(batch.target.shape)
            raise InputError(
                f"model={type(self.model).__name__}: a trajectory tensor must have the shape {wanted}."
            )
        scale = batch.loss_weight if "loss_weight" in batch else 1.0
        terms = {
            name: (_for_each_sample(term(prediction, batch), batch, f"loss.{name}") * scale).mean()
            for name, (_, term) in self.losses.items()
        }
        loss = torch.stack([weight * terms[name] for name, (weight, _) in self.losses.items()]).sum()
        detached: Any = [None if part is None else part.detach() for part in prediction]
        return Prediction(*detached), loss, {name: value.detach() for name, value in terms.items()}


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
