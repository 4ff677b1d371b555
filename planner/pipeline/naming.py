"""Gives planners and metrics, however they were passed, the names that a run shows."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from planner.pipeline.run import NAME_COLUMNS, REMARK_COLUMNS
from planner.planners import PLANNERS, planner_class
from planner.scoring.rollout import MODES
from planner.scoring.score import CustomMetric, metric_weights
from planner.simulation import PlannerFactory
from planner.support.errors import InputError

Planners = str | PlannerFactory | Sequence[str | PlannerFactory] | Mapping[str, str | PlannerFactory]
Metrics = CustomMetric | Sequence[CustomMetric] | Mapping[str, CustomMetric]

_BUILT_IN_NAMES = {place: name for name, place in PLANNERS.items()}
_TAKEN_COLUMNS = {
    *NAME_COLUMNS,
    "score",
    *REMARK_COLUMNS,
    *(name for m in MODES for name in metric_weights(m)),
}


def named_planners(planners: Planners) -> dict[str, PlannerFactory]:
    named = _named(planners, "planner")
    if not named:
        raise InputError("planner: none was given.")
    for name, given in named.items():
        is_instance = not isinstance(given, type) and (hasattr(given, "plan") or hasattr(given, "plan_batch"))
        if is_instance or not (isinstance(given, str) or callable(given)):
            raise InputError(
                f"planner={name}: pass the class, or a functools.partial of it, not an instance."
            )
    return {name: planner_class(given) if isinstance(given, str) else given for name, given in named.items()}


def is_built_in(factory: PlannerFactory) -> bool:
    kind = factory.func if isinstance(factory, partial) else factory
    return isinstance(kind, type) and kind.__module__.startswith("planner.planners.")


def named_metrics(metrics: Metrics) -> dict[str, CustomMetric]:
    named = _named(metrics, "metrics")
    for name, metric in named.items():
        if not callable(metric):
            raise InputError(f"metrics: {name} is not a function that takes a Rollout.")
        if name in _TAKEN_COLUMNS:
            raise InputError(
                f"metrics: the scores already have a column {name}. Give the metric another name."
            )
    return named


def _named(given: Any, key: str) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return {str(name): value for name, value in given.items()}
    listed = list(given) if isinstance(given, list | tuple) else [given]
    names = [_name_of(value) for value in listed]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{key}: two are called {repeated[0]}. Pass a mapping that names each.")
    return dict(zip(names, listed, strict=True))


def _name_of(value: str | Callable) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, partial):
        return _name_of(value.func)
    name = getattr(value, "__name__", type(value).__name__)
    return _BUILT_IN_NAMES.get(f"{getattr(value, '__module__', '')}:{name}", name)
