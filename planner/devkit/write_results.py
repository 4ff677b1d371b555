"""Writing runs as nuplan-devkit's result files."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from planner.devkit.read_results import AGGREGATES, FINAL, MARK, METRICS, MODES, RUNNER_REPORT, Row
from planner.devkit.scripts.arguments import read_table
from planner.planners import PLANNERS
from planner.runs.run import Run
from planner.scoring.open_loop import evaluated_samples
from planner.scoring.result import Metric
from planner.scoring.rollout import Rollout
from planner.scoring.rules import RULES
from planner.support.files import atomic_write

_RUNTIMES: dict[str, Callable[[np.ndarray], Any]] = {"mean": np.mean, "median": np.median, "std": np.std}


def write_devkit_results(runs: Sequence[Run], folder: Path, started: datetime) -> None:
    """For runs in one mode, which a command began to run at `started`."""
    labels, span = read_table("metrics"), (started.timestamp(), datetime.now().timestamp())
    by_metric: dict[str, list[Row]] = defaultdict(list)
    aggregated, reports = [], []
    for run in runs:
        usual = PLANNERS[run.planner].__name__ if run.planner in PLANNERS else run.planner
        planner, scores = run.summary.get("own_name") or usual, []
        for rollout, result in run:
            names = {"log_name": rollout.log_name, "scenario_name": rollout.scenario}
            names |= {"scenario_type": rollout.scenario_type, "planner_name": planner}
            official = {name: metric for name, metric in result.metrics.items() if name not in RULES}
            for metric in official.values():
                by_metric[metric.name].append(names | _metric_row(metric, rollout, labels))
            numbers = {name: official[name].score for name in sorted(official)}
            numbers["score"] = result.score
            scores.append((rollout.scenario_type, rollout.scenario, rollout.log_name, numbers))
            reports.append(_report_row(names, span, None, rollout.planner_time_s))
        for failure in run.failures:
            names = {"scenario_name": failure.scenario, "planner_name": planner, "log_name": failure.log_name}
            reports.append(_report_row(names, span, failure.reason, None))
        aggregated += _aggregate_rows(planner, sorted(scores, key=lambda score: score[:3]))

    for name, rows in by_metric.items():
        rows.sort(key=lambda row: (row["planner_name"], row["scenario_type"], row["scenario_name"]))
        _write(folder / METRICS / f"{name}.parquet", rows)
    _write(folder / RUNNER_REPORT, reports)
    if aggregated:
        mode = next(name for name, ours in MODES.items() if ours == runs[0].mode)
        name = f"{mode}_weighted_average_metrics_{started:%Y.%m.%d.%H.%M.%S}.parquet"
        _write(folder / AGGREGATES / name, aggregated)


def _metric_row(metric: Metric, rollout: Rollout, labels: Mapping[str, Any]) -> Row:
    own, score = labels["metrics"][metric.name], metric.score
    if metric.statistics.get("number_of_all_at_fault_collisions") == 0:
        score = 1  # the devkit's is an integer then, and so is its column
    row = {
        "metric_computator": own.get("computator", metric.name),
        "metric_statistics_name": metric.name,
        "metric_score": score,
        "metric_score_unit": own.get("score"),
        "metric_category": own["category"],
    }
    for name, value in metric.statistics.items():
        kind, *unit = next(label for glob, label in labels["statistics"].items() if fnmatchcase(name, glob))
        row[f"{name}_stat_type"], row[f"{name}_stat_unit"] = kind, unit[0] if unit else own["unit"]
        row[f"{name}_stat_value"] = value
    series = dict.fromkeys(("unit", "timestamps", "values", "selected_frames"))
    if metric.series is not None:
        frames = list(evaluated_samples(rollout)) if rollout.mode == "open_loop" else None
        time_us = rollout.time_us if frames is None else rollout.time_us[frames]
        series.update(unit=own["series"], timestamps=time_us, values=metric.series, selected_frames=frames)
    return row | {f"time_series_{name}": value for name, value in series.items()}


def _aggregate_rows(planner: str, scores: Sequence[tuple[str, str, str, Row]]) -> list[Row]:
    """A row for each scenario; one for each type, whose metrics are sums; and the means over all scenarios."""

    def row(scenario: str, log_name: str | None, kind: str, count: float | None) -> Row:
        names = {"scenario": scenario, "log_name": log_name, "scenario_type": kind, "num_scenarios": count}
        return names | {"planner_name": planner, "aggregator_type": "weighted_average"}

    def total(name: str, members: Sequence[Row], divisor: int) -> Row:
        keys = [key for key, value in members[0].items() if value is not None]
        sums = {key: math.fsum(member[key] for member in members) for key in keys}
        totals = {key: value / (len(members) if key == "score" else divisor) for key, value in sums.items()}
        return row(name, None, name, float(len(members))) | totals

    by_type = defaultdict(list)
    for scenario_type, *_, numbers in scores:
        by_type[scenario_type].append(numbers)
    rows = [row(token, log_name, kind, None) | numbers for kind, token, log_name, numbers in scores]
    rows += [total(name, members, 1) for name, members in by_type.items()]
    return [*rows, total(FINAL, [numbers for *_, numbers in scores], len(scores))] if scores else []


def _report_row(names: Row, span: tuple[float, float], error: str | None, times_s: np.ndarray | None) -> Row:
    """Scenarios run in step, so each has the command's start and end, and its planner's time as its duration."""
    row = {"succeeded": error is None, "error_message": error, "start_time": span[0], "end_time": span[1]}
    row |= {key: names[key] for key in ("scenario_name", "planner_name", "log_name")}
    for name, summary in _RUNTIMES.items():
        row[f"compute_trajectory_runtimes_{name}"] = None if times_s is None else float(summary(times_s))
    return row | {"duration": None if times_s is None else float(times_s.sum())}


def _write(path: Path, rows: Sequence[Row]) -> None:
    """With pandas' types: columns in order of first appearance, and integers as floats where any is missing."""
    columns = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        column = pa.array([row.get(name) for row in rows])
        has_gaps = column.null_count and column.type == pa.int64()
        columns[name] = column.cast(pa.float64()) if has_gaps else column
    with atomic_write(path) as file:
        pq.write_table(pa.table(columns, metadata=MARK), file)
