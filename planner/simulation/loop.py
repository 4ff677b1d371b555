"""Steps a batch of episodes in lockstep."""

from collections.abc import Collection, Sequence

from planner.scoring.rollout import Mode, Rollout
from planner.simulation.controller import Controller, gains_of
from planner.simulation.episode import Episode
from planner.simulation.observation import Observation
from planner.simulation.plan import Plan
from planner.simulation.state import EpisodeState
from planner.simulation.traffic import Traffic
from planner.support.errors import InputError
from planner.support.validation import check


class Simulation:
    """The loop itself, for code that wants to do the planning:

        observations = simulation.reset()
        while observations:
            observations = simulation.step([my_plan(observation) for observation in observations])

    Episodes never affect each other. Each leaves the batch when it ends or fails. `draw` says whether
    to keep the planner's drawings, or lists the tokens of the scenarios that do.
    """

    def __init__(
        self,
        episodes: Sequence[Episode],
        mode: Mode = "nonreactive",
        controller: Controller = "lqr",
        traffic: Traffic | None = None,
        *,
        draw: bool | Collection[str] = True,
    ) -> None:
        check(Mode, "mode", mode)
        self.episodes, self.mode = list(episodes), mode
        self._gains, self._traffic = gains_of(controller), traffic or Traffic()
        self._draws = [draw if isinstance(draw, bool) else one.scenario.token in draw for one in episodes]
        self._states: list[EpisodeState] = []
        self.running: list[int] = []  # for each of the latest observations, its place among the episodes

    def reset(self) -> list[Observation]:
        """Puts every episode at its start."""
        self._states = [
            EpisodeState(episode, self.mode, self._gains, self._traffic, draws)
            for episode, draws in zip(self.episodes, self._draws, strict=True)
        ]
        self.running = list(range(len(self._states)))
        return [Observation(state) for state in self._states]

    def step(
        self, plans: Sequence[Plan | Exception], planner_time_s: Sequence[float] | None = None
    ) -> list[Observation]:
        """Takes a plan for each of the latest observations, or the error that should end its episode."""
        if len(plans) != len(self.running):
            raise InputError(f"step() got {len(plans)} plans for {len(self.running)} running episodes.")
        times = [0.0] * len(plans) if planner_time_s is None else planner_time_s
        if len(times) != len(plans):
            raise InputError(f"step() got {len(times)} values of planner_time_s for {len(plans)} plans.")
        self.running = [
            index
            for index, plan, time_s in zip(self.running, plans, times, strict=True)
            if self._states[index].advance(plan, time_s)
        ]
        return [Observation(self._states[index]) for index in self.running]

    def results(self, planner_name: str = "") -> list[Rollout | Exception]:
        """For each episode its record, or what made it fail."""
        if self.running or len(self._states) != len(self.episodes):
            raise InputError("results() needs a simulation that has been stepped to its end.")
        return [state.rollout(planner_name) if state.error is None else state.error for state in self._states]

    def _up_to_failures(self, planner_name: str) -> list[tuple[Episode, Rollout]]:
        return [(one.episode, one.rollout(planner_name)) for one in self._states if one.error is not None]
