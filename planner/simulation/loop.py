"""Steps a batch of episodes in lockstep."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from planner.scoring.rollout import Mode, Rollout
from planner.simulation.agents import EGO, Controlled
from planner.simulation.controller import LQR, REFERENCE_SIZE, Controller, gains_of
from planner.simulation.drive import Drive
from planner.simulation.episode import Episode
from planner.simulation.observation import Observation
from planner.simulation.plan import Plan
from planner.simulation.scenario_data import ScenarioData
from planner.simulation.state import Size, State
from planner.simulation.step import NOBODY, reset_worlds, step_worlds
from planner.simulation.traffic import Traffic
from planner.support.errors import InputError
from planner.support.kernel_lists import put, repeated
from planner.support.validation import check, require

_ANY_GAINS = LQR()


class Simulation:
    """The loop itself, for code that wants to do the planning:

        observations = simulation.reset()
        while observations:
            observations = simulation.step([my_plan(observation) for observation in observations])

    Episodes never affect each other. Each leaves the batch when it ends or fails. `draw` says whether
    to keep the planner's drawings, or lists the tokens of the scenarios that do.

    With `controlled="vehicles"`, each vehicle that moves has an observation and needs a plan, after all the egos.
    `copy.deepcopy` branches a simulation at any step.
    """

    def __init__(
        self,
        episodes: Sequence[Episode],
        mode: Mode = "nonreactive",
        controller: Controller = "lqr",
        traffic: Traffic | None = None,
        *,
        draw: bool | Collection[str] = True,
        controlled: Controlled = "ego",
    ) -> None:
        check(Mode, "mode", mode)
        check(Controlled, "controlled", controlled)
        cause = 'must be a Traffic. To drive it with a planner, pass controlled="vehicles" or call `simulate`'
        require(isinstance(traffic, Traffic | None), "traffic", traffic, cause)
        if controlled == "vehicles" and (mode != "reactive" or traffic):
            raise InputError('controlled=vehicles: needs mode="reactive", and takes the place of `traffic`.')
        self.episodes, self.mode, self._controlled = list(episodes), mode, controlled
        self._gains, self._traffic = gains_of(controller), traffic or Traffic()
        self._draws = [draw if isinstance(draw, bool) else one.scenario.token in draw for one in episodes]
        self._drives: list[Drive] = []
        self.running: list[int] = []  # for each of the latest observations, its place among the episodes
        self._agents: list[int] = []  # and among that episode's agents

    def reset(self) -> list[Observation]:
        """Puts every episode at its start."""
        traffic = self.mode == "reactive" and (self._controlled == "vehicles" or self._traffic)
        drives = [
            Drive(episode, self.mode, self._gains, traffic, draws)
            for episode, draws in zip(self.episodes, self._draws, strict=True)
        ]
        vars(self).pop("_scenarios", None)
        self._drives, size = drives, Size.around(Size.of(drive.data) for drive in drives)
        self._state = State.empty(len(drives), size, size.frames)
        self._references = np.zeros((len(drives), size.agents, REFERENCE_SIZE))
        for world, drive in enumerate(drives):
            drive.state, drive.world = self._state, world
        if drives:
            reset_worlds(self._scenarios, self._state)
        self._state.agents["controlled"] = self.mode != "open_loop"
        return self._observe(list(range(len(drives))))

    @cached_property
    def _scenarios(self) -> list[ScenarioData]:
        scenarios = repeated(self._drives[0].data, len(self._drives))
        for world, drive in enumerate(self._drives[1:], 1):
            put(scenarios, world, drive.data)
        return scenarios

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_scenarios"}

    def step(
        self, plans: Sequence[Plan | Exception], planner_time_s: Sequence[float] | None = None
    ) -> list[Observation]:
        """Takes a plan for each of the latest observations, or the error that should end its episode."""
        if len(plans) != len(self.running):
            raise InputError(f"step() got {len(plans)} plans for {len(self.running)} observations.")
        times = [0.0] * len(plans) if planner_time_s is None else planner_time_s
        if len(times) != len(plans):
            raise InputError(f"step() got {len(times)} values of planner_time_s for {len(plans)} plans.")
        for index, agent, plan, time_s in zip(self.running, self._agents, plans, times, strict=True):
            self._drives[index].take(agent, plan, time_s, self._references[index, agent])
        worlds = list(dict.fromkeys(self.running))
        if moving := [world for world in worlds if self._drives[world].goes_on]:
            lost, gains = np.array(moving), self._gains or _ANY_GAINS
            step_worlds(self._scenarios, self._state, lost, self._references, gains, self._gains is None)
            for world, agent in zip(moving, lost.tolist(), strict=True):
                if agent != NOBODY:
                    self._drives[world].refuse(agent, "the plan's numbers are too large to track")
        return self._observe([world for world in worlds if self._drives[world].end_step()])

    def _observe(self, episodes: list[int]) -> list[Observation]:
        self.running, self._agents = list(episodes), [EGO] * len(episodes)
        for index in episodes if self._controlled == "vehicles" else ():
            self._agents += (vehicles := self._drives[index].vehicles)
            self.running += [index] * len(vehicles)
        return self.observations

    @property
    def observations(self) -> list[Observation]:
        """The latest, as `reset` or `step` returned them."""
        return [
            Observation(self._drives[index], agent)
            for index, agent in zip(self.running, self._agents, strict=True)
        ]

    def results(self, planner_name: str = "") -> list[Rollout | Exception]:
        """For each episode its record, or what made it fail."""
        if self.running or len(self._drives) != len(self.episodes):
            raise InputError("results() needs a simulation that has been stepped to its end.")
        return [one.rollout(planner_name) if one.error is None else one.error for one in self._drives]

    def _up_to_failures(self, planner_name: str) -> list[tuple[Episode, Rollout]]:
        return [(one.episode, one.rollout(planner_name)) for one in self._drives if one.error is not None]
