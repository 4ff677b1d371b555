"""torchmetrics metrics over all processes, each kept apart from the others' failures."""

import copy
import logging
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from planner.support.errors import InputError, did_you_mean
from planner.trainer.aggregation import flatten
from planner.trainer.distributed import ProcessGroup
from planner.trainer.loading import to_device

log = logging.getLogger(__name__)

_MAX_VALUES = 1024


class MetricSet:
    """Fresh copies of a task's metrics, for one pass over the data.

    torchmetrics' own synchronisation hangs when one process raises, and changes dtypes when one has
    no data. So states are exchanged here, in one message, and merged by each metric's own rules.
    """

    def __init__(self, metrics: Mapping[str, nn.Module], group: ProcessGroup) -> None:
        self.group = group
        self.metrics: dict[str, Any] = {
            name: copy.deepcopy(metric).to(group.device) for name, metric in metrics.items()
        }
        for metric in self.metrics.values():
            metric.reset()
            for part in _stateful_parts(metric):
                part.distributed_available_fn = lambda: False
        self.failures: dict[str, str] = {}
        self._fed: set[str] = set()

    def update(self, inputs: Mapping[str, Any]) -> None:
        for name, arguments in inputs.items():
            if name not in self.metrics:
                hint = did_you_mean(name, self.metrics)
                raise InputError(f"Step.metric_inputs names {name!r}, which is not in Task.metrics.{hint}")
            if name not in self.failures:
                with self._isolated(name):
                    self.metrics[name].update(*arguments if isinstance(arguments, tuple) else [arguments])
                    self._fed.add(name)

    def compute(self) -> dict[str, float]:
        """Flat values, the same on every process. A metric that raised is NaN, and is in `failures`."""
        states = self.group.all_gather({name: self._state(name) for name in self._fed})
        self._share_failures()
        own: dict[str, dict[str, float]] = {}
        for name, metric in self.metrics.items():
            holders = [rank for rank, state in enumerate(states) if name in state]
            # A metric may learn its mode in `update`, so a process that saw data computes it.
            if name not in self.failures and holders[:1] == [self.group.rank]:
                with self._isolated(name):
                    if len(holders) > 1:
                        held = [states[rank][name] for rank in holders]
                        _merge_states(metric, to_device(held, self.group.device))
                    own[name] = _numbers(name, metric.compute())
        computed = {name: values for part in self.group.all_gather(own) for name, values in part.items()}
        self._share_failures()

        results: dict[str, float] = {}
        for name in self.metrics:
            results |= computed.get(name, {name: float("nan")})
            if self.group.is_main and name in self.failures:
                log.error("Metric %r failed, and is reported as NaN:\n%s", name, self.failures[name])
            elif self.group.is_main and name not in computed:
                log.warning("Metric %r is NaN: no Step.metric_inputs named it.", name)
        return results

    def _state(self, name: str) -> list[dict[str, Any]]:
        if self.group.size == 1:
            return []
        states = [part.metric_state for part in _stateful_parts(self.metrics[name])]
        return to_device(states, torch.device("cpu"))

    def _share_failures(self) -> None:
        for failures in reversed(self.group.all_gather(dict(self.failures))):
            self.failures |= failures

    @contextmanager
    def _isolated(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception:
            self.failures[name] = traceback.format_exc()


def _stateful_parts(metric: nn.Module) -> list[Any]:
    """A metric, and those inside it if it is a wrapper, a composition or a collection."""
    from torchmetrics import Metric  # slow to import, and a task without metrics never needs it

    return [part for part in metric.modules() if isinstance(part, Metric)]


def _merge_states(metric: nn.Module, states: list[list[dict[str, Any]]]) -> None:
    from torchmetrics.utilities import dim_zero_cat

    for part, *by_rank in zip(_stateful_parts(metric), *states, strict=True):
        for name, reduce in part._reductions.items():
            values = [state[name] for state in by_rank]
            merged: Any
            if isinstance(values[0], list):
                merged = [item for value in values for item in value]
            else:
                merged = values if reduce is dim_zero_cat else torch.stack(values)
            # Lists stay lists under concatenation, as they are when one process computes alone.
            keep = reduce is None or (reduce is dim_zero_cat and isinstance(values[0], list))
            setattr(part, name, merged if keep else reduce(merged))


def _numbers(name: str, result: Any) -> dict[str, float]:
    """Flat floats. The elements of a vector or tuple are named by their index."""

    def nest(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            value = value.item() if value.numel() == 1 else value.tolist()
        if isinstance(value, tuple | list):
            value = dict(enumerate(value))
        if isinstance(value, Mapping):
            return {key: nest(item) for key, item in value.items()}
        return float(value)

    numbers = flatten({name: nest(result)})
    if len(numbers) > _MAX_VALUES:
        raise ValueError(f"It gave {len(numbers)} values; at most {_MAX_VALUES} can be logged.")
    return numbers
