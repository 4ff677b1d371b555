"""What a worker does with its share of the scenarios: reads, simulates, scores and saves them."""

import atexit
import re
import signal
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from planner.datasets.dataset import Dataset, Scenario
from planner.evaluation.run_planner import LoadedPlanner, LoopSettings, run_episodes
from planner.evaluation.time_limit import time_limit
from planner.runs.failures import ScenarioFailure
from planner.runs.records import Scored
from planner.runs.writer import RunWriter
from planner.scoring.rollout import Rollout
from planner.scoring.score import CustomMetric, score_rollout
from planner.simulation import Episode, PlannerFactory
from planner.simulation.episode import read_episodes
from planner.support.errors import InputError, describe
from planner.support.processes import WorkerLost
from planner.support.workers import Workers

_SAVE_EVERY_S = 2.0


class PendingScenario(NamedTuple):
    """A scenario, and the runs that still lack it. They all want the same length of history."""

    scenario: Scenario
    history_s: float
    runs: tuple[int, ...]
    episode: Episode | None = None  # unless it is to be read


Task = Sequence[PendingScenario]
Failures = list[tuple[int, ScenarioFailure]]  # each with its run


def load_planners(
    factories: Mapping[str, PlannerFactory], workers: Workers, time_limit_s: float | None, seed: int
) -> dict[str, LoadedPlanner]:
    """With `workers.isolate`, a planner is built here only after another process has survived building it."""
    if workers.isolate:
        for (name, _), outcome in Workers(isolate=True).run(
            partial(_try_loading, time_limit_s), factories.items()
        ):
            if isinstance(outcome, WorkerLost):
                raise InputError(f"planner={name}: cannot be built in a worker: {outcome}.")
    return {name: _load_planner(name, factory, seed) for name, factory in factories.items()}


def _try_loading(time_limit_s: float | None, planner: tuple[str, PlannerFactory]) -> None:
    """Loading may take any time, so long as Python code runs now and then."""
    # The thread of `exit_with_parent` takes the signal instead, so that it cuts no native wait short.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
    with time_limit(time_limit_s, may_exit=True):
        _load_planner(*planner)


def _load_planner(name: str, factory: PlannerFactory, seed: int = 0, where: str = "") -> LoadedPlanner:
    try:
        return LoadedPlanner(factory, name, seed)
    except Exception as error:
        if isinstance(error, InputError) and not where:
            raise
        raise InputError(f"planner={name}: cannot be built{where} ({describe(error)}).") from error


@contextmanager
def as_traffic() -> Iterator[None]:
    """A planner's errors name the `planner` keys. When it drives the traffic, its keys are under `traffic`."""
    try:
        yield
    except InputError as error:
        raise InputError(
            re.sub(r"(?<![\w/.=-])planner(?=[=:]|\.(?!py\b)\w)", "traffic", str(error))
        ) from error.__cause__


_resident: dict[str, "ScenarioWorker"] = {}
atexit.register(_resident.clear)  # else the files that a planner left open are never closed


@dataclass(kw_only=True)
class ScenarioWorker:
    """Called with a task, it returns the scenarios that failed."""

    dataset: Dataset | None
    writers: Sequence[RunWriter]  # by run
    factories: Mapping[str, PlannerFactory]
    metrics: Mapping[str, CustomMetric]
    settings: LoopSettings
    traffic_factory: tuple[str, PlannerFactory] | None = None  # with its name
    # These three stay in the main process. Another loads its own planners, and has no progress bar.
    planners: dict[str, LoadedPlanner]
    traffic: LoadedPlanner | None = None
    advance: Callable[[int], None] | None
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __getstate__(self) -> dict:
        return vars(self) | {"planners": {}, "traffic": None, "advance": None}

    def __call__(self, task: Task) -> Failures:
        if self.advance is not None:
            return self._run(task)
        if self.id not in _resident:  # Ray sends a fresh copy with every task
            _resident.clear()
            _resident[self.id] = self
        _resident[self.id]._load_planners(task)
        return _resident[self.id]._run(task)

    @property
    def sign_of_life(self) -> Path:
        """A file that a worker makes once it has its planners. Until then, a death is no scenario's fault."""
        return self.writers[0].path / f".built-{self.id}"

    def _load_planners(self, task: Task) -> None:
        names = {self.writers[run].planner for pending in task for run in pending.runs}
        for name in sorted(names - self.planners.keys()):
            self.planners[name] = self._load(name, self.factories[name])
        needs_traffic = any(self.writers[run].traffic for pending in task for run in pending.runs)
        if self.traffic_factory and needs_traffic and not self.traffic:
            with as_traffic():
                self.traffic = _load_planner(*self.traffic_factory, self.settings.seed, " in a worker")
        self.sign_of_life.touch()

    def _load(self, name: str, factory: PlannerFactory) -> LoadedPlanner:
        return _load_planner(name, factory, self.settings.seed, " in a worker")

    def _run(self, task: Task) -> Failures:
        failures: Failures = []
        wanted, given = (pending[:2] for pending in task), (pending.episode for pending in task)
        read = zip(task, read_episodes(self.dataset, wanted) if self.dataset else given, strict=True)
        while batch := list(islice(read, min(self.settings.lockstep, len(task)))):
            for run, writer in enumerate(self.writers):
                own = [(pending.scenario, episode) for pending, episode in batch if run in pending.runs]
                failures += [
                    (run, ScenarioFailure.of(s, error)) for s, error in own if isinstance(error, Exception)
                ]
                if episodes := [episode for _, episode in own if isinstance(episode, Episode)]:
                    failures += [(run, failure) for failure in self._simulate(episodes, writer)]
        return failures

    def _simulate(self, episodes: list[Episode], writer: RunWriter) -> Iterator[ScenarioFailure]:
        planner, in_main = self.planners[writer.planner], self.advance is not None
        stopped: dict[Episode, Rollout] = {}
        rollouts = run_episodes(
            episodes,
            planner,
            writer.mode,
            self.settings,
            traffic=self.traffic,
            may_exit=not in_main,
            on_failure=stopped.__setitem__,
        )

        def failure(episode: Episode, error: Exception, rollout: Rollout | None) -> ScenarioFailure:
            if rollout is None:
                return ScenarioFailure.of(episode.scenario, error)
            writer.add_failed(rollout)
            return ScenarioFailure.of(episode.scenario, error, len(rollout) - 1)

        unsaved, saved_at = [], time.monotonic()
        for episode, rollout in zip(episodes, rollouts, strict=True):
            if isinstance(rollout, Exception):
                yield failure(episode, rollout, stopped.pop(episode, None))
            else:
                try:
                    unsaved.append(
                        Scored(rollout, score_rollout(rollout, self.metrics), episode.scene.repairs)
                    )
                except Exception as error:
                    yield failure(episode, error, rollout)
            if unsaved and (episode is episodes[-1] or time.monotonic() - saved_at > _SAVE_EVERY_S):
                writer.add(unsaved)
                unsaved, saved_at = [], time.monotonic()
            if self.advance:
                self.advance(1)
