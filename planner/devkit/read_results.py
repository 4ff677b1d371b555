"""Reading the result files of nuplan-devkit."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from planner.datasets.find_files import name_left_out, walk
from planner.devkit.scripts.arguments import read_table
from planner.runs.run import NAME_COLUMNS, REMARK_COLUMNS
from planner.runs.scores import is_number
from planner.scoring.rollout import Mode
from planner.scoring.weights import metric_weights, official_score
from planner.support.errors import InputError, some_of
from planner.support.tables import open_parquet
from planner.support.text import read_text

MODES: dict[str, Mode] = {
    "open_loop_boxes": "open_loop",
    "closed_loop_nonreactive_agents": "nonreactive",
    "closed_loop_reactive_agents": "reactive",
}
AGGREGATES, METRICS, RUNNER_REPORT = "aggregator_metric", "metrics", "runner_report.parquet"
FINAL = "final_score"
MARK = {b"written_by": b"planner"}  # in the files that the scripts here write
_NAMES = {"scenario_name", "log_name", "planner_name"}
_NEEDED = {"scenario", "log_name", "scenario_type", "num_scenarios", "planner_name", "score"}

Row = dict[str, Any]


@dataclass(frozen=True)
class DevkitResult:
    """One planner in one mode."""

    path: Path  # the aggregator's file, or without one the output folder
    planner: str  # with the labels that tell it from the file's others, if several runs were joined
    mode: Mode
    scores: pa.Table  # the columns of a run's scores.parquet; no rows if the file has only final scores
    score: float | None
    scored: int  # how many scenarios `score` and `metrics` are the means of
    metrics: dict[str, float | None]  # the official ones, and then its own
    lacking: tuple[str, ...] = ()  # the metrics without which some scenario has no score

    @property
    def folder(self) -> Path:
        """The output folder of its run."""
        return self.path if self.path.is_dir() else self.path.parent.parent


def read_devkit_results(path: str | Path) -> list[DevkitResult]:
    """Each planner and mode of an aggregator's file, or of the output folders at or below a path."""
    path = Path(path)
    if not (path.suffix == ".parquet" if path.is_file() else _output_folders(path)):
        raise InputError(f"{path}: holds no {AGGREGATES}/, {METRICS}/ or {RUNNER_REPORT} of nuplan-devkit.")
    return devkit_results_beside(path, [])


def devkit_results_beside(path: Path, ours: Sequence[Path]) -> list[DevkitResult]:
    """Those at or below `path`, but for the copies that the scripts here write beside runs of ours."""
    if path.is_file():
        return _read_aggregate(path) if path.suffix == ".parquet" else []
    results, doubtful = [], []
    of_scripts = {*ours, *(run.parent.parent for run in ours if run.name in MODES.values())}
    for folder in _output_folders(path):
        if folder not in of_scripts:
            results += _read_folder(folder)
        elif not written_here(folder / RUNNER_REPORT):  # the first release did not mark its copies
            doubtful.append(folder / AGGREGATES)
    name_left_out(doubtful, "they are taken for copies of the run beside them; name them to see them")
    return results


def written_here(path: Path) -> bool:
    try:
        with open_parquet(path) as parquet:
            return MARK.items() <= (parquet.schema_arrow.metadata or {}).items()
    except InputError:
        return False


def _output_folders(path: Path) -> list[Path]:
    metrics = {f"{name}.parquet" for name in read_table("metrics")["metrics"]}
    found: dict[Path, Path] = {}
    for folder, names in walk(path, [], {"simulation_log"}):
        if RUNNER_REPORT in names:
            found.setdefault(folder.resolve(), folder)
        elif (folder.name == METRICS and metrics & set(names)) or (
            folder.name == AGGREGATES and any(name.endswith(".parquet") for name in names)
        ):
            found.setdefault(folder.parent.resolve(), folder.parent)
    return sorted(found.values())


def _read_folder(folder: Path) -> list[DevkitResult]:
    # Aggregating again adds a file with a later time in its name.
    files = sorted(folder.glob(f"{AGGREGATES}/[!.]*.parquet"))
    read = [result for file in files for result in _read_aggregate(file)]
    kept = [result for place, result in enumerate(read) if not _is_repeated(result, read[place + 1 :])]
    older = {result.path for result in read} - {result.path for result in kept}
    name_left_out(sorted(older), "their scenarios were aggregated again")
    runs = _runs(folder)
    aggregated = {_class_of(result.planner) for result in kept}
    if kept and all(_class_of(run["planner_name"]) in aggregated for run in runs):
        return kept
    others = [each for each in _unaggregated(folder, runs) if _class_of(each.planner) not in aggregated]
    if not (results := [*kept, *others]):
        raise InputError(f"{folder}: its result files name no scenario.")
    return results


def _is_repeated(result: DevkitResult, later: list[DevkitResult]) -> bool:
    """Whether a later file has all its scenarios. Simulating into a folder again leaves files of other ones."""
    tokens = set(result.scores.filter(result.scores["error"].is_null())["scenario"].to_pylist())
    return any(
        (other.planner, other.mode) == (result.planner, result.mode)
        and tokens <= set(other.scores["scenario"].to_pylist())
        for other in later
    )


def _class_of(label: object) -> str:
    return str(label).partition(" ")[0]


def _runs(folder: Path) -> list[Row]:
    report = folder / RUNNER_REPORT
    return _read_rows(report, _NAMES | {"succeeded"}) if report.exists() else []


