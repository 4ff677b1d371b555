"""Nested dictionaries of numbers: merging, flattening and averaging them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from planner.support.errors import InputError
from planner.trainer.task import Step

Reducer = Callable[[Sequence[float]], Any]


def mean(values: Sequence[float]) -> float:
    return sum(values) / len(values)


def merge_metrics(
    logs: Iterable[Mapping[str, Any]],
    reducers: Mapping[str, Any] | None = None,
    default: Reducer = mean,
) -> dict[str, Any]:
    """Merge nested dictionaries into one, reducing the values that share a path.

    Leaves are numbers, NumPy scalars or one-element tensors, and come out as floats. A key may be
    missing from some dictionaries. `reducers` is nested in the same way; a function given for a
    branch applies to all of it, and `default` to the rest. A NaN makes its result NaN.

    >>> merge_metrics([{"a": {"b": 1}, "n": 2}, {"a": {"b": 3}, "n": 5}], {"n": sum})
    {'a': {'b': 2.0}, 'n': 7.0}
    """
    return _merge(list(logs), reducers or {}, default, "")


def _merge(values: list[Any], reducer: Any, default: Reducer, path: str) -> Any:
    branches = sum(isinstance(value, Mapping) for value in values)
    if branches == len(values):
        if callable(reducer):
            reducer, default = {}, reducer
        children = defaultdict(list)
        for value in values:
            for key, child in value.items():
                children[key].append(child)
        return {
            key: _merge(group, reducer.get(key, default), default, f"{path}/{key}" if path else str(key))
            for key, group in children.items()
        }
    if branches:
        raise InputError(f"Metric {path!r} is a dictionary in one log and a number in another.")
    if not callable(reducer):
        raise InputError(f"Metric {path!r} is a number, but its reducer is not a function.")
    numbers = read_back([scalar(value, path) for value in values])
    # Python's min and max keep or drop a NaN according to where it stands.
    return float("nan") if np.isnan(numbers).any() else float(reducer(numbers))


def scalar(value: Any, name: str) -> float | torch.Tensor:
    """A leaf as a float, or as a tensor of its own if reading it would wait for a device."""
    if isinstance(value, torch.Tensor) and value.numel() == 1:
        value = value.detach().reshape(())
        return float(value) if value.is_cpu else value.clone()  # some devices have no float64
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    if isinstance(value, int | float):
        return float(value)
    found = f"has shape {tuple(value.shape)}" if hasattr(value, "shape") else f"is {value!r}"
    raise InputError(f"Metric {name!r} must be a single number, but {found}.")


def read_back(values: Sequence[float | torch.Tensor]) -> list[float]:
    """Results of `scalar` as floats, waiting once for each device and dtype."""
    alike = defaultdict(list)
    for value in values:
        if isinstance(value, torch.Tensor):
            alike[value.device, value.dtype].append(value)
    read = {kind: map(float, torch.stack(tensors).tolist()) for kind, tensors in alike.items()}
    return [
        next(read[value.device, value.dtype]) if isinstance(value, torch.Tensor) else value
        for value in values
    ]


def read_rows(rows: Sequence[Mapping[str, float | torch.Tensor]]) -> list[dict[str, float]]:
    numbers = iter(read_back([value for row in rows for value in row.values()]))
    return [{name: next(numbers) for name in row} for row in rows]


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Join nested keys with slashes."""
    return join(
        flatten(value, f"{prefix}{key}/") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
        for key, value in nested.items()
    )


def join(parts: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """The union of flat dictionaries, in which no value may replace another."""
    joined: dict[str, Any] = {}
    for part in parts:
        if clashes := joined.keys() & part.keys():
            raise InputError(f"Metric {min(clashes)!r} is logged twice. Give one of the two another name.")
        joined.update(part)
    return joined


def step_values(step: Step) -> dict[str, float | torch.Tensor]:
    """A step's loss and logs under flat names, cut loose from the autograd graph."""
    values = join([{"loss": step.loss}, flatten(step.logs)])
    return {name: scalar(value, name) for name, value in values.items()}


class WeightedMeans:
    """Running means by name. A name is averaged over the samples that reported it."""

    def __init__(self, totals: Mapping[str, tuple[float, float]] | None = None) -> None:
        self.totals = dict(totals or {})

    def add(self, values: Mapping[str, float], weight: float) -> None:
        for name, value in values.items():
            total, count = self.totals.get(name, (0.0, 0.0))
            self.totals[name] = total + value * weight, count + weight

    def take(self) -> dict[str, float]:
        """The means so far; the next ones start afresh."""
        totals, self.totals = self.totals, {}
        return {name: total / count for name, (total, count) in totals.items()}
