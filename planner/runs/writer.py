"""Writing a run. Rollouts are added file by file, and the summary, written last, marks it finished."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from planner.runs.failures import ScenarioFailure
from planner.runs.planner_time import planner_times
from planner.runs.records import Record, RecordFile, Scored, extents, save_records
from planner.runs.run import (
    FAILED,
    FAILURES,
    FORMAT_VERSION,
    HISTORY,
    MANIFEST,
    MAPS,
    NAME_COLUMNS,
    REMARK_COLUMNS,
    ROLLOUTS,
    SCORES,
    SUMMARY,
    Run,
    failed_path,
    map_path,
    record_files,
)
from planner.runs.scores import DATA, GROUP, LENGTH, Key, Row, Scores, has_failed, key_of, weights_of
from planner.scene.crop import crop
from planner.scene.lane_map import LaneMap
from planner.scene.ragged import offsets_of
from planner.scoring.aggregate import Estimate
from planner.scoring.result import ScenarioScore
from planner.scoring.rollout import Mode, Rollout
from planner.scoring.rules import RULES
from planner.support import record as provenance
from planner.support.arrays import Damaged
from planner.support.errors import InputError
from planner.support.files import PARTIAL_SUFFIX, atomic_write, read_json, rename, write_json
from planner.support.hashing import short_hash

_RESULTS = (SUMMARY, SCORES, FAILURES, ROLLOUTS, FAILED, HISTORY)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Coverage:
    """What a run's scenarios leave out, and what else a reader of its score should know."""

    skipped: int
    missing_tokens: Sequence[str]
    missing_logs: Sequence[str]
    failed_logs: Mapping[str, str]
    training_logs: Sequence[str]  # those that the planner both trained on and is scored on
    drawn_split: bool = False  # whether a draw chose the planner's training logs
    sees_future: bool = False
    own_name: str | None = None  # what an adapted planner calls itself
    undrivable: Mapping[str, str] | None = None  # by token, why no planner could drive it
    map_files: Mapping[str, Sequence[str]] | None = None  # of the maps that logs share
    benchmark: Mapping[str, Any] | None = None  # its name, and whether these scenarios are the whole of it


