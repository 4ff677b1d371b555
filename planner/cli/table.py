"""Prints runs as a table: planners by modes, with the mean and spread of runs that differ only by seed.

Each PATH is a run, a folder of runs, or results of nuplan-devkit.
"""

from dataclasses import dataclass
from pathlib import Path

from planner.cli.report import results_at
from planner.report.run_scores import RunScores
from planner.report.table import By, Format, Table
from planner.runs.run import Run
from planner.support.errors import InputError
from planner.support.settings import option
from planner.support.validation import require

EXAMPLE = "planner table runs/idm runs/sweep format=latex metrics=score,ego_is_comfortable"


@dataclass(frozen=True, kw_only=True)
class Options:
    paths: tuple[Path, ...] = ()
    format: Format = option("markdown", "of the table")
    metrics: tuple[str, ...] = option(
        ("score",), "a column for each in each mode: score, official ones, or your own"
    )
    keys: tuple[str, ...] | None = option(None, "to show as columns; if unset, those that tell rows apart")
    names: tuple[str, ...] = option((), "of the rows, in their order")
    intervals: bool = option(False, "adds 95% intervals over scenarios")
    by: By | None = option(None, "gives each scenario type its own rows, or each dataset its own columns")


def run(options: Options) -> int:
    if not options.paths:
        raise InputError(f"Name the runs for the table, as in `{EXAMPLE}`.")
    require(bool(options.metrics), "metrics", "[]", "needs at least one")
    runs: dict[object, RunScores] = {}
    for path in options.paths:
        found = [RunScores.of(one) if isinstance(one, Run) else one for one in results_at(path)]
        if not (scored := [one for one in found if isinstance(one, RunScores)]):
            raise InputError(
                f"{path}: holds trainings, but no scores. Run `planner simulate` on their checkpoints."
            )
        runs |= {(one.path.resolve(), one.planner, one.mode): one for one in scored}
    table = Table(
        list(runs.values()),
        options.metrics,
        keys=options.keys,
        names=options.names,
        intervals=options.intervals,
        by=options.by,
    )
    print(table.text(options.format), end="")
    return 0
