"""Reading a run: the folder that one planner in one mode leaves behind."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import pyarrow as pa

from planner.planners import PLANNERS
from planner.runs.failures import ScenarioFailure
from planner.runs.records import RecordFile, extents
from planner.runs.scores import (
    GROUP,
    HARD_CASES,
    NOT_OFFICIAL,
    Key,
    Row,
    Scores,
    challenge_of,
    key_of,
    length_text,
)
from planner.runs.summary import read_summary
from planner.scene.lane_map import LaneMap
from planner.scoring.aggregate import Estimate
from planner.scoring.result import ScenarioScore
from planner.scoring.rollout import MODES, Mode, Rollout
from planner.support.errors import InputError, some_of
from planner.support.files import check_version, read_json
from planner.support.hashing import short_hash
from planner.support.record import CONFIG, SUMMARY, Record, as_keys, saved_options
from planner.support.tables import open_parquet
from planner.support.text import natural_order, read_yaml

FORMAT_VERSION = 1
MANIFEST, SCORES, FAILURES = "run.json", "scores.parquet", "failures.json"
ROLLOUTS, FAILED, MAPS = "rollouts", "failed", "maps"
HISTORY = "metrics.jsonl"  # marks a folder as a training's, even before that has a summary

# The text columns of scores.parquet, which come before and after its numbers.
NAME_COLUMNS = ("scenario", "log_name", "scenario_type", "planner", "mode")
REMARK_COLUMNS = ("reason", "notes", "error", "file")
# Among the settings of a run.
PLANNER, PLANNER_CODE, SCORING_CODE = "planner settings or code", "planner's code", "scoring code"
_INPUTS = "scenarios", "logs", "maps", "checkpoint"
DRAWN_SPLIT = "A draw chose the model's training logs, so those of a benchmark may be among them"


def keys_of(planner: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Of the options of a `planner simulate` with any number of planners, those for one."""
    planners = options.get("planner")
    is_among = isinstance(planners, dict) and isinstance(planners.get(planner), dict)
    return as_keys({**options, "planner": options["planner"][planner]}) if is_among else {}


def map_path(folder: Path, map_name: str) -> Path:
    """Named by a hash, so that no map's name can lead out of the folder."""
    return folder / MAPS / f"{short_hash(map_name)}.npz"


def rollout_path(folder: Path, file: str) -> Path:
    return folder / ROLLOUTS / Path(file).name


def failed_path(folder: Path, key: Key) -> Path:
    return folder / FAILED / f"{short_hash(*key)}.npz"


def record_files(folder: Path) -> list[Path]:
    """Those of failed scenarios too."""
    return [path for name in (ROLLOUTS, FAILED) for path in (folder / name).glob("*.npz")]


