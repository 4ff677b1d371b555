"""The work of a simulation, cut into tasks, and what a worker does with one."""

import atexit
import time
import traceback
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from planner.datasets.dataset import Dataset, Scenario
from planner.pipeline.naming import is_built_in
from planner.pipeline.records import Scored
from planner.pipeline.run import Failure
from planner.pipeline.run_folder import RunFolder
from planner.pipeline.watchdog import exit_when_stuck
from planner.scoring.rollout import Rollout
from planner.scoring.score import CustomMetric, score_rollout
from planner.simulation import Controller, Driver, Episode, PlannerFactory, Traffic, run_episodes
from planner.support.errors import InputError, describe
from planner.support.processes import WorkerLost
from planner.support.workers import Workers

_BUILT_IN_STEP = 4  # scenarios; a larger group is saved later
_SAVE_EVERY_S = 2.0
_STUCK_GRACE_S = 5.0


class Work(NamedTuple):
    """A scenario, and the runs that still lack it. They all want the same length of history."""

    scenario: Scenario
    history_s: float
    runs: tuple[int, ...]


Task = Sequence[Work]
Failures = list[tuple[int, Failure]]  # each with its run


def failure_of(scenario: Scenario, error: BaseException | str) -> Failure:
    reason = error if isinstance(error, str) else describe(error)
    if isinstance(error, BaseException) and not isinstance(error, InputError) and error.__traceback__:
        place = traceback.extract_tb(error.__traceback__)[-1]
        reason += f" ({Path(place.filename).name}, line {place.lineno})"
    return Failure(scenario.token, scenario.log.name, scenario.type, reason)


def build_driver(name: str, factory: PlannerFactory, where: str = "") -> Driver:
    try:
        return Driver(factory, name)
    except Exception as error:
        if isinstance(error, InputError) and not where:
            raise
        raise InputError(f"planner={name}: cannot be built{where} ({describe(error)}).") from error


def build_drivers(
    factories: Mapping[str, PlannerFactory], workers: Workers, time_limit_s: float | None
) -> dict[str, Driver]:
    """With `workers.isolate`, a planner is built here only after another process has survived building it."""
    if workers.isolate:
        for (name, _), outcome in Workers(isolate=True).run(partial(_try, time_limit_s), factories.items()):
            if isinstance(outcome, WorkerLost):
                raise InputError(f"planner={name}: cannot be built in a worker: {outcome}.")
    return {name: build_driver(name, factory) for name, factory in factories.items()}


def _try(time_limit_s: float | None, planner: tuple[str, PlannerFactory]) -> None:
    with exit_when_stuck(_stuck_after_s(time_limit_s)):
        build_driver(*planner)


def _stuck_after_s(time_limit_s: float | None) -> float | None:
    return time_limit_s and 2 * time_limit_s + _STUCK_GRACE_S


def _in_step(factory: PlannerFactory) -> int:
    """How many scenarios a planner that has no `plan_batch` drives at once.

    Taking each part of a step for several in a row is faster. A user's planner drives one to its end before
    the next, as its instances may share state.
    """
    return _BUILT_IN_STEP if is_built_in(factory) else 1


_resident: dict[str, "Simulator"] = {}
atexit.register(_resident.clear)  # else the files that a planner left open are never closed


@dataclass(kw_only=True)
class Simulator:
    """Simulates, scores and saves a task's scenarios, and returns those that failed."""

    dataset: Dataset
    folders: Sequence[RunFolder]
    factories: Mapping[str, PlannerFactory]
    metrics: Mapping[str, CustomMetric]
    controller: Controller
    traffic: Traffic
    time_limit_s: float | None
    lockstep: int
    # These two stay in the main process. A worker builds its own planners, and has no progress bar.
    drivers: dict[str, Driver]
    advance: Callable[[int], None] | None
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __getstate__(self) -> dict:
        return vars(self) | {"drivers": {}, "advance": None}

    def __call__(self, task: Task) -> Failures:
        if self.advance is not None:
            return self._run(task)
        if self.id not in _resident:  # Ray sends a fresh copy with every task
            _resident.clear()
            _resident[self.id] = self
        _resident[self.id]._build_planners(task)
        return _resident[self.id]._run(task)

    @property
    def sign_of_life(self) -> Path:
        """A file that a worker makes once it has its planners. Until then, a death is no scenario's fault."""
        return self.folders[0].path / f".built-{self.id}"

    def _build_planners(self, task: Task) -> None:
        names = {self.folders[run].planner for work in task for run in work.runs}
        for name in sorted(names - self.drivers.keys()):
            self.drivers[name] = build_driver(name, self.factories[name], " in a worker")
        self.sign_of_life.touch()

    def _run(self, task: Task) -> Failures:
        failures: Failures = []
        episodes = self._episodes(task, failures)
        while batch := list(islice(episodes, min(self.lockstep, len(task)))):
            for run in range(len(self.folders)):
                if own := [episode for episode, runs in batch if run in runs]:
                    failures += [(run, failure) for failure in self._run_batch(self.folders[run], own)]
        return failures

    def _episodes(self, task: Task, failures: Failures) -> Iterator[tuple[Episode, tuple[int, ...]]]:
        for (log, ego), group in groupby(task, lambda work: (work.scenario.log, work.scenario.ego)):
            waiting, step_s = list(group), self.dataset.step_s
            try:
                needed = [Episode.frames_needed(work.scenario, step_s, work.history_s) for work in waiting]
                scene = self.dataset.read(log, ego, np.unique(np.concatenate(needed)))
                lane_map = self.dataset.lane_map(log, scene.map_name)
            except Exception as error:
                failures += [(run, failure_of(work.scenario, error)) for work in waiting for run in work.runs]
                continue
            for scenario, history_s, runs in waiting:
                try:
                    yield Episode.cut(scene, lane_map, scenario, history_s), runs
                except InputError as error:
                    failures += [(run, failure_of(scenario, error)) for run in runs]

    def _run_batch(self, folder: RunFolder, episodes: list[Episode]) -> list[Failure]:
        driver = self.drivers[folder.planner]
        size = len(episodes) if driver.is_batched else _in_step(driver.factory)
        groups = [episodes[start : start + size] for start in range(0, len(episodes), size)]
        failures, unsaved, saved_at = [], [], time.monotonic()
        for group in groups:
            for episode, outcome in zip(group, self._simulate(group, driver, folder), strict=True):
                if isinstance(outcome, Rollout):
                    try:
                        unsaved.append(
                            Scored(outcome, score_rollout(outcome, self.metrics), episode.scene.repairs)
                        )
                    except Exception as error:
                        failures.append(failure_of(episode.scenario, error))
                else:
                    failures.append(failure_of(episode.scenario, outcome))
            if unsaved and (group is groups[-1] or time.monotonic() - saved_at > _SAVE_EVERY_S):
                folder.add(unsaved)
                unsaved, saved_at = [], time.monotonic()
            if self.advance:
                self.advance(len(group))
        return failures

    def _simulate(
        self, episodes: list[Episode], driver: Driver, folder: RunFolder
    ) -> list[Rollout | Exception]:
        limit_s, in_worker = self.time_limit_s, self.advance is None
        try:
            with exit_when_stuck(_stuck_after_s(limit_s) if in_worker else None):
                return run_episodes(
                    episodes,
                    driver,
                    folder.mode,
                    controller=self.controller,
                    traffic=self.traffic,
                    time_limit_s=limit_s,
                )
        except Exception as error:  # not the planner's: alone, each scenario shows whether it is the cause
            if len(episodes) == 1:
                return [error]
        return [self._simulate([episode], driver, folder)[0] for episode in episodes]
