"""Runs as tables for the terminal. Every name is shown as plain text, never read as markup."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from planner.devkit.agreement import TOLERANCE, Agreement
from planner.devkit.read_results import DevkitResult
from planner.evaluation.benchmarks import PUBLISHED_BY
from planner.report.run_scores import RunScores, planner_time_in, traffic_in
from planner.runs.run import DRAWN_SPLIT, FAILURES, SCORES, Run
from planner.scoring.aggregate import Estimate
from planner.support.errors import some_of
from planner.support.terminal import printable

_LISTED = 5


def score_table(runs: Run | Sequence[Run]) -> RenderableType:
    """For `rich.print`: each run by metric and by scenario type, and several runs side by side."""
    runs = [runs] if isinstance(runs, Run) else runs
    scores = [RunScores.of(run) for run in runs]
    parts = [part for both in zip(runs, scores, strict=True) for part in _sections(*both)]
    return Group(*parts, *([_overview(scores)] if len(runs) > 1 else []))


def agreement_table(result: DevkitResult, run: Run, agreed: Agreement) -> RenderableType:
    """How a run of ours agrees with the devkit's, and the scenarios that differ most."""
    rows = []
    for metric, count in agreed.compared.items():
        gaps = [abs(one.ours - one.devkit) for one in agreed.differences if one.metric == metric]
        rows.append((metric, f"{count - len(gaps):,} of {count:,}", f"{max(gaps):.2g}" if gaps else "-"))
    differing = list(dict.fromkeys(one[:2] for one in agreed.differences))
    lines = [
        f"{one.scenario} of {one.log_name}: {one.metric} is {one.ours:.7g} here and {one.devkit:.7g} in the devkit."
        for key in differing[: 2 * _LISTED]
        for one in agreed.differences
        if one[:2] == key
    ]
    count = max(agreed.compared.values())
    verdict = f"{count - len(differing):,} of {count:,} scenarios agree within {TOLERANCE:g}"
    return Group(
        Text(printable(f"\n{result.planner}, {result.mode}, in {result.folder}"), "bold"),
        _table(("Metric", "Agree", "Largest difference"), rows),
        *(Text(printable(line), "yellow") for line in (*lines, *_warnings(run, RunScores.of(run)))),
        Text(f"{verdict}. The devkit ran {len(result.scores):,}.", "bold"),
        *(Text(printable(f"Not checked: {what}."), "bold yellow") for what in agreed.unchecked),
    )


def _sections(run: Run, scores: RunScores) -> Iterator[RenderableType]:
    yield Text("\n" + printable(f"{run.planner}, {scores.challenge}"), "bold")
    if scores.scored:
        lost, weights = scores.points_lost, scores.weights
        weight_of = {name: str(weight or "multiplies") for name, weight in weights.items()}
        official = [
            (
                name,
                weight_of.get(name, ""),
                _mean(scores, name) if name in weights else "",
                _number(lost[name]),
            )
            for name in sorted(lost, key=lambda name: -lost[name])
        ]
        own = [
            (name, "", _mean(scores, name), "") for name in (*scores.traffic_rules, *scores.custom_metrics)
        ]
        yield _table(("Metric", "Weight", "Mean score", "Points lost"), official + own)
        yield _parts_table("Scenario type", scores.by_type)
        if scores.mixes_lengths:
            yield _parts_table("Scenario length", {f"{s} s": of for s, of in scores.by_length.items()})
    yield from (Text(printable(line)) for line in _remarks(run))
    yield from (Text(printable(line), "yellow") for line in _warnings(run, scores))
    yield Text(run.headline[0].upper() + run.headline[1:] + ".", "bold")
    if run.summary["benchmark"]:
        yield from (Text(printable(line), "bold") for line in _benchmark(run.summary, scores.score))


def _benchmark(summary: dict[str, Any], score: Estimate | None) -> Iterator[str]:
    benchmark = summary["benchmark"]
    if "cases" in benchmark:
        yield (
            f"These cases are placed by rule, after {benchmark['credit']}. A scripted driver solves each; "
            f"{sum(benchmark['dropped'].values()):,} more were dropped, as it did not."
        )
        return
    named = f"the benchmark {benchmark['name']}, by {benchmark['credit']}"
    if benchmark["whole"]:
        yield f"This is the whole of {named}."
    else:
        yield f"This is not the whole of {named}, so do not report it as that."
    if not benchmark["whole"] and (absent := summary["missing_logs"]):
        yield (
            f"Download the {len(absent):,} of nuPlan's {benchmark['split']} logs that data.root lacks. "
            "summary.json lists them as missing_logs."
        )
    if score and (published := benchmark["published_score"]):
        yield (
            f"Published score {published:.4f}, ours {score.mean:.4f}. The published one is from {PUBLISHED_BY}, "
            "for the whole benchmark and default settings."
        )


def _remarks(run: Run) -> Iterator[str]:
    summary = run.summary
    if planner_time := planner_time_in(summary):
        yield planner_time
    if traffic := traffic_in(summary):
        yield f"{traffic}."
    if summary["skipped"]:
        yield f"Skipped {summary['skipped']:,} frames that lack the history or future to be a scenario."
    for note, tally in list(summary["notes"].items())[: 2 * _LISTED]:
        yield f"In {tally['scenarios']:,} of the scenarios: {note} ({tally['count']:,} in all)."
    if len(summary["notes"]) > 2 * _LISTED:
        yield f"More notes are in {run.path / SCORES}."
    for key, noun in (("log_repairs", "logs"), ("map_repairs", "maps")):
        if summary[key]:
            yield f"Repaired {noun}, with details in the summary: {some_of(summary[key], _LISTED)}."


def _warnings(run: Run, scores: RunScores) -> Iterator[str]:
    failures = run.failures
    for failure in failures[:_LISTED]:
        yield f"Failed: {failure.scenario} of {failure.log_name}: {failure.reason}"
    if failures:
        yield f"All {len(failures):,} failures are in {run.path / FAILURES}. To debug one, add debug=TOKEN."
    for title, names, is_warning in scores.notes:
        if is_warning or title == DRAWN_SPLIT:
            yield f"{title} ({len(names):,}): {some_of(names)}" if names else f"{title}."


def _overview(runs: Sequence[RunScores]) -> Table:
    rows = []
    for run in runs:
        covers = f"{len(run.scored):,} of {len(run.rows):,}" + ", partial" * run.partial
        devkits = run.means_without_failures.get("score")
        figures = _mean(run, "score"), _interval(run.score), covers, _number(devkits and devkits.value)
        rows.append((f"{run.planner}, {run.challenge}", *figures))
    return _table(("Run", "Score", "95% interval", "Covers", "Without failures"), rows)


def _parts_table(heading: str, parts: dict[str, Estimate]) -> Table:
    rows = [(name, f"{of.scenarios:,}", _number(of.mean), _interval(of)) for name, of in parts.items()]
    return _table((heading, "Scenarios", "Score", "95% interval"), rows)


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column(headings[0], overflow="fold")
    for heading in headings[1:]:
        table.add_column(heading, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"


def _mean(scores: RunScores, metric: str) -> str:
    mean, coverage = scores.means.get(metric), scores.coverage(metric)
    return _number(mean and mean.value) + f" ({coverage})" * bool(coverage)


def _interval(score: Estimate | None) -> str:
    return "{:.3f} to {:.3f}".format(*score.interval) if score and score.interval else "-"
