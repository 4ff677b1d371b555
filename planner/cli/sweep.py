"""A sweep. Hydra launches its jobs by number, and each is a `planner` command in a process of its own."""

import os
import re
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any, Literal

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString

from planner.cli import INTERRUPTED, SOME_FAILED
from planner.cli.options import CommandOptions
from planner.cli.overrides import parse
from planner.cli.sweep_arguments import Arguments
from planner.cli.sweep_job import Jobs, Outcome
from planner.cli.sweep_process import Tether
from planner.cli.sweep_search import Search
from planner.support.environment import environment
from planner.support.errors import InputError, describe
from planner.support.gpus import visible_gpus
from planner.support.signals import STOP_SIGNALS, stop_requests
from planner.support.validation import check, require

_QUIET = "hydra/job_logging=none", "hydra/hydra_logging=none", "hydra.output_subdir=null"
_YEAR_MIN = 365 * 24 * 60
_LOCAL_LAUNCHERS = {  # each with our defaults
    "basic": [],
    "joblib": ["+hydra.launcher.initializer={_target_:planner.cli.sweep_job.outlast_jobs,_partial_:true}"],
    "submitit_local": [f"hydra.launcher.timeout_min={_YEAR_MIN}"],  # its own kills a job after an hour
}


def sweep(command: str, kind: Any, words: Sequence[str]) -> int:
    keys = {field.name for field in fields(kind)}
    arguments = Arguments.of(words, takes_paths="paths" in keys)
    resumes = ["trainer.resume=true"] if command == "train" else []
    fixed = [*resumes, *arguments.fixed]
    # So that no job is the first to find a wrong value.
    options, *_ = [parse(kind, [*fixed, *words]) for words in arguments.to_check()]
    if getattr(options, "debug", None):
        raise InputError(f"debug={options.debug}: is for one command, not for -m.")
    folder = (options if "output_dir" in keys else CommandOptions()).output(command).absolute()
    launcher = arguments.settings().get("hydra/launcher") or "basic"
    is_search = _is_search(arguments)
    grid = {} if is_search else dict(enumerate(arguments.combinations()))
    settings = [
        *_QUIET,
        "hydra.sweep.dir=" + QuotedString(str(folder).replace("${", r"\${"), Quote.single).with_quotes(),
        "hydra.sweep.subdir=${job}",
        f"hydra.job.name={command}",
        *_LOCAL_LAUNCHERS.get(launcher, ()),
        *(word for word in arguments.hydra if not (is_search and re.match(r"\+*hydra[./]sweeper", word))),
    ]

    with (
        _made_unless_refused(folder),
        tempfile.TemporaryDirectory(prefix="planner-sweep-", ignore_cleanup_errors=True) as locks,
    ):
        search = Search(command, options, arguments, folder) if is_search else None
        gpu_sets = _gpu_sets(launcher, options, arguments)
        reports = Path(tempfile.mkdtemp(prefix=".outcomes-", dir=folder))
        (running := reports / "running").touch()
        is_local = launcher in _LOCAL_LAUNCHERS
        tether = Tether(str(running), os.getpid(), locks, gpu_sets) if is_local else Tether(str(running))
        jobs = Jobs(command, fixed, "output_dir" in keys, Path.cwd(), reports, tether)
        launch = partial(_launch, jobs, settings)
        is_stopped, fault = _supervised(tether, lambda: search.run(launch) if search else launch(grid))
        if search:
            search.write_result()
        outcomes = jobs.outcomes()
        if is_local or not (fault and outcomes):  # else the other jobs on the cluster go on
            shutil.rmtree(reports, ignore_errors=True)
        if fault and not outcomes:
            raise InputError(f"-m: {fault}")
    if search and outcomes and not (is_stopped or fault or any(one.objective for one in outcomes)):
        fault = "no job of the search gave a finite value to optimise."
    return _conclude(outcomes, folder, fault, is_stopped)


