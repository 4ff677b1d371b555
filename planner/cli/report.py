"""Writes an HTML report that opens from disk: of one run, or a comparison of several.

Each PATH is a run, a folder of runs, a training folder, or results of nuplan-devkit. The first run of each
mode is the baseline for the others of that mode.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from planner.cli.found import results_in
from planner.cli.options import CommandOptions
from planner.cli.output import record_unless_taken
from planner.compat.results import DevkitResult, devkit_results_beside
from planner.pipeline.run import Run
from planner.report import write_report
from planner.report.sheet import Note, Row, Sheet
from planner.report.training import is_training
from planner.report.wording import METRICS
from planner.scoring.score import metric_weights
from planner.support.errors import InputError
from planner.support.settings import option

EXAMPLE = "planner report runs/idm runs/ml output_dir=runs/report"


@dataclass(frozen=True, kw_only=True)
class Options(CommandOptions):
    paths: tuple[Path, ...] = ()
    title: str | None = option(None, "the page's heading; the planners' names if unset")
    gif: tuple[str, ...] = option((), "tokens of scenarios to save as GIFs too, one for each run")


def run(options: Options) -> int:
    if not options.paths:
        raise InputError(f"Name the runs to report on, as in `{EXAMPLE}`.")
    sources = [source for path in options.paths for source in _open(path)]
    output = options.output("report")
    wanted = _gif_files([source for source in sources if isinstance(source, Run)], options.gif)
    index = write_report(sources, output, title=options.title)
    for name, (found, token) in wanted.items():
        from planner.report.gif import write_gif

        print(f"Saved {write_gif(found, token, output / name)}")
    record_unless_taken(output, "report", options, {"report": index.name, "gifs": list(wanted)})
    print(f"The report is {index.absolute().as_uri()}")
    return 0


def _open(path: Path) -> list[Run | Sheet | Path]:
    folders = results_in(path)
    ours = [folder if is_training(folder) else Run.open(folder) for folder in folders]
    theirs = [_sheet(result) for result in devkit_results_beside(path, folders)]
    return [*theirs, *ours] or [Run.open(path)]  # which says why it is none


def _gif_files(runs: list[Run], tokens: tuple[str, ...]) -> dict[str, tuple[Run, str]]:
    files = {}
    for token in map(str.lower, tokens):
        having = [found for found in runs if token in _scored_tokens(found)]
        if not having:
            raise InputError(f"gif={token}: none of these runs has a rollout of that scenario.")
        for place, found in enumerate(having, 1):
            name = re.sub(r"[^\w-]", "_", f"{token}-{place}-{found.planner[:60]}-{found.mode}")
            files[f"{name}.gif"] = found, token
    return files


def _scored_tokens(found: Run) -> Iterator[str]:
    return (row["scenario"] for row in found.scores.select(["scenario", "file"]).to_pylist() if row["file"])


def _sheet(result: DevkitResult) -> Sheet:
    if result.scores.num_rows == 0:
        raise InputError(f"{result.path}: has final scores only, and a report needs each scenario's.")
    rows = [row | {"reason": _lost_on(row)} for row in result.scores.to_pylist()]
    for row in rows:
        if row["score"] is None and not row["error"]:
            row["error"] = "it ran, but has too few metrics for a score"
    notes = [Note("Scored by nuplan-devkit, so there are no rollouts to play")]
    if result.lacking:
        means = [
            f"{METRICS[name].name}: {mean:.3f}" for name, mean in result.metrics.items() if mean is not None
        ]
        notes += [
            Note(
                "Not aggregated. Scenarios that ran have no score, for want of",
                result.lacking,
                is_warning=True,
            ),
            Note("Means of the metrics that there are", means),
        ]
    return Sheet(planner=result.planner, mode=result.mode, path=result.path, rows=rows, notes=notes)


def _lost_on(row: Row) -> str:
    """The devkit does not say when a point was lost, only on what."""
    lost = [name for name in metric_weights(row["mode"]) if row[name] is not None and row[name] < 1]
    return "lost points on " + ", ".join(METRICS[name].name.lower() for name in lost) if lost else ""
