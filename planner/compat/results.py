"""Reading the result files of nuplan-devkit."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from planner.pipeline.run import NAME_COLUMNS, REMARK_COLUMNS
from planner.scoring.rollout import Mode
from planner.scoring.score import metric_weights
from planner.support.errors import InputError, some_of
from planner.support.tables import open_parquet

MODES: dict[str, Mode] = {
    "open_loop_boxes": "open_loop",
    "closed_loop_nonreactive_agents": "nonreactive",
    "closed_loop_reactive_agents": "reactive",
}
AGGREGATES, METRICS, RUNNER_REPORT, FINAL = (
    "aggregator_metric",
    "metrics",
    "runner_report.parquet",
    "final_score",
)
_NEEDED = {"scenario", "log_name", "scenario_type", "num_scenarios", "planner_name", "score"}

Row = dict[str, Any]


@dataclass(frozen=True)
class DevkitResult:
    """One planner in one mode."""

    path: Path  # the aggregator's file
    planner: str  # with the labels that tell it from the file's others, if several runs were joined
    mode: Mode
    scores: pa.Table  # the columns of a run's scores.parquet; no rows if the file has only final scores
    score: float | None
    scored: int  # how many scenarios `score` and `metrics` are the means of
    metrics: dict[str, float | None]


def is_devkit_results(path: str | Path) -> bool:
    """Whether `path` is a Parquet file, or a folder with aggregated scores in it or a few levels below."""
    return bool(_aggregates(Path(path)))


def read_devkit_results(path: str | Path) -> list[DevkitResult]:
    """Each planner and mode of an output folder or of an aggregator's file."""
    files = _aggregates(Path(path))
    if not files:
        raise InputError(f"{path}: holds no {AGGREGATES}/*.parquet of nuplan-devkit.")
    # Aggregating again adds a file with a later time in its name.
    newest = {(file.parent, r.planner, r.mode): r for file in files for r in _read_aggregate(file)}
    return list(newest.values())


def devkit_results_beside(path: Path, ours: Sequence[Path]) -> list[DevkitResult]:
    """Those below `path`, if any, but for the copies that the devkit's scripts here write above a run of ours."""
    found = read_devkit_results(path) if is_devkit_results(path) else []
    taken = {folder for run in ours for folder in (run, *run.parents)}
    return [result for result in found if result.path.parent.parent not in taken]


def _aggregates(path: Path) -> list[Path]:
    if path.is_file():
        return [path] if path.suffix == ".parquet" else []
    if path.name == AGGREGATES:
        return sorted(path.glob("*.parquet"))
    below = ("*/" * depth + f"{AGGREGATES}/*.parquet" for depth in range(1, 4))
    own = sorted(path.glob(f"{AGGREGATES}/*.parquet"))
    return own or sorted(file for pattern in below for file in path.glob(pattern))


def _read_rows(path: Path, needed: set[str]) -> list[Row]:
    try:
        with open_parquet(path) as parquet:
            table = parquet.read(use_threads=False)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path}: not a readable Parquet file ({error}).") from error
    if lacking := needed - set(table.column_names):
        raise InputError(f"{path}: not a result file of nuplan-devkit; it lacks {some_of(sorted(lacking))}.")
    return table.to_pylist()


def _read_aggregate(path: Path) -> list[DevkitResult]:
    groups: dict[tuple[str, Mode], list[Row]] = defaultdict(list)
    for row in _read_rows(path, _NEEDED):
        groups[_label(row), _mode(path, row)].append(row)
    if not groups:
        raise InputError(f"{path}: holds no score.")
    report = path.parent.parent / RUNNER_REPORT
    has_report = path.parent.name == AGGREGATES and report.exists()
    runs = (
        _read_rows(report, {"succeeded", "scenario_name", "log_name", "planner_name"}) if has_report else []
    )
    failures = [run for run in runs if not run["succeeded"]]
    return [_result(path, planner, mode, rows, failures) for (planner, mode), rows in groups.items()]


def _label(row: Row) -> str:
    """Users join the files of many runs, and tell them apart by text columns of their own."""
    own = _NEEDED | {"aggregator_type"}
    added = [value for key, value in row.items() if key not in own and isinstance(value, str)]
    return " ".join([str(row["planner_name"]), *(value for value in added if value not in MODES)])


def _mode(path: Path, row: Row) -> Mode:
    for text in (*row.values(), *reversed(path.absolute().parts)):
        for name, mode in MODES.items():
            if isinstance(text, str) and name in text:
                return mode
    if any(row.get(metric) is not None for metric in metric_weights("open_loop")):
        return "open_loop"
    raise InputError(f"{path}: its mode is unknown. Put one of {', '.join(MODES)} in the file's name.")


def _result(path: Path, planner: str, mode: Mode, rows: list[Row], failures: list[Row]) -> DevkitResult:
    numbers = ["score", *metric_weights(mode)]
    scored = [row for row in rows if row["log_name"] is not None]
    done = {row["scenario"] for row in scored}
    failed = [
        {"scenario": run["scenario_name"], "log_name": run["log_name"], "scenario_type": "unknown"}
        | {"error": str(run.get("error_message") or "failed").strip().rpartition("\n")[2]}
        for run in failures
        if run["planner_name"] == planner and run["scenario_name"] not in done
    ]
    names = (*NAME_COLUMNS, *numbers, *REMARK_COLUMNS)
    schema = pa.schema((name, pa.float64() if name in numbers else pa.string()) for name in names)
    listed = [row | {"reason": "", "notes": ""} for row in scored] + failed
    try:
        table = pa.Table.from_pylist([row | {"planner": planner, "mode": mode} for row in listed], schema)
    except pa.ArrowException as error:
        raise InputError(f"{path}: a column has the wrong type ({error}).") from error
    final = next((row for row in reversed(rows) if row["scenario_type"] == FINAL), None)
    means = {name: final.get(name) if final else _mean(scored, name) for name in numbers}
    count = int(final["num_scenarios"] or 0) if final else len(scored)
    ordered = table.sort_by([("log_name", "ascending"), ("scenario", "ascending")])
    return DevkitResult(path, planner, mode, ordered, means.pop("score"), count, means)


def _mean(rows: list[Row], column: str) -> float | None:
    values = [row[column] for row in rows if row.get(column) is not None]
    return sum(values) / len(values) if values else None
