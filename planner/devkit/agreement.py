"""Where a run of ours and one of nuplan-devkit differ, metric by metric."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from planner.datasets.selection.filter import ScenarioFilter
from planner.devkit.read_results import DevkitResult, Row
from planner.runs.run import Run
from planner.scoring.weights import metric_weights
from planner.support.errors import InputError, some_of

TOLERANCE = 1e-6


class Difference(NamedTuple):
    scenario: str
    log_name: str
    metric: str
    devkit: float
    ours: float


@dataclass(frozen=True)
class Agreement:
    compared: dict[str, int]  # by metric: the scenarios for which both have a value
    differences: list[Difference]  # the largest first
    unchecked: list[str]  # what was asked for and could not be compared

    @property
    def is_whole(self) -> bool:
        return not (self.differences or self.unchecked)


def scenarios_of(result: DevkitResult, wanted: ScenarioFilter) -> ScenarioFilter:
    """Selects those that the devkit scored, as far as a resolved filter lets them through."""
    limits = {
        "scenario": wanted.scenario_tokens,
        "log_name": wanted.log_names,
        "scenario_type": wanted.scenario_types,
    }
    allowed = {key: set(values) for key, values in limits.items() if values}
    rows = [row for row in _scored(result) if all(row[key] in values for key, values in allowed.items())]
    if not rows:
        cause = "none that scenario_filter selects" if _scored(result) else "none"
        raise InputError(f"{result.path}: of {result.planner}'s scenarios, it has the metrics of {cause}.")
    tokens, logs, types = (tuple(sorted({row[key] for row in rows})) for key in limits)
    # A frame may have several types, and the one that is chosen decides the scenario's start and length.
    return replace(
        wanted, scenario_tokens=tokens, log_names=logs, scenario_types=None if "unknown" in types else types
    )


def agreement(result: DevkitResult, run: Run) -> Agreement:
    ours = {(row["log_name"], row["scenario"]): row for row in run.scores.to_pylist() if row["error"] is None}
    compared, differences = dict.fromkeys(["score", *metric_weights(result.mode)], 0), []
    for theirs in _scored(result):
        if (row := ours.get((theirs["log_name"], theirs["scenario"]))) is None:
            continue
        for metric in compared:
            if theirs[metric] is not None:
                compared[metric] += 1
                if not abs(row[metric] - theirs[metric]) <= TOLERANCE:
                    differences.append(
                        Difference(row["scenario"], row["log_name"], metric, theirs[metric], row[metric])
                    )
    summary, lacking = run.summary, [metric for metric, count in compared.items() if count < len(ours)]
    gaps = {
        "scenarios that failed here": summary["failed"],
        "scenarios that the data lacks": len(summary["missing_tokens"]),
        "logs that could not be read": len(summary["failed_logs"]),
        "metrics that the devkit's files lack for some scenario": some_of(lacking),
    }
    unchecked = [f"{what}: {which}" for what, which in gaps.items() if which]
    return Agreement(compared, sorted(differences, key=lambda one: -abs(one.ours - one.devkit)), unchecked)


def _scored(result: DevkitResult) -> list[Row]:
    metrics = metric_weights(result.mode)
    return [row for row in result.scores.to_pylist() if any(row[name] is not None for name in metrics)]
