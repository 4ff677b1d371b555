"""Hydra's multirun. Hydra chooses and launches the jobs, and each is a `planner` command in a process of its own."""

import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig

from planner.cli import INTERRUPTED, SOME_FAILED
from planner.cli.options import CommandOptions
from planner.cli.overrides import parse
from planner.cli.sweep_arguments import Arguments, as_typed, for_hydra
from planner.cli.sweep_job import Jobs, Outcome, is_maximised
from planner.support.errors import InputError, describe
from planner.support.files import read_json

_QUIET = "hydra/job_logging=none", "hydra/hydra_logging=none", "hydra.output_subdir=null"
_YEAR_MIN = 365 * 24 * 60


def sweep(command: str, kind: type, words: Sequence[str]) -> int:
    keys = {field.name for field in fields(kind)}
    arguments = Arguments.of(words, takes_paths="paths" in keys)
    resumes = ["trainer.resume=true"] if command == "train" else []
    fixed = [*resumes, *arguments.fixed]
    options: Any = parse(kind, [*fixed, *arguments.first()])
    for other in arguments.others():  # so that no job is the first to find a wrong value
        parse(kind, [*fixed, *arguments.first(), other])
    if getattr(options, "debug", None):
        raise InputError(f"debug={options.debug}: is for one command, not for -m.")
    folder = (options if "output_dir" in keys else CommandOptions()).output(command).absolute()
    settings = [
        *_QUIET,
        for_hydra("hydra.sweep.dir", str(folder).replace("${", r"\${")),
        f"hydra.job.name={command}",
    ]
    if "hydra/sweeper=optuna" in arguments.hydra:
        settings += _optuna_defaults(command, options, arguments)

    if "hydra/launcher=submitit_local" in arguments.hydra:
        settings.append(f"hydra.launcher.timeout_min={_YEAR_MIN}")  # its default kills a job after an hour

    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".outcomes-", dir=folder) as reports:
        jobs = Jobs(command, fixed, "output_dir" in keys, Path.cwd(), Path(reports))
        fault = _multirun(jobs, [*settings, *arguments.hydra, *arguments.overrides()])
        outcomes = sorted(Outcome(*read_json(path)) for path in Path(reports).glob("*.json"))
    if fault and not outcomes:
        if is_new and not any(folder.iterdir()):
            folder.rmdir()
        raise InputError(f"-m: {fault}")
    return _conclude(outcomes, folder, fault)


def _optuna_defaults(command: str, options: Any, arguments: Arguments) -> list[str]:
    """With a seed, a repeated search asks for the same jobs, and so continues."""
    direction = "maximize" if is_maximised(command, options) else "minimize"
    seeded = [] if "hydra/sweeper/sampler=grid" in arguments.hydra else ["hydra.sweeper.sampler.seed=0"]
    return [f"hydra.sweeper.direction={direction}", "hydra.sweeper.max_failure_rate=1.0", *seeded]


def _multirun(jobs: Jobs, overrides: list[str]) -> str | None:
    """Returns what went wrong in Hydra or a plug-in, if anything did."""

    def task(_: object) -> float | None:
        job = HydraConfig.get()
        return jobs.run(job.job.num, Path(job.runtime.output_dir), as_typed(job.overrides.task))

    launch: Callable[[], None] = hydra.main(config_path=None, version_base="1.3")(task)
    with (
        patch.object(sys, "argv", ["planner", "--multirun", *overrides]),
        patch.dict(os.environ, HYDRA_FULL_ERROR="1"),
    ):
        try:
            launch()
        except Exception as error:
            missing = ' Hydra\'s plug-ins come with `pip install ".[sweep]"`.' * (
                "Could not find" in str(error)
            )
            return " ".join(describe(error).split("Config search path")[0].split()) + missing
    return None


def _conclude(outcomes: list[Outcome], folder: Path, fault: str | None) -> int:
    print(f"\nThe sweep is in {folder}.")
    for number, values, status, objective in outcomes:
        ending = "did not finish" if status is None else f"failed with status {status}" if status else "done"
        print(
            f"  {number}  {' '.join(values)}: {ending}"
            + (f", {objective[0]} {objective[1]:.4f}" if objective else "")
        )
    if fault:
        print(f"error: {fault}", file=sys.stderr)
    statuses = {outcome.status for outcome in outcomes}
    return INTERRUPTED if INTERRUPTED in statuses else SOME_FAILED if fault or statuses - {0} else 0