@dataclass(frozen=True)
class RunWriter:
    path: Path
    planner: str
    mode: Mode
    settings: dict[str, Any]  # all that the results depend on
    checkpoint: Path | None = None  # where the planner's was; it may move without changing the results
    keys: Mapping[str, Any] | None = None  # of the command, if there is one
    training_record: provenance.Record | None = None
    traffic: str | None = None  # the planner that drives it

    def check(self, may_continue: bool) -> None:
        """Refuses a folder that holds anything but this very run, or an attempt that scored nothing."""
        if (self.path / MANIFEST).exists():
            found = Run.open(self.path)
            there = {"planner": found.planner, "mode": found.mode} | found.settings
            here = {"planner": self.planner, "mode": self.mode} | self.settings
            if not self.files() and not (found.finished and found.summary["scored"]):
                return
            if differing := provenance.diff(there, here):
                raise InputError(
                    f"output_dir={self.path}: holds a run that differs in its {'; '.join(differing)}. "
                    "Choose another output_dir, or delete that run."
                )
            if not may_continue:
                raise InputError(
                    f"output_dir={self.path}: holds scores of {self.planner}, whose code may read files that have "
                    "changed since. Choose another output_dir, or if none has, continue with resume=true."
                )
        elif taken := [name for name in _RESULTS if (self.path / name).exists()]:
            raise InputError(
                f"output_dir={self.path}: holds other results ({', '.join(taken)}). Choose another folder."
            )

    def write_manifest(self) -> None:
        manifest = {"format": "planner run", "version": FORMAT_VERSION, "planner": self.planner}
        manifest |= {"mode": self.mode, "traffic": self.traffic, "settings": self.settings}
        manifest |= {"checkpoint": self.checkpoint and str(self.checkpoint)}
        manifest |= {"keys": self.keys, "training": self.training_record and asdict(self.training_record)}
        write_json(self.path / MANIFEST, manifest)

    def start(self) -> set[Key]:
        """Begins or continues the run, and returns the scenarios that are done."""
        if not self.files():
            (self.path / SUMMARY).unlink(missing_ok=True)  # of an attempt that scored nothing
        self.write_manifest()
        for folder in (ROLLOUTS, FAILED, MAPS):
            for leftover in (self.path / folder).glob(f".*{PARTIAL_SUFFIX}"):
                leftover.unlink(missing_ok=True)
        for path in self.files():
            try:
                RecordFile(path)
            except Damaged as error:
                log.warning("%s It is set aside, and its scenarios run again.", error)
                rename(path, path.with_suffix(".damaged"))
        return self.done()

    def add(self, scored: Sequence[Scored]) -> None:
        name = short_hash([(entry.rollout.log_name, entry.rollout.scenario) for entry in scored])
        save_records(self.path / ROLLOUTS / f"{name}.npz", scored)

    def add_failed(self, rollout: Rollout) -> None:
        path = failed_path(self.path, (rollout.log_name, rollout.scenario))
        save_records(path, [Scored(rollout, ScenarioScore(math.nan, {}), {})])

    def files(self) -> list[Path]:
        return sorted((self.path / ROLLOUTS).glob("*.npz"))

    def done(self) -> set[Key]:
        return {(record["log_name"], record["scenario"]) for _, record in self._records()}

    def _records(self) -> Iterator[tuple[str, Record]]:
        seen = set()  # a worker that outlives a killed command can repeat a scenario
        for path in self.files():
            for record in RecordFile(path, verify=False).records:
                if (key := (record["log_name"], record["scenario"])) not in seen:
                    seen.add(key)
                    yield path.name, record

    def finish(
        self,
        failures: Sequence[ScenarioFailure],
        coverage: Coverage,
        source_map: Callable[[str], LaneMap] | None,
        sources: Mapping[Key, Row] | None = None,
    ) -> Run:
        """Writes the tables. `source_map` gives a whole map by name; without it the saved pieces stay.

        `sources` has the columns that only the dataset can tell: a scenario's data, and its group if logs overlap.
        """
        tally = _Tally()
        for name, record in self._records():
            tally.add(record, name)
        (self.path / SUMMARY).unlink(missing_ok=True)
        scored = {(row["log_name"], row["scenario"]) for row in tally.rows}
        failures = [one for one in failures if (one.log_name, one.scenario) not in scored]
        failures.sort(key=lambda one: one[:2])
        for record in self._failed_records(failures):
            tally.add_map(record)
        map_repairs = tally.map_repairs
        for name, regions in sorted(tally.regions.items()):
            piece = (
                crop(source_map(name), np.array(regions))
                if source_map
                else LaneMap.load(map_path(self.path, name))
            )
            if source_map:
                piece.save(map_path(self.path, name))
            map_repairs |= {name: piece.repairs} if piece.repairs else {}
        rows, custom = self._rows(tally, failures, sources or {}), sorted(tally.custom_columns)
        self._write_scores(rows, custom)
        write_json(self.path / FAILURES, [failure._asdict() for failure in failures])
        partial = bool(coverage.missing_tokens or coverage.missing_logs or coverage.failed_logs)
        summary = self._totals(rows, custom) | {"partial": partial} | asdict(coverage) | tally.remarks()
        summary["traffic"] = self.traffic and tally.traffic(self.traffic)
        write_json(self.path / SUMMARY, summary | {"map_repairs": dict(sorted(map_repairs.items()))})
        return Run.open(self.path)

    def _failed_records(self, failures: Sequence[ScenarioFailure]) -> Iterator[Record]:
        """It deletes the rollouts of earlier failures."""
        kept = {
            failed_path(self.path, (one.log_name, one.scenario)) for one in failures if one.step is not None
        }
        for path in sorted((self.path / FAILED).glob("*.npz")):
            if path in kept:
                yield RecordFile(path).records[0]
            else:
                path.unlink()

    def _rows(
        self, tally: "_Tally", failures: Sequence[ScenarioFailure], sources: Mapping[Key, Row]
    ) -> list[Row]:
        names = {"planner": self.planner, "mode": self.mode}
        failed = [
            failure._asdict() | names | {"score": None, "reason": None, "error": failure.reason}
            for failure in failures
        ]
        rows = {key_of(row): row for row in tally.rows + failed}
        found = extents(record_files(self.path), rows)
        return [rows[key] | found[key] | sources.get(key, {}) for key in sorted(rows)]

    @property
    def _rules(self) -> Sequence[str]:
        return () if self.mode == "open_loop" else RULES

    def _write_scores(self, rows: list[Row], custom: list[str]) -> None:
        numbers = ["score", *weights_of(self.mode, self.settings), *self._rules, *custom]
        columns = {
            name: _column([row.get(name) for row in rows], is_number=name in (*numbers, LENGTH))
            for name in (*NAME_COLUMNS, *numbers, *REMARK_COLUMNS, LENGTH, GROUP, DATA)
        }
        if self.traffic:
            columns["traffic"] = _column([self.traffic] * len(rows), is_number=False)
        with atomic_write(self.path / SCORES) as file:
            pq.write_table(pa.table(columns), file, write_page_checksum=True)

    def _totals(self, rows: list[Row], custom: list[str]) -> dict[str, Any]:
        """As in nuplan-devkit, they leave the failures out."""
        ran = [row for row in rows if not has_failed(row)]
        scored = Scores(mode=self.mode, rows=ran, custom_metrics=custom, settings=self.settings)
        means = {name: mean.value for name, mean in scored.means.items()}
        counts = {name: mean.scenarios for name, mean in scored.means.items()}
        return {
            "planner": self.planner,
            "mode": self.mode,
            "scenarios": len(rows),
            "scored": len(ran),
            "failed": len(rows) - len(ran),
            **_estimate_keys(scored.score),
            "score_failures_as_zero": math.fsum(row["score"] for row in ran) / len(rows),
            "metrics": {name: means.get(name) for name in weights_of(self.mode, self.settings)},
            "traffic_rules": {name: means.get(name) for name in self._rules},
            "custom_metrics": {name: means.get(name) for name in custom},
            "custom_metric_scenarios": {name: counts.get(name, 0) for name in custom},
            "scenario_types": {
                name: {"scored": score.scenarios} | _estimate_keys(score)
                for name, score in scored.by_type.items()
            },
            "planner_time_s": planner_times(self.files()),
        }


