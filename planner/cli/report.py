"""Writes an HTML report that opens from disk: of one run, or a comparison of several.

Each PATH is a run, a folder of runs, a training folder, or results of nuplan-devkit. In each mode, the first
run with a score is the baseline, until you choose another on the page.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from planner.cli.options import CommandOptions
from planner.cli.output import record_unless_taken
from planner.devkit.read_results import devkit_results_beside
from planner.report import write_report
from planner.report.devkit_results import devkit_scores
from planner.report.run_scores import RunScores
from planner.runs.run import Run
from planner.runs.training import is_training, results_in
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
    sources = [source for path in options.paths for source in results_at(path)]
    output = options.output("report")
    wanted = _gif_files([source for source in sources if isinstance(source, Run)], options.gif)
    index = write_report(sources, output, title=options.title)
    for name, (found, token) in wanted.items():
        from planner.report.gif import write_gif

        print(f"Saved {write_gif(found, token, output / name)}")
    record_unless_taken(output, "report", options, {"report": index.name, "gifs": list(wanted)})
    print(f"The report is {index.absolute().as_uri()}")
    return 0


def results_at(path: Path) -> list[Run | RunScores | Path]:
    folders = results_in(path)
    ours = [folder if is_training(folder) else Run.open(folder) for folder in folders]
    theirs = [devkit_scores(result) for result in devkit_results_beside(path, folders)]
    return [*theirs, *ours] or [Run.open(path)]  # which says why it is none


def _gif_files(runs: list[Run], tokens: tuple[str, ...]) -> dict[str, tuple[Run, str]]:
    files = {}
    for token in map(str.lower, tokens):
        having = [found for found in runs if token in _playable_tokens(found)]
        if not having:
            raise InputError(f"gif={token}: none of these runs has a rollout of that scenario.")
        for place, found in enumerate(having, 1):
            name = re.sub(r"[^\w-]", "_", f"{token}-{place}-{found.planner[:60]}-{found.challenge[:80]}")
            files[f"{name}.gif"] = found, token
    return files


def _playable_tokens(found: Run) -> Iterator[str]:
    yield from (
        row["scenario"] for row in found.scores.select(["scenario", "file"]).to_pylist() if row["file"]
    )
    yield from (failure.scenario for failure in found.failures if failure.step is not None)
