"""Driving inside training code: episodes held in memory, and a model's score on them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from planner.datasets.dataset import HISTORY_S, Dataset, Scenario
from planner.datasets.filter import ScenarioFilter
from planner.datasets.selection import Needs, select
from planner.datasets.splits import Split, SplitName, as_split
from planner.pipeline.cache import layout_of
from planner.scoring.score import score_rollout
from planner.simulation import Episode, run_episodes
from planner.support.errors import describe
from planner.support.settings import option, require

if TYPE_CHECKING:
    from planner.models.model import Model

LOCKSTEP = 32

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ClosedLoop:
    """Closed-loop validation. It logs `val/closed_loop/score`, and needs the dataset."""

    scenarios: int = option(0, "scenarios of the validation logs to drive at each validation")
    mode: Literal["nonreactive", "reactive"] = option("nonreactive", "how other vehicles behave")

    def __post_init__(self) -> None:
        require(self.scenarios >= 0, "closed_loop.scenarios", self.scenarios, "must be 0 or more")


def load_episodes(
    dataset: Dataset,
    scenario_filter: ScenarioFilter | None = None,
    *,
    split: Split | SplitName | None = None,
    history_s: float = HISTORY_S,
    seed: int = 0,
) -> list[Episode]:
    """The selected scenarios, read into memory for a `Simulation` to step through.

    Without a side in `split` they are of the training logs, unless the filter names logs or tokens.
    """
    split = as_split(split)
    wanted = (scenario_filter or ScenarioFilter()).resolved(layout_of(dataset), split.splitter)
    if split.name is None and not (wanted.log_names or wanted.scenario_tokens):
        split = replace(split, name="train")
    selection = select(dataset, wanted, Needs.simulation(history_s), split=split, seed=seed)
    return cut_episodes(dataset, list(selection), history_s)


def cut_episodes(dataset: Dataset, scenarios: Sequence[Scenario], history_s: float) -> list[Episode]:
    episodes = []
    for scenario in scenarios:
        frames = Episode.frames_needed(scenario, dataset.step_s, history_s)
        scene = dataset.read(scenario.log, scenario.ego, frames)
        episodes.append(
            Episode.cut(scene, dataset.lane_map(scenario.log, scene.map_name), scenario, history_s)
        )
    return episodes


class DrivingTest:
    """The same scenarios at every call. One that fails scores 0, so a model cannot gain by failing."""

    def __init__(
        self, dataset: Dataset, among: ScenarioFilter, settings: ClosedLoop, history_s: float, seed: int
    ) -> None:
        self.dataset, self.mode, self.history_s = dataset, settings.mode, max(history_s, HISTORY_S)
        wanted = replace(among, limit_total_scenarios=settings.scenarios, shuffle=True)
        selection = select(dataset, wanted, Needs.simulation(self.history_s), seed=seed)
        selection.require_maps("closed_loop.scenarios")
        self.scenarios = list(selection)

    @cached_property
    def _episodes(self) -> list[Episode]:
        return cut_episodes(self.dataset, self.scenarios, self.history_s)

    def __call__(self, model: "Model") -> dict[str, Any]:
        from planner.planners.ml import NetworkPlanner

        scores, errors = [], []
        for start in range(0, len(self._episodes), LOCKSTEP):
            some = self._episodes[start : start + LOCKSTEP]
            for rollout in run_episodes(some, partial(NetworkPlanner, model), self.mode, time_limit_s=None):
                if isinstance(rollout, Exception):
                    errors.append(describe(rollout))
                scores.append(0.0 if isinstance(rollout, Exception) else score_rollout(rollout).score)
        if errors:
            log.warning("%d closed-loop scenarios failed and score 0, such as: %s", len(errors), errors[0])
        return {"closed_loop": {"score": float(np.mean(scores)), "failed": len(errors)}}
