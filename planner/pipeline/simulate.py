"""Runs planners through a dataset's scenarios, and scores them."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from inspect import getattr_static
from pathlib import Path
from typing import Any, NamedTuple

from planner.datasets.dataset import Dataset, Scenario, file_digest, short_hash
from planner.datasets.filter import ScenarioFilter
from planner.datasets.selection import Needs, Selection, select
from planner.datasets.splits import Split, SplitName
from planner.pipeline.dispatch import execute
from planner.pipeline.naming import Metrics, Planners, is_built_in, named_metrics, named_planners
from planner.pipeline.run import SCORING_CODE, Failure, Run
from planner.pipeline.run_folder import Coverage, RunFolder, check_parent, list_runs, locked
from planner.pipeline.tasks import Simulator, Work, build_drivers
from planner.scoring.rollout import MODES, OPEN_LOOP_HORIZON_S, Mode
from planner.scoring.score import score_rollout
from planner.simulation import TIME_LIMIT_S, Controller, Driver, Episode, Traffic, run_episodes
from planner.simulation.controller import gains_of
from planner.support.errors import InputError, did_you_mean, some_of
from planner.support.files import exists
from planner.support.fingerprint import fingerprint, reachable
from planner.support.progress import progress
from planner.support.settings import require
from planner.support.workers import Workers

LOCKSTEP = 32

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Job:
    """One run to make."""

    folder: RunFolder
    driver: Driver
    selection: Selection
    training: "_Training"


def simulate(
    dataset: Dataset,
    planners: Planners,
    output_dir: str | Path,
    *,
    modes: Mode | Sequence[Mode] = "nonreactive",
    scenario_filter: ScenarioFilter | None = None,
    split: Split | SplitName | None = None,
    workers: Workers | None = None,
    seed: int = 0,
    metrics: Metrics = (),
    controller: Controller = "lqr",
    traffic: Traffic | None = None,
    time_limit_s: float | None = TIME_LIMIT_S,
    lockstep: int = LOCKSTEP,
    resume: bool = False,
) -> list[Run]:
    """Makes a run for each planner in each mode: in `output_dir`, or if several, in `<planner>/<mode>` below.

    A planner is a built-in's name, a class, or anything else that builds one when called; a mapping also
    names them. `metrics` take a Rollout and add columns to the scores. `time_limit_s` is for one call of a
    planner, and `lockstep` is the most scenarios that a batch planner or a built-in one drives at once.

    Logs that any of the planners was trained on are left out, unless `split` is "all" or "train".

    Called again with the same arguments and code, it runs only the scenarios that have no score yet. For a planner
    or a metric of your own that takes `resume`, since it may read files that have changed.
    """
    factories, custom, modes = named_planners(planners), named_metrics(metrics), _checked_modes(modes)
    root, workers, traffic = (
        Path(output_dir).expanduser().absolute(),
        workers or Workers(),
        traffic or Traffic(),
    )
    gains = gains_of(controller)
    require(lockstep >= 1, "lockstep", lockstep, "must be at least 1")
    require(seed >= 0, "seed", seed, "must not be negative")
    in_range = time_limit_s is None or 0 < time_limit_s < 1e8
    require(in_range, "time_limit_s", time_limit_s, "must be a positive number of seconds, or null")
    given = {name: fingerprint(factory) for name, factory in factories.items()}  # before any of it has run
    drivers = build_drivers(factories, workers, time_limit_s)
    identities = {name: fingerprint(given[name], _network_code(drivers[name])) for name in drivers}
    reader = [dataset.code_of(method) for method in ("frames", "read", "parse_map")]
    code = fingerprint(run_episodes, Episode, reader, getattr(dataset, "vehicle", None))
    scoring = fingerprint(score_rollout)
    trainings = {name: _training_of(driver) for name, driver in drivers.items()}
    learnt = set().union(*(training.logs for training in trainings.values()))
    several = len(drivers) * len(modes) > 1

    @cache
    def selected(needs: Needs) -> tuple[Selection, dict[str, str]]:
        selection = select(
            dataset, scenario_filter, needs, split=split, seed=seed, workers=workers, learnt=learnt
        )
        return selection, _sources(selection)

    jobs = []
    for (name, driver), folder_name in zip(drivers.items(), _folder_names(drivers), strict=True):
        for mode in modes:
            future_s = OPEN_LOOP_HORIZON_S if mode == "open_loop" else 0.0
            selection, sources = selected(Needs.simulation(driver.history_s, future_s))
            if mode != "open_loop":
                selection.require_maps(f"mode={mode}")
            checkpoint = _checkpoint_of(driver)
            settings = {
                "simulation or reader code": code,
                SCORING_CODE: scoring,
                "planner settings or code": identities[name],
                "checkpoint": checkpoint and {"file": file_digest(checkpoint)},
                "controller": fingerprint(gains) if mode != "open_loop" else None,
                "traffic": fingerprint(traffic) if mode == "reactive" else None,
                "metrics": fingerprint(custom),
                "seed": seed,
            }
            path = root / folder_name / mode if several else root
            jobs.append(
                _Job(RunFolder(path, name, mode, settings | sources), driver, selection, trainings[name])
            )

    with ExitStack() as stack:
        stack.enter_context(locked(root))
        if several:
            check_parent(root)
        for job in jobs:
            if several:
                stack.enter_context(locked(job.folder.path))
            job.folder.check(may_continue=resume or (is_built_in(job.driver.factory) and not custom))
        work = _start(jobs)
        with progress("Simulating", sum(len(item.runs) for item in work)) as advance:
            simulator = Simulator(
                dataset=dataset,
                folders=[job.folder for job in jobs],
                factories=factories,
                metrics=custom,
                controller=controller,
                traffic=traffic,
                time_limit_s=time_limit_s,
                lockstep=lockstep,
                drivers=drivers,
                advance=advance,
            )
            failures = execute(simulator, work, workers)
        runs = [_finish(job, [f for run, f in failures if run == index]) for index, job in enumerate(jobs)]
        if several:
            list_runs(root)
    return runs


def _checked_modes(modes: Mode | Sequence[Mode]) -> list[Mode]:
    listed = list(dict.fromkeys([modes] if isinstance(modes, str) else modes))
    require(bool(listed), "mode", listed, "needs at least one mode")
    for mode in listed:
        if mode not in MODES:
            raise InputError(
                f"mode={mode}: must be one of {', '.join(MODES)}.{did_you_mean(str(mode), MODES)}"
            )
    return listed


def _checkpoint_of(driver: Driver) -> Path | None:
    path = getattr(driver.planner, "checkpoint", None)
    return Path(path) if isinstance(path, str | Path) and exists(str(path)) and Path(path).is_file() else None


def _network_code(driver: Driver) -> str | None:
    """A checkpoint names its classes, so no code of the planner leads to them."""
    model: Any = getattr(driver.planner, "model", None)
    return fingerprint(type(model), model.features) if is_built_in(driver.factory) and model else None


class _Training(NamedTuple):
    logs: set[str]
    is_drawn: bool


def _training_of(driver: Driver) -> _Training:
    """What the planner says that it was trained on, and any loaded checkpoint that it holds or uses."""
    held = [
        driver.planner,
        *(part for part in reachable(driver.planner) if getattr_static(part, "training_logs", None)),
    ]
    return _Training(
        {
            name
            for part in held
            if not isinstance(part, type)
            for name in getattr(part, "training_logs", None) or ()
        },
        any(getattr_static(part, "drawn_split", False) for part in held),
    )


def _folder_names(planners: Iterable[str]) -> list[str]:
    folders = [re.sub(r"[^\w.=+-]|^\.", "_", name)[:60] or "_" for name in planners]
    if len({folder.casefold() for folder in folders}) < len(folders):
        raise InputError(f"planner: the names {some_of(planners)} are too alike to get a folder each.")
    return folders


def _sources(selection: Selection) -> dict[str, str]:
    """Hashes of the scenarios and of the files that they come from, wherever those are kept."""
    entries = [drive.entry for drive, _ in selection.by_drive()]
    maps = {}
    for name, found in {entry.map_name: entry.log for entry in entries}.items():
        with suppress(InputError):  # its scenarios will fail, and say why
            path = selection.dataset.map_file(found, name)
            maps[name] = path and file_digest(path)
    scenarios = sorted((s.log.name, s.token, s.type, str(s.frames)) for s in selection)
    logs = sorted({(entry.log.name, entry.digest) for entry in entries})
    return {"scenarios": short_hash(scenarios), "logs": short_hash(logs), "maps": short_hash(maps)}


def _start(jobs: Sequence[_Job]) -> list[Work]:
    """Opens the folders, and says and returns what is left to do, ordered by log."""
    wanted: dict[tuple[Scenario, float], list[int]] = defaultdict(list)
    for index, job in enumerate(jobs):
        done, selection = job.folder.start(), job.selection
        for scenario in selection:
            if (scenario.log.name, scenario.token) not in done:
                wanted[scenario, job.driver.history_s].append(index)
        continuing = f"; {len(done):,} are already done" if done else ""
        count = f"{len(selection):,} scenario{'s' * (len(selection) != 1)}"
        log.info("Simulating %s with %s, %s%s.", count, job.folder.planner, job.folder.mode, continuing)
        if trained_on := _coverage(job).training_logs:
            log.warning(
                "%s was trained on logs that it is scored on: %s.", job.folder.planner, some_of(trained_on, 3)
            )
    work = [Work(scenario, history_s, tuple(runs)) for (scenario, history_s), runs in wanted.items()]
    return sorted(work, key=lambda item: (item.scenario.log.path, item.scenario.ego, item.scenario.anchor))


def _coverage(job: _Job) -> Coverage:
    selection, trained_on = job.selection, job.training.logs
    shared = sorted(trained_on & {drive.entry.log.name for drive, _ in selection.by_drive()})
    return Coverage(
        selection.skipped,
        selection.missing_tokens,
        selection.missing_logs,
        selection.failures,
        shared,
        job.training.is_drawn,
    )


def _finish(job: _Job, failures: list[Failure]) -> Run:
    dataset = job.selection.dataset
    log_on = {drive.entry.map_name: drive.entry.log for drive, _ in job.selection.by_drive()}
    return job.folder.finish(failures, _coverage(job), lambda name: dataset.lane_map(log_on[name], name))
