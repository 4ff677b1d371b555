"""Runs a planner through episodes, so that what goes wrong in one costs only that one."""

import logging
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import Annotated, Any

from planner.datasets.dataset import HISTORY_S
from planner.evaluation.time_limit import Limited, time_limit
from planner.planners import ADAPTERS
from planner.planners.actions import ActionPlanner
from planner.scoring.rollout import Mode, Rollout
from planner.simulation.controller import Controller, gains_of
from planner.simulation.episode import Episode
from planner.simulation.loop import Simulation
from planner.simulation.observation import Observation
from planner.simulation.plan import Plan, PlanError
from planner.simulation.planner import PlannerFactory
from planner.simulation.traffic import Traffic
from planner.support.errors import InputError, describe
from planner.support.hashing import short_hash
from planner.support.randomness import DrewNoise, separate_randomness, without_noise
from planner.support.validation import NonNegative, PositiveInt, check, check_fields, number

TIME_LIMIT_S = 60.0
LOCKSTEP = 32
_UNBATCHED_LOCKSTEP = 4  # a larger group is saved later
_VEHICLES_A_SCENARIO = 32

log = logging.getLogger(__name__)

_Answers = tuple[list[Plan | Exception], list[float]]  # for each observation, its plan and the time taken


@dataclass(frozen=True, kw_only=True)
class LoopSettings:
    """The arguments of `simulate` that say how episodes are run."""

    controller: Controller = "lqr"
    traffic: Traffic = field(default_factory=Traffic)
    time_limit_s: Annotated[float, number("a positive number of seconds", lambda s: 0 < s < 1e8)] | None = (
        TIME_LIMIT_S
    )
    lockstep: PositiveInt = LOCKSTEP
    drawn: frozenset[str] = frozenset()  # the tokens of the scenarios whose drawings are kept
    seed: int = 0  # with the scenario, it decides the noise that a planner draws

    def __post_init__(self) -> None:
        check_fields(self, LoopSettings, "")
        gains_of(self.controller)


class LoadedPlanner:
    """A planner's factory, and one instance of it. Keep one for each worker, so that a model is loaded once.

    Making it shows bad settings before any scenario starts.
    """

    def __init__(self, factory: PlannerFactory, name: str | None = None, seed: int = 0) -> None:
        with separate_randomness(seed):
            self.factory, self.instance = _adapted(factory, seed)
        self.name = type(self.instance).__name__ if name is None else name
        # A subclass does not inherit these promises, since its own code may break them.
        promises = getattr(factory.func if isinstance(factory, partial) else factory, "__dict__", {})
        self.is_self_contained = promises.get("self_contained") is True
        self.can_be_served = promises.get("_can_be_served") is True  # with a ServedModel as its `model`
        self.is_batched = hasattr(self.instance, "plan_batch")
        if not self.is_batched and not hasattr(self.instance, "plan"):
            raise InputError(f"planner={self.name}: has neither a `plan` nor a `plan_batch` method.")
        wanted_s = getattr(self.instance, "history_s", HISTORY_S)
        check(NonNegative, f"planner={self.name}: its history_s", wanted_s)
        self.history_s = max(float(wanted_s), HISTORY_S)  # what to cut its episodes with
        self.has_failed_as_batch = self.draws_noise = False


def _lockstep(drivers: list[LoadedPlanner], most: int) -> int:
    """Lockstep is faster even without a batch, but the instances of a planner may share state."""
    if not all(one.is_batched or one.is_self_contained for one in drivers):
        return 1
    return most if any(one.is_batched for one in drivers) else min(_UNBATCHED_LOCKSTEP, most)


def _adapted(factory: PlannerFactory, seed: int) -> tuple[PlannerFactory, Any]:
    """A factory of planners that we can call, and one of them. What a function builds shows only once it has."""

    def adapter_for(given: object) -> Any:
        return next(filter(None, (ADAPTERS[name](given) for name in ADAPTERS)), None)

    if not (adapter := adapter_for(factory)) and not (adapter := adapter_for(instance := factory())):
        return factory, instance
    return partial(adapter, factory, seed), adapter(factory, seed)


