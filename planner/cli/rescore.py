"""Scores the saved rollouts of runs again, in place, without simulating and without the dataset."""

from dataclasses import dataclass
from pathlib import Path

from planner.cli.options import functions_from
from planner.cli.simulate import conclude
from planner.runs.rescore import rescore
from planner.runs.run import Run
from planner.support.errors import InputError
from planner.support.settings import option

EXAMPLE = "planner rescore runs/idm metrics=my_metrics.py:top_speed"


@dataclass(frozen=True, kw_only=True)
class Options:
    paths: tuple[Path, ...] = ()
    metrics: tuple[str, ...] = option((), "metrics of your own, each as file.py:name; they add columns")


def run(options: Options) -> int:
    if not options.paths:
        raise InputError(f"Name the run to score again, as in `{EXAMPLE}`.")
    metrics = functions_from(options.metrics, "metrics")
    runs = [found for path in options.paths for found in Run.open_all(path)]
    return conclude([rescore(found, metrics=metrics) for found in runs], options.paths[0])