def _unaggregated(folder: Path, runs: list[Row]) -> list[DevkitResult]:
    """What the runner's report and metrics/ hold. A scenario that has all its metrics gets the official score."""
    by_planner: dict[str, dict[str, Row]] = {str(run["planner_name"]): {} for run in runs}

    def scenario(row: Row) -> Row:
        names = {"scenario": row["scenario_name"], "log_name": row["log_name"], "scenario_type": "unknown"}
        return by_planner.setdefault(str(row["planner_name"]), {}).setdefault(row["scenario_name"], names)

    for run in runs:
        if run["succeeded"]:
            scenario(run)
    for file in sorted(folder.glob(f"{METRICS}/[!.]*.parquet")):
        for row in _read_rows(file, _NAMES | {"scenario_type", "metric_score"}):
            if not isinstance(score := row["metric_score"], int | float | None):
                raise InputError(f"{file}: its metric_score is no number.")
            scenario(row).update({"scenario_type": row["scenario_type"], file.stem: score})
    results = []
    for planner, scenarios in by_planner.items():
        rows = list(scenarios.values())
        mode = _mode(folder, rows[0] if rows else {})
        for row in rows:
            row["score"] = None if _lacking([row], mode) else official_score(row, mode)
        results.append(_result(folder, planner, mode, rows, runs))
    return results


def _lacking(rows: list[Row], mode: Mode) -> tuple[str, ...]:
    return tuple(name for name in metric_weights(mode) if not all(is_number(row.get(name)) for row in rows))


def _read_rows(path: Path, needed: set[str]) -> list[Row]:
    with open_parquet(path) as parquet:
        table = parquet.read(use_threads=False)
    if lacking := needed - set(table.column_names):
        raise InputError(f"{path}: not a result file of nuplan-devkit; it lacks {some_of(sorted(lacking))}.")
    return table.to_pylist()


def _read_aggregate(path: Path) -> list[DevkitResult]:
    groups: dict[tuple[str, Mode], list[Row]] = defaultdict(list)
    for row in _read_rows(path, _NEEDED):
        groups[_label(row), _mode(path, row)].append(row)
    if not groups:
        raise InputError(f"{path}: holds no score.")
    runs = _runs(path.parent.parent) if path.parent.name == AGGREGATES else []
    return [_result(path, planner, mode, rows, runs) for (planner, mode), rows in groups.items()]


def _label(row: Row) -> str:
    """Users join the files of many runs, and tell them apart by text columns of their own."""
    own = _NEEDED | {"aggregator_type"}
    added = [value for key, value in row.items() if key not in own and isinstance(value, str)]
    return " ".join([str(row["planner_name"]), *(value for value in added if value not in MODES)])


def _mode(path: Path, row: Row) -> Mode:
    typed = (path if path.is_dir() else path.parent.parent) / "code/hydra/overrides.yaml"
    for text in (*row.values(), *reversed(path.absolute().parts), typed.is_file() and read_text(typed)):
        for name, mode in MODES.items():
            if isinstance(text, str) and name in text:
                return mode
    if any(row.get(metric) is not None for metric in metric_weights("open_loop")):
        return "open_loop"
    raise InputError(f"{path}: its mode is unknown. Put one of {', '.join(MODES)} in its name.")


def _result(path: Path, planner: str, mode: Mode, rows: list[Row], runs: list[Row]) -> DevkitResult:
    valued = {
        key
        for row in rows
        for key, value in row.items()
        if isinstance(value, int | float) and is_number(value)
    }
    own = valued - _NEEDED - {"__index_level_0__", *NAME_COLUMNS, *REMARK_COLUMNS, *metric_weights(mode)}
    numbers = ["score", *metric_weights(mode), *sorted(own)]
    rows = [_with_official_score(row, mode) for row in rows]
    scored = [row for row in rows if row["log_name"] is not None]
    done = {row["scenario"] for row in scored}
    runs = [run for run in runs if run["planner_name"] == planner]
    succeeded = {run["scenario_name"] for run in runs if run["succeeded"]}
    if (
        succeeded and done and not succeeded & done
    ):  # the report is that of another simulation into this folder
        runs = []
    failed = [
        {"scenario": run["scenario_name"], "log_name": run["log_name"], "scenario_type": "unknown"}
        | {"error": str(run.get("error_message") or "failed").strip().rpartition("\n")[2]}
        for run in runs
        if not run["succeeded"] and run["scenario_name"] not in done
    ]
    names = (*NAME_COLUMNS, *numbers, *REMARK_COLUMNS)
    schema = pa.schema((name, pa.float64() if name in numbers else pa.string()) for name in names)
    listed = [row | {"reason": "", "notes": ""} for row in scored] + failed
    try:
        table = pa.Table.from_pylist([row | {"planner": planner, "mode": mode} for row in listed], schema)
    except pa.ArrowException as error:
        raise InputError(f"{path}: a column has the wrong type ({error}).") from error
    final = next((row for row in reversed(rows) if row["scenario_type"] == FINAL), None)
    lacking = _lacking(scored or rows, mode)
    if lacking and scored:  # the devkit's means count what is no official score
        final = None
    means = {name: final.get(name) if final else _mean(scored, name) for name in numbers}
    count = int(final["num_scenarios"] or 0) if final else sum(row["score"] is not None for row in scored)
    ordered = table.sort_by([("log_name", "ascending"), ("scenario", "ascending")])
    return DevkitResult(path, planner, mode, ordered, means.pop("score"), count, means, lacking)


def _with_official_score(row: Row, mode: Mode) -> Row:
    """The devkit aggregates whichever metrics there are, and with none it gives 0."""
    row = {key: float(value) if isinstance(value, bool) else value for key, value in row.items()}
    return row | {"score": None} if _lacking([row], mode) else row


def _mean(rows: list[Row], column: str) -> float | None:
    values = [row[column] for row in rows if is_number(row.get(column))]
    return sum(values) / len(values) if values else None
