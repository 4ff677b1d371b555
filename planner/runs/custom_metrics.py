"""The user's own metrics, each under the name of its column in a run's scores."""

from collections.abc import Mapping, Sequence

from planner.runs.run import NAME_COLUMNS, REMARK_COLUMNS
from planner.runs.scores import DATA, GROUP, LENGTH
from planner.scoring.rollout import MODES
from planner.scoring.rules import RULES
from planner.scoring.score import CustomMetric
from planner.scoring.weights import metric_weights
from planner.support.errors import InputError
from planner.support.plugins import by_name

Metrics = CustomMetric | Sequence[CustomMetric] | Mapping[str, CustomMetric]
_TAKEN_COLUMNS = {
    *NAME_COLUMNS,
    "score",
    *RULES,
    *REMARK_COLUMNS,
    *(LENGTH, GROUP, DATA),
    *(name for m in MODES for name in metric_weights(m, hard_cases=True)),
}


def named_metrics(metrics: Metrics) -> dict[str, CustomMetric]:
    named = by_name(metrics, "metrics")
    for name, metric in named.items():
        if not callable(metric):
            raise InputError(f"metrics: {name} is not a function that takes a Rollout.")
        if name in _TAKEN_COLUMNS:
            raise InputError(
                f"metrics: the scores already have a column {name}. Give the metric another name."
            )
    return named
