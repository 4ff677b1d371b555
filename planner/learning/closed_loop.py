"""Closed-loop validation: a model's official score on some scenarios, while it trains."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from planner.datasets.dataset import HISTORY_S, Dataset
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.select import Needs, select
from planner.evaluation.run_planner import LoopSettings, run_episodes
from planner.scoring.rollout import Mode, Rollout
from planner.scoring.score import score_rollout
from planner.simulation import Episode, PlannerFactory
from planner.simulation.episode import cut_episodes
from planner.support.errors import describe
from planner.support.settings import option
from planner.support.validation import (
    NonNegativeInt,
    check_fields,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ClosedLoop:
    """Closed-loop validation. It logs `val/closed_loop/score`, and needs the dataset."""

    scenarios: NonNegativeInt = option(0, "scenarios of the validation logs to drive at each validation")
    mode: Literal["nonreactive", "reactive"] = option("nonreactive", "how other vehicles behave")

    def __post_init__(self) -> None:
        check_fields(self, ClosedLoop, "closed_loop.")


class ClosedLoopValidation:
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

    def __call__(self, planner: PlannerFactory) -> dict[str, Any]:
        scores, errors = [], []
        for rollout in drive(planner, self._episodes, self.mode):
            if isinstance(rollout, Exception):
                errors.append(describe(rollout))
            scores.append(0.0 if isinstance(rollout, Exception) else score_rollout(rollout).score)
        if errors:
            log.warning("%d closed-loop scenarios failed and score 0, such as: %s", len(errors), errors[0])
        return {"closed_loop": {"score": float(np.mean(scores)), "failed": len(errors)}}


def validate_each(validations: Mapping[str, ClosedLoopValidation], planner: PlannerFactory) -> dict[str, Any]:
    """Each dataset's score under its name, and their mean."""
    results = {name: validation(planner) for name, validation in validations.items()}
    each = [result["closed_loop"] for result in results.values()]
    overall = {
        "score": float(np.mean([one["score"] for one in each])),
        "failed": sum(one["failed"] for one in each),
    }
    return results | {"closed_loop": overall}


def drive(planner: PlannerFactory, episodes: Sequence[Episode], mode: Mode) -> Iterator[Rollout | Exception]:
    """With no time limit, so that a busy machine cannot change what a training does."""
    return run_episodes(episodes, planner, mode, LoopSettings(time_limit_s=None))