def _is_search(arguments: Arguments) -> bool:
    """A sweeper of Hydra's would see only the jobs' numbers."""
    sweeper = arguments.settings().get("hydra/sweeper") or "basic"
    check(Literal["basic", "optuna"], "hydra/sweeper", sweeper)
    for key, text in arguments.settings().items():
        require(not key.startswith("hydra.sweeper.params"), key, text, "write what you sweep as key=a,b")
    return sweeper == "optuna"


@contextmanager
def _made_unless_refused(folder: Path) -> Iterator[None]:
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    except InputError:
        if is_new and not any(folder.iterdir()):
            folder.rmdir()
        raise


def _gpu_sets(launcher: str, options: Any, arguments: Arguments) -> list[list[str]] | None:
    """Jobs that run side by side begin at different GPUs. submitit's see only as many as they asked for."""
    asked = arguments.settings().get("hydra.launcher.gpus_per_node") or ""
    planner_keys = *getattr(options, "planner", ()), *getattr(options, "traffic", ())
    if launcher == "submitit_local" and asked.isdecimal() and (each := int(asked)):
        shown = each
    elif launcher == "joblib" and hasattr(options, "trainer") and options.trainer.accelerator != "cpu":
        each, shown = options.trainer.devices, None
    elif launcher == "joblib" and any(key.endswith("checkpoint") for key in planner_keys):
        each, shown = options.workers or 1, None
    else:
        return None
    gpus = visible_gpus()
    return [(gpus[at:] + gpus[:at])[:shown] for at in range(0, max(len(gpus) - each, 0) + 1, each)]


def _supervised(tether: Tether, launch: Callable[[], object]) -> tuple[bool, str | None]:
    """Returns whether a signal stopped the jobs, and what went wrong in Hydra, a plug-in or Optuna."""

    def stop() -> None:
        tether.cut()
        tether.wait_for_jobs()  # first, since a launcher that is interrupted kills them
        raise KeyboardInterrupt

    # Logging out must not stop jobs on a cluster.
    signals = [number for number in STOP_SIGNALS if tether.sweep_pid or number != signal.SIGHUP]
    try:
        with stop_requests(stop, signals):
            try:
                launch()
            except Exception as error:
                tether.wait_for_jobs()  # a launcher gives up on all when it loses one
                missing = ' Hydra\'s plug-ins come with `pip install ".[sweep]"`.' * (
                    "Could not find" in str(error)
                )
                return False, " ".join(describe(error).split("Config search path")[0].split()) + missing
    except KeyboardInterrupt:
        return True, None
    return False, None


def _launch(jobs: Jobs, settings: list[str], values: Mapping[int, Sequence[str]]) -> list[Outcome]:
    def task(config: Any) -> None:
        jobs.run(config.job, Path(HydraConfig.get().runtime.output_dir), list(values[config.job]))

    before, sys.argv = sys.argv, ["planner", "--multirun", *settings, f"+job={','.join(map(str, values))}"]
    try:
        with environment({"HYDRA_FULL_ERROR": "1"}):
            hydra.main(config_path=None, version_base="1.3")(task)()
    finally:
        sys.argv = before
    return [outcome for outcome in jobs.outcomes() if outcome.number in values]


def _conclude(outcomes: list[Outcome], folder: Path, fault: str | None, is_stopped: bool) -> int:
    print(f"\nThe sweep is in {folder}.")
    for number, values, status, objective in outcomes:
        ending = f"failed with status {status}" if status else "done"
        ending = "did not finish" if status in (None, INTERRUPTED) else ending
        print(
            f"  {number}  {' '.join(values)}: {ending}"
            + (f", {objective[0]} {objective[1]:.4f}" if objective else "")
        )
    if fault:
        print(f"error: {fault}", file=sys.stderr)
    statuses = {outcome.status for outcome in outcomes}
    if is_stopped or INTERRUPTED in statuses:
        print("Interrupted. Repeat the command to continue.", file=sys.stderr)
        return INTERRUPTED
    return SOME_FAILED if fault or statuses - {0} else 0
