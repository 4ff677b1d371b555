"""What a user gives the trainer: a task, data, and perhaps a hook."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Protocol, runtime_checkable

import numpy as np
from torch import Tensor, nn

from planner.support.record import Record
from planner.trainer.distributed import ProcessGroup


@dataclass(frozen=True)
class Step:
    """What a task measured on one batch.

    Attributes:
        loss: The mean over the batch's samples.
        size: How many samples that is; the batch's weight in gradients and averages.
        logs: More means over those samples, nested to any depth.
        ids: The samples' names, read only if the step turns out non-finite.
        metric_inputs: For a name in `Task.metrics`, the arguments of that metric's `update`:
            a tuple, or one argument alone. Used in validation and test.
    """

    loss: Tensor
    size: int
    logs: Mapping[str, Any] = field(default_factory=dict)
    ids: Sequence[Any] | np.ndarray | Tensor = ()
    metric_inputs: Mapping[str, Any] = field(default_factory=dict)


class Task(ABC):
    """A model and how to measure it. A subclass sets `model` and defines `training_step`.

    Attributes:
        model: Everything that is trained. Its `state_dict` is a checkpoint's `model`.
        metrics: torchmetrics metrics by name, fed by `Step.metric_inputs`.
        metadata: JSON values kept in every checkpoint. A run resumes only with the same ones, but for keys
            that start with an underscore.
    """

    model: nn.Module
    metrics: Mapping[str, nn.Module] = MappingProxyType({})
    metadata: Mapping[str, Any] = MappingProxyType({})
    record: Record = Record()  # its part of each checkpoint's. A run resumes only on the same inputs
    kept: nn.Module | None = None  # weights that are no part of the model, and that resuming needs

    @abstractmethod
    def training_step(self, batch: Any) -> Step:
        """Run the model on a batch, which is already on the model's device."""

    def validation_step(self, batch: Any) -> Step:
        """The same in evaluation mode, without gradients. Also used by `Trainer.test`."""
        return self.training_step(batch)

    def evaluate(self) -> Mapping[str, Any]:
        """Nested scores that do not come from batches. Runs at each validation, on rank 0 alone."""
        return {}

    def prepare_evaluation(self, group: ProcessGroup, should_stop: Callable[[], bool]) -> None:  # noqa: B027
        """Runs on every rank, for work that they divide and whose result `evaluate` then gives."""

    def compile(self, mode: str | None = None) -> None:
        """Called under `trainer.compile`, in each process. Override it to compile the losses too.

        `mode` is `torch.compile`'s, and is passed only under `trainer.cuda_graphs`.
        """
        self.model.compile(dynamic=True, mode=mode)  # in place, so that the weights keep their names


@runtime_checkable
class Samples(Protocol):
    """Data with random access, which the trainer shuffles, shares out and resumes mid-epoch.

    Two attributes are optional, each an array with a number for each sample: `sizes`, its cost
    (such as a graph's nodes), and `weights`, its relative chance of being drawn, with replacement.
    """

    def __len__(self) -> int: ...

    def batch(self, indices: np.ndarray, seeds: np.ndarray) -> Any:
        """Build a batch, drawing anything random about a sample from its seed (int64, not negative)."""


Data = Samples | Iterable[Any] | Callable[[int, int], Iterable[Any]]
"""Samples, a stream of batches, or a function from (rank, process count) to that rank's stream."""


@dataclass(frozen=True)
class Pause:
    """What a hook is told. Once `should_stop()` is true it may return early, and is called again on resuming."""

    step: int
    should_stop: Callable[[], bool]
    group: ProcessGroup


class Hook(Protocol):
    """Runs in every process as the run starts or resumes, and after each of `steps`, once that is saved.

    It may change what the training `Samples` give, but not their number.
    """

    @property
    def steps(self) -> Collection[int]: ...

    def __call__(self, pause: Pause) -> None: ...
