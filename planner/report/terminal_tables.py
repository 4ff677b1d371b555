"""Runs as tables for the terminal. Every name is shown as plain text, never read as markup."""

from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from planner.devkit.agreement import TOLERANCE, Agreement
from planner.devkit.read_results import DevkitResult
from planner.report.run_scores import RunScores, planner_time_in, warnings_in
from planner.runs.run import FAILURES, SCORES, Run
from planner.scoring.weights import metric_weights
from planner.support.errors import some_of
from planner.support.terminal import printable

_LISTED = 5


def score_table(runs: Run | Sequence[Run]) -> RenderableType:
    """For `rich.print`: each run by metric and by scenario type, and several runs side by side."""
    runs = [runs] if isinstance(runs, Run) else runs
    parts = [part for run in runs for part in _sections(run)]
    return Group(*parts, *([_overview(runs)] if len(runs) > 1 else []))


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
        *(Text(printable(line), "yellow") for line in (*lines, *_warnings(run))),
        Text(f"{verdict}. The devkit ran {len(result.scores):,}.", "bold"),
        *(Text(printable(f"Not checked: {what}."), "bold yellow") for what in agreed.unchecked),
    )


def _sections(run: Run) -> Iterator[RenderableType]:
    summary = run.summary
    yield Text(f"\n{printable(run.planner)}, {run.mode}", "bold")
    if run.score is not None:
        lost, weights = RunScores.of(run).points_lost, metric_weights(run.mode)
        official = [
            (name, str(weights[name] or "multiplies"), _number(summary["metrics"][name]), _number(lost[name]))
            for name in sorted(lost, key=lambda name: -lost[name])
        ]
        own = [(name, "", _number(mean), "") for name, mean in summary["custom_metrics"].items()]
        yield _table(("Metric", "Weight", "Mean score", "Points lost"), official + own)
        types = summary["scenario_types"].items()
        rows = [(name, f"{of['scored']:,}", _number(of["score"]), _interval(of)) for name, of in types]
        yield _table(("Scenario type", "Scored", "Score", "95% interval"), rows)
    yield from (Text(printable(line)) for line in _remarks(run))
    yield from (Text(printable(line), "yellow") for line in _warnings(run))
    yield Text(run.headline[0].upper() + run.headline[1:] + ".", "bold")


def _remarks(run: Run) -> Iterator[str]:
    summary = run.summary
    if planner_time := planner_time_in(summary):
        yield planner_time
    if summary["skipped"]:
        yield f"Skipped {summary['skipped']:,} frames that lack the history or future to be a scenario."
    for note, tally in list(summary["notes"].items())[: 2 * _LISTED]:
        yield f"In {tally['scenarios']:,} of the scenarios: {note} ({tally['count']:,} in all)."
    if len(summary["notes"]) > 2 * _LISTED:
        yield f"More notes are in {run.path / SCORES}."
    for key, noun in (("log_repairs", "logs"), ("map_repairs", "maps")):
        if summary[key]:
            yield f"Repaired {noun}, with details in the summary: {some_of(summary[key], _LISTED)}."


def _warnings(run: Run) -> Iterator[str]:
    summary, failures = run.summary, run.failures
    for failure in failures[:_LISTED]:
        yield f"Failed: {failure.scenario} of {failure.log_name}: {failure.reason}"
    if failures:
        yield f"All {len(failures):,} failures are in {run.path / FAILURES}. To debug one, add debug=TOKEN."
    for title, names, _ in warnings_in(summary):
        yield f"{title} ({len(names):,}): {some_of(names)}" if names else f"{title}."


def _overview(runs: Sequence[Run]) -> Table:
    rows = []
    for run in runs:
        summary = run.summary
        covers = f"{summary['scored']:,} of {summary['scenarios']:,}" + ", partial" * summary["partial"]
        as_zero = _number(summary["score_failures_as_zero"])
        rows.append((f"{run.planner}, {run.mode}", _number(run.score), _interval(summary), covers, as_zero))
    return _table(("Run", "Score", "95% interval", "Covers", "Failures as 0"), rows)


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


def _interval(totals: dict) -> str:
    return "{:.3f} to {:.3f}".format(*totals["score_interval"]) if totals["scored"] > 1 else "-"