class Run:
    """The results of one planner in one mode. It needs nothing outside its folder."""

    def __init__(self, path: Path, manifest: dict[str, Any]) -> None:
        self.path, self._manifest = path, manifest
        self.planner: str = manifest["planner"]
        self.mode: Mode = manifest["mode"]
        self.traffic: str | None = manifest.get(
            "traffic"
        )  # the planner that drove the other vehicles, if any
        self.settings: dict[str, Any] = manifest["settings"]
        self.challenge = challenge_of(self.mode, self.traffic, self.settings)
        self.training_record = Record.stored(manifest.get("training"))  # that of its checkpoint
        self._file: RecordFile | None = None
        self._map: LaneMap | None = None

    @classmethod
    def open(cls, path: str | Path) -> "Run":
        """An unfinished run opens too, but has no results to read until it is continued."""
        path = Path(path).expanduser()
        if not (path / MANIFEST).is_file():
            if inner := _inner_runs(path):
                raise InputError(f"{path}: holds several runs; name one of {some_of(inner)}.")
            cause = f"it has no {MANIFEST}" if path.is_dir() else "there is no such folder"
            raise InputError(f"{path}: not a run of `planner simulate`; {cause}.")
        manifest = read_json(path / MANIFEST)
        if not isinstance(manifest, dict) or manifest.get("format") != "planner run":
            raise InputError(f"{path / MANIFEST}: not written by `planner simulate`.")
        check_version(path / MANIFEST, manifest.get("version"), FORMAT_VERSION)
        planner, mode, settings = (manifest.get(key) for key in ("planner", "mode", "settings"))
        seed = settings.get("seed") if isinstance(settings, dict) else None
        if not (isinstance(planner, str) and mode in MODES and isinstance(seed, int) and seed >= 0):
            raise InputError(f"{path / MANIFEST}: damaged; it lacks its planner, mode or settings.")
        return cls(path, manifest)

    @classmethod
    def open_all(cls, path: str | Path) -> list["Run"]:
        """The run in a folder, or the runs of several planners and modes below it."""
        path = Path(path).expanduser()
        return [
            cls.open(folder) for folder in (not (path / MANIFEST).exists() and _inner_runs(path)) or [path]
        ]

    def __repr__(self) -> str:
        return (
            f"<Run of {self.planner}, {self.challenge}: {self.headline if self.finished else 'unfinished'}>"
        )

    @property
    def finished(self) -> bool:
        return (self.path / SUMMARY).exists()

    @property
    def checkpoint(self) -> Path | None:
        """The planner's checkpoint, as it was named when the run was made."""
        named = self._manifest.get("checkpoint")
        if "checkpoint" not in self._manifest:  # the first release kept it in the command's options alone
            for folder in (self.path.absolute().parent.parent, self.path):
                with suppress(InputError, KeyError, TypeError):
                    named = read_yaml(folder / CONFIG)["planner"][self.planner]["checkpoint"]
        return Path(named).expanduser() if isinstance(named, str) else None

    @cached_property
    def record(self) -> Record:
        keys = self._manifest.get("keys")
        if not isinstance(keys, dict):  # the first two releases kept them in the command's options alone
            keys = keys_of(self.planner, saved_options(self.path))
        hashes = {key: value for key, value in self.settings.items() if key not in ("seed", "metrics")}
        inputs = {key: hashes.pop(key) for key in _INPUTS if key in hashes}
        return Record(keys | {"seed": self.settings["seed"]}, hashes, inputs)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """summary.json; docs/scores.md lists its keys."""
        return read_summary(self._result_file(SUMMARY), self.mode)

    @property
    def score(self) -> float | None:
        """The official score, or that of hard cases: 0 to 1, without the failures; None if every scenario failed."""
        return self.summary["score"]

    @property
    def has_failures(self) -> bool:
        """Whether a scenario failed or a log could not be read."""
        return bool(self.summary["failed"] or self.summary["failed_logs"])

    @property
    def headline(self) -> str:
        """The score in a line, with all that must be said beside it."""
        summary, score, lengths_s = self.summary, self._figures.score, self._figures.lengths_s
        covers = f"covers {summary['scored']:,} of {summary['scenarios']:,} scenarios"
        covers += f" of {length_text(*lengths_s)}" if lengths_s else ""
        if self.score is None or score is None:
            parts = [f"no score: it {covers}"]
        else:
            zeros = " with failures as zeros" * bool(summary["failed"])
            parts = [f"score {score.mean:.4f}{zeros} ({score.interval_text('.4f')})", covers]
            parts += [f"{self.score:.4f} without the failures, as in nuplan-devkit"] * bool(zeros)
        parts += [f"with traffic={self.traffic}, so not the official reactive score"] * bool(self.traffic)
        parts += [f"on hard cases, so {NOT_OFFICIAL}"] * (HARD_CASES in self.settings)
        return ", ".join(parts) + ("; partial, as some of what was asked for is missing" * summary["partial"])

    @cached_property
    def scores(self) -> pa.Table:
        """scores.parquet: a row a scenario. A failed one has an `error` and no numbers."""
        path = self._result_file(SCORES)
        with open_parquet(path, f"Simulating into {self.path} rebuilds it.") as parquet:
            table = parquet.read(use_threads=False)
        if lacking := {*NAME_COLUMNS, "score", *REMARK_COLUMNS} - set(table.column_names):
            raise InputError(f"{path}: not a run's scores; it lacks {some_of(sorted(lacking))}.")
        return table

    @cached_property
    def failures(self) -> list[ScenarioFailure]:
        rows = self.scores.select([*ScenarioFailure._fields[:3], "error"]).to_pylist()
        failures = [ScenarioFailure(*row.values()) for row in rows if row["error"] is not None]
        if not failures:
            return []
        try:
            listed = {
                one[:2]: one for row in read_json(self.path / FAILURES) for one in [ScenarioFailure(**row)]
            }
        except TypeError as error:
            raise InputError(f"{self.path / FAILURES}: not a run's failures ({error}).") from error
        return [listed.get(one[:2], one) for one in failures]

    def rollout(self, scenario: str) -> Rollout:
        """What happened in the scenario with this token; if it failed, up to the step at which it did."""
        row = self._row_of.get(scenario)
        if row and not row["file"] and (path := failed_path(self.path, (row["log_name"], scenario))).exists():
            return RecordFile(path).rollout(0, self.lane_map)
        file, index = self._find(scenario)
        return file.rollout(index, self.lane_map)

    def result(self, scenario: str) -> ScenarioScore:
        """Its metrics, with their statistics, series and violations."""
        file, index = self._find(scenario)
        return file.result(index)

    def __iter__(self) -> Iterator[tuple[Rollout, ScenarioScore]]:
        """Every scored scenario, one in memory at a time, in the order that is quickest to read."""
        for row in sorted((row for row in self._rows if row["file"]), key=lambda row: row["file"]):
            file, index = self._locate(row)
            yield file.rollout(index, self.lane_map), file.result(index)

    def compare(self, baseline: "Run", seed: int = 0) -> Estimate:
        """This run's score less the baseline's, over the scenarios that both ran. A failed one counts as 0."""
        if cause := self._figures.obstacle_to_pairing(baseline._figures):
            raise InputError(f"{self.path} and {baseline.path}: cannot be compared, as {cause}.")
        return cast(Estimate, self._figures.less(baseline._figures, seed).score)

    def lane_map(self, map_name: str) -> LaneMap:
        """The piece around this run's scenarios of a map that logs share."""
        if self._map is None or self._map.name != map_name:
            self._map = LaneMap.load(map_path(self.path, map_name), verify=True)
        return self._map

    def _result_file(self, name: str) -> Path:
        if not self.finished:
            raise InputError(
                f"{self.path}: this run is unfinished. Run the same command again to continue it."
            )
        return self.path / name

    @cached_property
    def _rows(self) -> list[Row]:
        return self.scores.select(["scenario", "log_name", "error", "file"]).to_pylist()

    @cached_property
    def _figures(self) -> Scores:
        rows = self.scores.to_pylist()
        if GROUP not in self.scores.column_names:  # the first two releases left it to the rollouts
            found = extents(record_files(self.path), map(key_of, rows))
            rows = [row | found[key_of(row)] for row in rows]
        return Scores(mode=self.mode, rows=rows, settings=self.settings, traffic=self.traffic)

    @cached_property
    def _row_of(self) -> dict[str, dict[str, Any]]:
        return {row["scenario"]: row for row in reversed(self._rows)}

    def _find(self, scenario: str) -> tuple[RecordFile, int]:
        row = self._row_of.get(scenario)
        if row is None:
            raise InputError(f"{self.path}: has no scenario {scenario}.")
        if not row["file"]:
            raise InputError(f"{self.path}: scenario {scenario} failed, so it has no score: {row['error']}")
        return self._locate(row)

    def _locate(self, row: dict[str, Any]) -> tuple[RecordFile, int]:
        path = rollout_path(self.path, row["file"])
        if self._file is None or self._file.path != path:
            self._file = RecordFile(path)
        for index, record in enumerate(self._file.records):
            if (record["log_name"], record["scenario"]) == (row["log_name"], row["scenario"]):
                return self._file, index
        raise InputError(f"{path}: lacks scenario {row['scenario']}, which {SCORES} says that it holds.")


def baselines_first(folder: Path) -> list[tuple[bool, list[tuple[str, int]]]]:
    """A sort key: alphabetical, with built-in planners first, as a user's own is compared against those."""
    return [(part not in PLANNERS, natural_order(part)) for part in folder.parts]


def _inner_runs(path: Path) -> list[Path]:
    return sorted((manifest.parent for manifest in path.glob(f"*/*/{MANIFEST}")), key=baselines_first)
