"""Driving with a network while it trains, and closed-loop validation: its official score on some scenarios."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from planner.datasets.dataset import HISTORY_S, Dataset, Scenario
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.select import Needs, Selection, select
from planner.evaluation.run_planner import LOCKSTEP, LoopSettings, run_episodes
from planner.learning.mixture import about
from planner.learning.provenance import selected_inputs
from planner.learning.ranks import own_share, share_out
from planner.learning.settings import ClosedLoop
from planner.models.model import Model
from planner.models.policy import Policy
from planner.planners.ml import NetworkPlanner
from planner.planners.policy import NetworkActions
from planner.planners.serving import ModelServer, ServedModel
from planner.scoring.rollout import Mode, Rollout
from planner.scoring.score import score_rollout
from planner.simulation import Episode, PlannerFactory
from planner.simulation.episode import cut_episodes
from planner.support.errors import describe
from planner.support.processes import WorkerLost
from planner.support.serving import MOST_SERVED, even_groups
from planner.support.workers import Workers
from planner.trainer import Task
from planner.trainer.distributed import ProcessGroup

_FEWEST_A_WORKER = 8  # scenarios; encoding fewer takes less time than the network does

log = logging.getLogger(__name__)


class ScenarioSource(NamedTuple):
    """A dataset to drive in, with the scenarios to choose from. One that is alone has no name."""

    dataset: Dataset
    among: ScenarioFilter
    name: str = ""
    weight: float = 1.0
    name_in_cache: str = ""

    def draw(
        self, count: int, history_s: float, seed: int, key: str, workers: Workers | None = None
    ) -> Selection:
        """`key` is the setting that asks for them."""
        wanted = replace(self.among, limit_total_scenarios=count, shuffle=True)
        with about(self.name):
            selection = select(self.dataset, wanted, Needs.simulation(history_s), seed=seed, workers=workers)
            selection.require_maps(key)
        return selection


def history_for(network: Model | ServedModel | Policy) -> float:
    return HISTORY_S if isinstance(network, Policy) else max(network.features.lookback_s, HISTORY_S)


def is_accelerator(device: torch.device) -> bool:
    return device.type != "cpu"


def workers_around(
    model: Model, group: ProcessGroup, workers: Workers, scenarios: int
) -> tuple[Workers, Model | ServedModel]:
    """The workers for this rank's share of some scenarios, and what they drive with. The model stays here."""
    cores, own = own_share(group, replace(workers, executor="local")).size, scenarios // group.size
    if (count := min(cores, MOST_SERVED, own // _FEWEST_A_WORKER)) < 2:
        return Workers(), model
    return ModelServer({"": model}).workers(count, own // count), ServedModel(model.features)


def drive(planner: PlannerFactory, episodes: Sequence[Episode], mode: Mode) -> Iterator[Rollout | Exception]:
    """With no time limit, so that a busy machine cannot change what a training does."""
    return run_episodes(episodes, planner, mode, LoopSettings(time_limit_s=None))


class ClosedLoopValidation:
    """The same scenarios at every call, divided among the ranks. One that fails scores 0, so failing gains nothing."""

    def __init__(
        self,
        network: Model | Policy,
        sources: Sequence[ScenarioSource],
        settings: ClosedLoop,
        workers: Workers,
        seed: int,
    ) -> None:
        self.network, self.mode, self.workers = network, settings.mode, workers
        self.history_s = history_for(network)
        self.datasets = {source.name: source.dataset for source in sources}
        self.scenarios: list[tuple[str, Scenario]] = []
        self.inputs: dict[str, str] = {}
        self.failures: dict[str, str] = {}
        for source in sources:
            selection = source.draw(settings.scenarios, self.history_s, seed, "closed_loop.scenarios")
            self.scenarios += [(source.name, scenario) for scenario in selection]
            label = source.name or "validation"
            self.inputs |= {f"{label} {key}": one for key, one in selected_inputs(selection).items()}
            self.failures |= selection.failures
        self._started: tuple[Workers, _Scorer] | None = None

    def __call__(self, group: ProcessGroup, should_stop: Callable[[], bool]) -> dict[str, Any]:
        """On rank 0, each dataset's score under its name, and their mean."""
        workers, scorer = self._started = self._started or self._start(group)
        groups = even_groups(self.scenarios, sum(group.all_gather(workers.size)), LOCKSTEP)
        outcomes: dict[tuple[str, Scenario], float | str] = {}
        for may_retry in (True, False):
            lost = []
            for some, scores in share_out(group, workers, scorer, groups, should_stop):
                if isinstance(scores, WorkerLost) and may_retry:
                    lost.append(some)
                elif isinstance(scores, Exception):
                    raise scores
                else:
                    outcomes.update(zip(some, scores, strict=True))
            groups = group.broadcast(lost)
        if not group.is_main:
            return {}
        results = {
            name: _summary([outcomes[one] for one in self.scenarios if one[0] == name])
            for name in self.datasets
        }
        overall = {
            "score": float(np.mean([one["score"] for one in results.values()])),
            "failed": sum(one["failed"] for one in results.values()),
        }
        return {name: {"closed_loop": one} for name, one in results.items() if name} | {
            "closed_loop": overall
        }

    def close(self) -> None:
        """Ends the workers, which wait between validations since starting takes longer than driving."""
        if self._started:
            self._started[0].close()

    def _start(self, group: ProcessGroup) -> tuple[Workers, "_Scorer"]:
        workers, network = Workers(), self.network
        if isinstance(network, Policy):  # so small that simulating is all the work
            planner: PlannerFactory = partial(NetworkActions, network)
        elif is_accelerator(group.device):
            workers, model = workers_around(network, group, self.workers, len(self.scenarios))
            planner = partial(NetworkPlanner, model)
        else:
            planner = partial(NetworkPlanner, network)
        return workers, _Scorer(planner, self.datasets, self.mode, self.history_s)


class ValidatedByDriving(Task):
    """A task whose validations include `closed_loop`, if it has one."""

    closed_loop: ClosedLoopValidation | None = None

    def prepare_evaluation(self, group: ProcessGroup, should_stop: Callable[[], bool]) -> None:
        self._scores = self.closed_loop(group, should_stop) if self.closed_loop else {}

    def evaluate(self) -> Mapping[str, Any]:
        return self._scores


@dataclass
class _Scorer:
    """For each scenario its score, or why it failed. It keeps the episodes that it has read."""

    planner: PlannerFactory
    datasets: Mapping[str, Dataset]
    mode: Mode
    history_s: float
    episodes: dict[tuple[str, Scenario], Episode] = field(default_factory=dict)

    def __call__(self, scenarios: Sequence[tuple[str, Scenario]]) -> list[float | str]:
        for name, dataset in self.datasets.items():
            unread = [one for one in scenarios if one[0] == name and one not in self.episodes]
            episodes = cut_episodes(dataset, [scenario for _, scenario in unread], self.history_s)
            self.episodes.update(zip(unread, episodes, strict=True))
        return [
            describe(rollout) if isinstance(rollout, Exception) else score_rollout(rollout).score
            for rollout in drive(self.planner, [self.episodes[one] for one in scenarios], self.mode)
        ]


def _summary(outcomes: list[float | str]) -> dict[str, float]:
    if errors := [one for one in outcomes if isinstance(one, str)]:
        log.warning("%d closed-loop scenarios failed and score 0, such as: %s", len(errors), errors[0])
    scores = [0.0 if isinstance(one, str) else one for one in outcomes]
    return {"score": float(np.mean(scores)), "failed": len(errors)}
