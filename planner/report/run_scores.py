"""What the report needs of a run, whichever program scored it."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

from planner.report.training import is_unfinished, training_of
from planner.runs.run import DRAWN_SPLIT, Key, Run
from planner.scoring.aggregate import Estimate, by_type, estimate
from planner.scoring.rollout import Mode
from planner.scoring.weights import metric_weights, points_lost

Row = dict[str, Any]  # as in scores.parquet


class Note(NamedTuple):
    """Something to know beside a score, and the names that it concerns."""

    title: str
    items: Sequence[str] = ()
    is_warning: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class RunScores:
    """The scores of one planner in one mode. Without a `run` there is nothing to play."""

    planner: str
    mode: Mode
    path: Path
    rows: Sequence[Row]
    custom_metrics: Sequence[str] = ()
    notes: Sequence[Note] = ()
    partial: bool = False
    planner_time: str | None = None
    seed: int = 0
    run: Run | None = None

    @classmethod
    def of(cls, run: Run) -> "RunScores":
        training = training_of(run)
        unfinished = [Note("Its checkpoint's training did not finish", is_warning=True)] * bool(
            training and is_unfinished(training)
        )
        return cls(
            planner=run.planner,
            mode=run.mode,
            path=run.path,
            rows=run.scores.to_pylist(),
            custom_metrics=list(run.summary["custom_metrics"]),
            notes=[*unfinished, *_notes(run.summary)],
            partial=run.summary["partial"],
            planner_time=planner_time_in(run.summary),
            seed=run.settings["seed"],
            run=run,
        )

    @cached_property
    def scored(self) -> dict[Key, Row]:
        return {key_of(row): row for row in self.rows if is_number(row["score"])}

    @cached_property
    def failed(self) -> list[Row]:
        return [row for row in self.rows if not is_number(row["score"])]

    @cached_property
    def scores(self) -> list[float]:
        return [row["score"] for row in self.scored.values()]

    @cached_property
    def score(self) -> Estimate | None:
        return estimate(self.scores, self.seed, self.groups(self.scored)) if self.scores else None

    @cached_property
    def means(self) -> dict[str, float]:
        """Of the score and of each metric, over the scenarios that have it."""
        names, rows = ("score", *metric_weights(self.mode), *self.custom_metrics), self.scored.values()
        values = {name: [row[name] for row in rows if is_number(row.get(name))] for name in names}
        return {name: math.fsum(found) / len(found) for name, found in values.items() if found}

    @cached_property
    def points_lost(self) -> dict[str, float]:
        """Each official metric's part of what the score lacks of 1."""
        lost = [points_lost(row) for row in self.scored.values()]
        return {
            name: math.fsum(one[name] for one in lost) / len(lost)
            for name in metric_weights(self.mode)
            if lost
        }

    @cached_property
    def by_type(self) -> dict[str, Estimate]:
        types = (row["scenario_type"] for row in self.scored.values())
        return by_type(types, self.scores, self.seed, self.groups(self.scored))

    def groups(self, keys: Iterable[Key]) -> list[Hashable]:
        """What is resampled together. Results without rollouts do not tell what overlaps, so there a log is."""
        return [self.run.overlaps[key] if self.run else key[0] for key in keys]


def is_number(value: float | None) -> TypeGuard[float]:
    return value is not None and math.isfinite(value)


def key_of(row: Row) -> Key:
    return row["log_name"], row["scenario"]


def planner_time_in(summary: dict[str, Any]) -> str | None:
    if summary["planner_time_s"] is None:
        return None
    ms = {key: _milliseconds(seconds) for key, seconds in summary["planner_time_s"].items()}
    return (
        f"Planner time for a call: median {ms['median']}, 95th percentile {ms['p95']}, maximum {ms['max']}. "
        f"First calls are left out, and took up to {ms['first_call_max']}. "
        "A batch's time is shared among its scenarios."
    )


def _milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:{'.2g' if seconds < 0.01 else ',.0f'}} ms"


def warnings_in(summary: dict[str, Any]) -> Iterator[Note]:
    """What makes a score partial or too kind."""
    for title, items in (
        ("Unreadable logs", summary["failed_logs"].values()),
        ("Tokens asked for and not found", summary["missing_tokens"]),
        ("Logs asked for and not found", summary["missing_logs"]),
        ("Logs that the planner was trained on", summary["training_logs"]),
    ):
        if items:
            yield Note(title, list(items), is_warning=True)
    if summary["sees_future"]:
        yield Note("The planner was given the log, so it could see the future", is_warning=True)
    if summary.get("drawn_split"):
        yield Note(DRAWN_SPLIT)


def _notes(summary: dict[str, Any]) -> Iterator[Note]:
    yield from warnings_in(summary)
    tallies = summary["notes"].items()
    notes = [f"In {n['scenarios']:,}: {note} ({n['count']:,} in all)" for note, n in tallies]
    logs, maps = summary["log_repairs"].items(), summary["map_repairs"].items()
    for title, items in (
        ("Notes on scenarios", notes),
        ("Repairs to logs", [f"{log}: {what} ({n:,})" for log, made in logs for what, n in made.items()]),
        ("Repairs to maps", [f"{name}: {what}" for name, made in maps for what in made]),
    ):
        if items:
            yield Note(title, items)
    if summary["skipped"]:
        yield Note(f"Skipped {summary['skipped']:,} frames that lack the history or future to be a scenario")