def run_episodes(
    episodes: Sequence[Episode],
    planner: LoadedPlanner | PlannerFactory,
    mode: Mode = "nonreactive",
    settings: LoopSettings | None = None,
    *,
    traffic: LoadedPlanner | None = None,
    may_exit: bool = False,
    on_failure: Callable[[Episode, Rollout], None] | None = None,
) -> Iterator[Rollout | Exception]:
    """For each episode in turn its record, or what made it fail. `may_exit` is that of `time_limit`.

    `traffic` drives the other vehicles in reactive mode.
    `on_failure` gets the drive up to a failure, before that is yielded.
    """
    planner = planner if isinstance(planner, LoadedPlanner) else LoadedPlanner(planner)
    settings = settings or LoopSettings()
    traffic = traffic if mode == "reactive" else None
    drivers = [one for one in (planner, traffic) if one]
    size = _lockstep(drivers, settings.lockstep)
    others: dict[str, Any] = {"controlled": "vehicles"} if traffic else {"traffic": settings.traffic}
    waiting = deque(episodes[start : start + size] for start in range(0, len(episodes), size))
    while waiting:
        batch = waiting.popleft()
        try:
            if planner.draws_noise and len(batch) > 1:
                raise DrewNoise
            with (
                time_limit(settings.time_limit_s, may_exit=may_exit) as limited,
                separate_randomness(settings.seed, int(short_hash(batch[0].scenario.token), 16)),
            ):
                simulation = Simulation(batch, mode, settings.controller, draw=settings.drawn, **others)
                # A planner that draws noise gets one scenario at a time, so each has the same in any company.
                drive = partial(without_noise, step_to_the_end) if len(batch) > 1 else step_to_the_end
                outcomes = drive(simulation, planner, limited, traffic, settings.lockstep)
        except Exception as error:  # not the planner's: alone, each episode shows whether it is the cause
            planner.draws_noise |= isinstance(error, DrewNoise)
            outcomes = [error] if len(batch) == 1 else []
            waiting.extendleft([episode] for episode in reversed(batch) if len(batch) > 1)
        else:
            for episode, rollout in simulation._up_to_failures(planner.name) if on_failure else ():
                on_failure(episode, rollout)  # type: ignore[misc]
        yield from outcomes


def step_to_the_end(
    simulation: Simulation,
    planner: LoadedPlanner,
    limited: Limited,
    traffic: LoadedPlanner | None,
    batch_size: int,
) -> list[Rollout | Exception]:
    instances: dict[Hashable, Any] = {}  # a vehicle has its own

    def plan_one(driver: LoadedPlanner, observation: Observation) -> Plan:
        if (key := observation.key) not in instances:
            instances[key] = driver.factory()
            if hasattr(instances[key], "_read_log"):  # one that drives by it must set `sees_future`
                instances[key]._read_log(observation._episode)
        return instances[key].plan(observation)

    # Large batches are too dear to find their noise only at the end.
    ask_together = partial(without_noise, _ask_together) if len(simulation.episodes) > 1 else _ask_together

    def ask(driver: LoadedPlanner, observations: list[Observation]) -> _Answers:
        if driver.is_batched:
            return ask_together(limited, driver, observations)
        return _ask_each(limited, partial(plan_one, driver), observations)

    if isinstance((traffic or planner).instance, ActionPlanner):  # a vehicle costs it next to no memory
        batch_size *= _VEHICLES_A_SCENARIO
    observations = simulation.reset()
    keys = [observation.key for observation in observations if observation.is_ego]
    while observations:
        egos = len(set(simulation.running))
        plans, times_s = ask(planner, observations[:egos])
        for first in range(egos, len(observations), batch_size):
            more_plans, more_times_s = ask(traffic or planner, observations[first : first + batch_size])
            plans += more_plans
            times_s += more_times_s
        observations = simulation.step(plans, times_s)
    results = simulation.results(planner.name)
    for instance, result in zip(map(instances.get, keys), results, strict=True):
        if hasattr(type(instance), "_finish") and isinstance(result, Rollout):
            instance._finish()  # type: ignore[union-attr]  # no planning, so neither timed nor limited
    return results


def _ask_each(
    limited: Limited, plan: Callable[[Observation], Plan], observations: list[Observation]
) -> _Answers:
    plans, times_s = [], []
    for observation in observations:
        started = perf_counter()
        try:
            plans.append(limited(plan, observation))
        except (Exception, SystemExit) as error:
            plans.append(error if isinstance(error, Exception) else PlanError("the planner called exit()"))
        times_s.append(perf_counter() - started)
    return plans, times_s


def _ask_together(limited: Limited, planner: LoadedPlanner, observations: list[Observation]) -> _Answers:
    def plan_all(batch: list[Observation]) -> list[Plan]:
        plans = list(planner.instance.plan_batch(batch))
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
        for observation in observations:
            observation.draw._turn_to(observation.step)
    # Asking one at a time finds the culprit, and its error.
    plans, times_s = _ask_each(limited, lambda observation: plan_all([observation])[0], observations)
    if fault and not planner.has_failed_as_batch and not any(isinstance(plan, Exception) for plan in plans):
        planner.has_failed_as_batch = True
        log.warning(
            "%s failed on %d scenarios together (%s) but not on each alone. Such steps are planned one "
            "scenario at a time, which is slow; a lower lockstep may avoid them.",
            planner.name,
            count,
            fault,
        )
    return plans, times_s