def _column(values: list[Any], is_number: bool) -> pa.Array:
    """Built from buffers, since `pa.array` imports pandas, which takes longer than a short run."""
    buffers: list[Any] = [np.packbits([value is not None for value in values], bitorder="little")]
    if is_number:
        buffers.append(np.array(values, np.float64))
    else:
        texts = [(value or "").encode(errors="replace") for value in values]
        buffers += [offsets_of([len(text) for text in texts]).astype(np.int32), b"".join(texts)]
    kind = pa.float64() if is_number else pa.string()
    return pa.Array.from_buffers(kind, len(values), [pa.py_buffer(buffer) for buffer in buffers])


def _estimate_keys(score: Estimate | None) -> dict[str, Any]:
    return {
        "score": score and score.mean,
        "score_interval": score and score.interval,
        "independent_groups": score.groups if score else 0,
    }


class _Tally:
    """The little of each record that the tables need."""

    def __init__(self) -> None:
        self.rows: list[dict[str, Any]] = []
        self.custom_columns: set[str] = set()
        self.regions: dict[str, list[list[float]]] = defaultdict(list)
        self.map_repairs: dict[str, Sequence[str]] = {}
        self.notes: dict[str, Counter[str]] = defaultdict(Counter)
        self.log_repairs: dict[str, Counter[str]] = defaultdict(Counter)
        self.vehicles: Counter[str] = Counter()

    def add(self, record: Record, file: str) -> None:
        notes = record["notes"] | {
            f"metric {name} failed: {why}": 1 for name, why in record["custom_errors"].items()
        }
        scores = {
            name: metric["score"] for name, metric in record["metrics"].items() if metric["score"] is not None
        }
        row = {name: record[name] for name in (*NAME_COLUMNS, "score", "reason")} | scores | record["custom"]
        listed = "; ".join(note if count == 1 else f"{note} ({count})" for note, count in notes.items())
        self.rows.append(row | {"notes": listed, "file": file})
        self.custom_columns.update(record["custom"])
        self.add_map(record)
        self.vehicles.update({kind: len(tracks) for kind, tracks in record.get("traffic", {}).items()})
        for note, count in notes.items():
            self.notes[note].update(scenarios=1, count=count)
        if record["log_repairs"]:
            self.log_repairs[record["log_name"]] |= Counter(record["log_repairs"])

    def add_map(self, record: Record) -> None:
        if "map_index" not in record:
            self.regions[record["map_name"]].append(record["map_region"])
        elif record["map_repairs"]:
            self.map_repairs[record["map_name"]] = record["map_repairs"]

    def traffic(self, planner: str) -> dict[str, Any]:
        driven = self.vehicles["driven"]
        return {
            "planner": planner,
            "vehicles": driven,
            "collision_rate": self.vehicles["collided"] / driven if driven else None,
            "off_road_rate": self.vehicles["off_road"] / driven if driven else None,
        }

    def remarks(self) -> dict[str, Any]:
        return {
            "notes": dict(sorted(self.notes.items())),
            "log_repairs": dict(sorted(self.log_repairs.items())),
        }


def check_parent(folder: Path) -> None:
    """Refuses to list several runs in a folder whose summary belongs to something else."""
    summary = read_json(folder / SUMMARY) if (folder / SUMMARY).exists() else {"runs": []}
    taken = any((folder / name).exists() for name in (MANIFEST, HISTORY))
    if taken or not (isinstance(summary, dict) and "runs" in summary):
        raise InputError(f"output_dir={folder}: holds other results. Choose another output_dir.")


def list_runs(folder: Path) -> None:
    """Writes the summary of a folder that holds several runs."""
    keys = (
        "planner",
        "mode",
        "traffic",
        "scenarios",
        "scored",
        "failed",
        "skipped",
        "score",
        "score_failures_as_zero",
        "partial",
        "benchmark",
    )
    runs = [
        {"path": run.path.relative_to(folder).as_posix()} | {key: run.summary[key] for key in keys}
        for run in Run.open_all(folder)
        if run.finished
    ]
    write_json(folder / SUMMARY, {"runs": runs})
