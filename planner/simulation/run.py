"""Runs a planner through episodes, so that what goes wrong in one costs only that one."""

import logging
import math
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

from planner.datasets.dataset import HISTORY_S
from planner.scoring.rollout import Mode, Rollout
from planner.simulation.controller import Controller
from planner.simulation.episode import Episode
from planner.simulation.loop import Simulation
from planner.simulation.plan import Plan, PlanError
from planner.simulation.protocol import Observation, PlannerFactory
from planner.simulation.time_limit import Limited, time_limit
from planner.simulation.traffic import Traffic
from planner.support.errors import InputError, describe

TIME_LIMIT_S = 60.0

log = logging.getLogger(__name__)

_Answers = tuple[list[Plan | Exception], list[float]]  # for each observation, its plan and the time taken


class Driver:
    """A planner made ready to run. Keep one for each worker, so that a model is loaded once.

    Making it builds the planner, which shows bad settings before any scenario starts.
    """

    def __init__(self, factory: PlannerFactory, name: str | None = None) -> None:
        self.factory = factory
        self.planner: Any = factory()
        self.name = name or type(self.planner).__name__
        self.is_batched = hasattr(self.planner, "plan_batch")
        if not self.is_batched and not hasattr(self.planner, "plan"):
            raise InputError(f"planner={self.name}: has neither a `plan` nor a `plan_batch` method.")
        wanted_s = getattr(self.planner, "history_s", HISTORY_S)
        if not (isinstance(wanted_s, int | float) and 0 <= wanted_s < math.inf):
            raise InputError(
                f"planner={self.name}: its history_s must be a number of seconds, not {wanted_s}."
            )
        self.history_s = max(float(wanted_s), HISTORY_S)  # what to cut its episodes with
        self.has_failed_as_batch = False


def run_episodes(
    episodes: Sequence[Episode],
    planner: Driver | PlannerFactory,
    mode: Mode = "nonreactive",
    *,
    controller: Controller = "lqr",
    traffic: Traffic | None = None,
    time_limit_s: float | None = TIME_LIMIT_S,
) -> list[Rollout | Exception]:
    """For each episode its record, or what made it fail. The time limit is on each call of the planner."""
    if time_limit_s is not None and not 0 < time_limit_s < 1e8:
        raise InputError(f"time_limit_s={time_limit_s}: must be a positive number of seconds, or none.")
    driver = planner if isinstance(planner, Driver) else Driver(planner)
    simulation = Simulation(episodes, mode, controller, traffic)
    with time_limit(time_limit_s) as limited:
        planners: dict[int, Any] = {}

        def plan_one(index: int, observation: Observation) -> Plan:
            if index not in planners:
                planners[index] = _planner_for(driver, episodes[index])
            return planners[index].plan(observation)

        observations = simulation.reset()
        while observations:
            if driver.is_batched:
                answers = _ask_together(limited, driver, observations)
            else:
                answers = _ask_each(limited, plan_one, simulation.running, observations)
            observations = simulation.step(*answers)
    return simulation.results(driver.name)


def _planner_for(driver: Driver, episode: Episode) -> Any:
    planner: Any = driver.factory()
    if hasattr(planner, "_read_log"):  # log_future, which alone may know the future
        planner._read_log(episode)
    return planner


def _ask_each(limited: Limited, plan: Callable[..., Plan], *arguments: Sequence) -> _Answers:
    plans, times_s = [], []
    for some in zip(*arguments, strict=True):
        started = perf_counter()
        try:
            plans.append(limited(plan, *some))
        except (Exception, SystemExit) as error:
            plans.append(error if isinstance(error, Exception) else PlanError("the planner called exit()"))
        times_s.append(perf_counter() - started)
    return plans, times_s


def _ask_together(limited: Limited, driver: Driver, observations: list[Observation]) -> _Answers:
    def plan_all(batch: list[Observation]) -> list[Plan]:
        plans = list(driver.planner.plan_batch(batch))
        if len(plans) != len(batch):
            raise PlanError(f"the planner returned {len(plans)} plans for {len(batch)} observations")
        return plans

    count, started = len(observations), perf_counter()
    fault = None
    if count > 1:
        try:
            return limited(plan_all, observations[:]), [(perf_counter() - started) / count] * count
        except (Exception, SystemExit) as error:
            fault = describe(error)
    # Asking one at a time finds the culprit, and its error.
    plans, times_s = _ask_each(limited, lambda observation: plan_all([observation])[0], observations)
    if fault and not driver.has_failed_as_batch and not any(isinstance(plan, Exception) for plan in plans):
        driver.has_failed_as_batch = True
        log.warning(
            "%s failed on %d scenarios together (%s) but not on each alone. Such steps are planned one "
            "scenario at a time, which is slow; a lower lockstep may avoid them.",
            driver.name,
            count,
            fault,
        )
    return plans, times_s
