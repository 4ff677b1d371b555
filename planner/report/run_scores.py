"""What the report needs of a run, whichever program scored it."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from planner.evaluation.hard_cases.cases import PER_KIND
from planner.runs.run import DRAWN_SPLIT, Run
from planner.runs.scores import GROUP, Row, Scores, has_failed, is_number, key_of
from planner.runs.training import has_unfinished_weights
from planner.support.errors import some_of

FAILED_IN_A_SEED = "failed in a seed"  # a column of pooled rows


class Note(NamedTuple):
    """Something to know beside a score, and the names that it concerns."""

    title: str
    items: Sequence[str] = ()
    is_warning: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class RunScores(Scores):
    """The scores of one planner in one mode. Without a `run` there is nothing to play."""

    planner: str
    path: Path
    notes: Sequence[Note] = ()
    partial: bool = False
    knew_the_answers: bool = False  # it saw the future, or learnt from these logs
    planner_time: str | None = None
    run: Run | None = None

    @classmethod
    def of(cls, run: Run) -> "RunScores":
        unfinished = [
            Note("Its checkpoint's training did not finish", is_warning=True)
        ] * has_unfinished_weights(run)
        scores = cls(
            planner=run.planner,
            mode=run.mode,
            path=run.path,
            rows=run._figures.rows,
            custom_metrics=list(run.summary["custom_metrics"]),
            partial=run.summary["partial"],
            knew_the_answers=bool(run.summary["sees_future"] or run.summary["training_logs"]),
            planner_time=planner_time_in(run.summary),
            settings=run.settings,
            traffic=run.traffic,
            run=run,
        )
        return replace(scores, notes=[*unfinished, *_mixed_lengths(scores), *_notes(run.summary)])

    def coverage(self, metric: str) -> str:
        """How many scenarios its mean covers, if not all."""
        count = self.means[metric].scenarios if metric in self.means else 0
        return f"{count:,} of {len(self.rows):,}" if 0 < count < len(self.rows) else ""


def pooled(seeds: Sequence[RunScores]) -> RunScores:
    """Each scenario with its means over the seeds that ran it, and the words of its worst. A failure counts as 0."""
    first = seeds[0]
    if len(seeds) == 1:
        return first
    tries = defaultdict(list)
    for run in seeds:
        for row in run.rows:
            tries[key_of(row)].append(run.counted.get(key_of(row), row))
    # Each run names its own groups, so among different scenarios only logs are known to be apart.
    regrouped = {} if all(run.asked == first.asked for run in seeds) else {GROUP: None}

    def mean_row(rows: list[Row]) -> Row:
        worst = worst_of(rows)
        mean = worst | regrouped | {"error": None, FAILED_IN_A_SEED: has_failed(worst)}
        for name in ("score", *first.weights, *first.custom_metrics):
            values = [row[name] for row in rows if is_number(row.get(name))]
            mean[name] = math.fsum(values) / len(values) if values else None
        return mean

    return replace(
        first,
        rows=list(map(mean_row, tries.values())),
        notes=[note for run in seeds for note in run.notes],
        partial=any(run.partial for run in seeds),
        run=None,
    )


def worst_of(rows: Sequence[Row]) -> Row:
    return min(
        rows, key=lambda row: (not has_failed(row), row["score"] if is_number(row["score"]) else math.inf)
    )


def _mixed_lengths(scores: Scores) -> Iterator[Note]:
    if scores.mixes_lengths:
        counts = some_of([f"{one.scenarios:,} of {s} s" for s, one in scores.by_length.items()])
        yield Note(f"Mixes scenario lengths, whose scores are not comparable: {counts}", is_warning=True)
        yield Note("Scores by length", [f"{s} s: {one.mean:.3f}" for s, one in scores.by_length.items()])


def planner_time_in(summary: dict[str, Any]) -> str | None:
    if summary["planner_time_s"] is None:
        return None
    ms = {key: _milliseconds(seconds) for key, seconds in summary["planner_time_s"].items()}
    return (
        f"Planner time for a call: median {ms['median']}, 95th percentile {ms['p95']}, maximum {ms['max']}. "
        f"First calls are left out, and took up to {ms['first_call_max']}. "
        "A batch's time is shared among its scenarios."
    )


def traffic_in(summary: dict[str, Any]) -> str | None:
    if not (traffic := summary["traffic"]) or not summary["scored"]:
        return None
    if not traffic["vehicles"]:
        return f"No vehicle moves in the scored scenarios, so {traffic['planner']} drove none"
    return (
        "In the scored scenarios, {planner} drove {vehicles:,} vehicles: {collision_rate:.1%} collided, and "
        "{off_road_rate:.1%} left the road"
    ).format(**traffic)


def _milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:{'.2g' if seconds < 0.01 else ',.0f'}} ms"


def _notes(summary: dict[str, Any]) -> Iterator[Note]:
    for title, items in (
        ("Unreadable logs", summary["failed_logs"].values()),
        ("Tokens asked for and not found", summary["missing_tokens"]),
        ("Logs asked for and not found", summary["missing_logs"]),
        ("Logs that the planner was trained on", summary["training_logs"]),
    ):
        if items:
            yield Note(title, list(items), is_warning=True)
    if (benchmark := summary["benchmark"]) and "cases" in benchmark:
        if few := [f"{kind}: {count}" for kind, count in benchmark["cases"].items() if count < PER_KIND]:
            yield Note(f"Kinds of which these roads gave fewer than {PER_KIND} cases", few, is_warning=True)
    elif benchmark:
        extent = "The whole" if benchmark["whole"] else "Not the whole"
        yield Note(f"{extent} of the benchmark {benchmark['name']}", is_warning=not benchmark["whole"])
    if summary["sees_future"]:
        yield Note("The planner was given the log, so it could see the future", is_warning=True)
    if traffic := traffic_in(summary):
        yield Note(traffic)
    if summary.get("drawn_split"):
        yield Note(DRAWN_SPLIT)
    if isinstance(undrivable := summary.get("undrivable"), dict) and undrivable:
        causes = [f"{token}: its ego {fault}" for token, fault in undrivable.items()]
        yield Note("Left out, as no planner could drive them", causes)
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
