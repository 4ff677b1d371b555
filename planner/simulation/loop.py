"""Steps a batch of episodes in lockstep."""

from collections.abc import Sequence

import numpy as np

from planner.scene.scene import VX, Lights, Objects
from planner.scoring.rollout import EGO_COLUMNS, MODES, Mode, Plans, Rollout
from planner.simulation.controller import LQR, Controller, gains_of, track, track_perfectly
from planner.simulation.episode import Episode
from planner.simulation.plan import STATE_COLUMNS, Plan, PlanError, checked
from planner.simulation.protocol import Observation, World, frames_of
from planner.simulation.traffic import ReactiveTraffic, Traffic
from planner.support.errors import InputError, did_you_mean

_STANDING_M = 1.0


class Simulation:
    """The loop itself, for code that wants to do the planning:

        observations = simulation.reset()
        while observations:
            observations = simulation.step([my_plan(observation) for observation in observations])

    Episodes never affect each other. Each leaves the batch when it ends or fails.
    """

    def __init__(
        self,
        episodes: Sequence[Episode],
        mode: Mode = "nonreactive",
        controller: Controller = "lqr",
        traffic: Traffic | None = None,
    ) -> None:
        if mode not in MODES:
            raise InputError(f"mode={mode}: must be one of {', '.join(MODES)}.{did_you_mean(mode, MODES)}")
        self.episodes, self.mode = list(episodes), mode
        self._gains, self._traffic = gains_of(controller), traffic or Traffic()
        self._runs: list[_Run] = []
        self.running: list[int] = []  # for each of the latest observations, its place among the episodes

    def reset(self) -> list[Observation]:
        """Puts every episode at its start."""
        self._runs = [_Run(episode, self.mode, self._gains, self._traffic) for episode in self.episodes]
        self.running = list(range(len(self._runs)))
        return [Observation(run.world, 0) for run in self._runs]

    def step(
        self, plans: Sequence[Plan | Exception], planner_time_s: Sequence[float] | None = None
    ) -> list[Observation]:
        """Takes a plan for each of the latest observations, or the error that should end its episode."""
        if len(plans) != len(self.running):
            raise InputError(f"step() got {len(plans)} plans for {len(self.running)} running episodes.")
        runs, times = self._runs, [0.0] * len(plans) if planner_time_s is None else planner_time_s
        if len(times) != len(plans):
            raise InputError(f"step() got {len(times)} values of planner_time_s for {len(plans)} plans.")
        self.running = [
            index
            for index, plan, time_s in zip(self.running, plans, times, strict=True)
            if runs[index].advance(plan, time_s)
        ]
        return [Observation(runs[index].world, len(runs[index].plans)) for index in self.running]

    def results(self, planner_name: str = "") -> list[Rollout | Exception]:
        """For each episode its record, or what made it fail."""
        if self.running or len(self._runs) != len(self.episodes):
            raise InputError("results() needs a simulation that has been stepped to its end.")
        return [run.rollout(planner_name) if run.error is None else run.error for run in self._runs]


class _Run:
    """Advances one episode and keeps its record."""

    def __init__(self, episode: Episode, mode: Mode, gains: LQR | None, traffic: Traffic) -> None:
        self.episode, self.mode, self.gains = episode, mode, gains
        ego = np.zeros((len(episode.scene), EGO_COLUMNS))
        ego[:, :STATE_COLUMNS] = episode.scene.ego
        self.traffic = ReactiveTraffic(episode, traffic) if mode == "reactive" else None
        self.world = World(episode, ego, self.traffic.objects if self.traffic else episode.scene.objects)
        self.world.notes.update(self.traffic.notes if self.traffic else {})
        self.wheelbase_m = float(episode.scene.vehicle.wheelbase_m)
        self.plans: list[Plan] = []
        self.planner_time_s: list[float] = []
        self.error: Exception | None = None

    def advance(self, plan: Plan | Exception, planner_time_s: float) -> bool:
        """Says whether the run goes on."""
        if isinstance(plan, Exception):
            self.error = plan
            return False
        step, ego = len(self.plans), self.world.ego
        frame = self.episode.start + step
        now_us, next_us = self.world.time_us[frame : frame + 2]
        try:
            plan = checked(plan, now_us, next_us)
            self.plans.append(plan)
            self.planner_time_s.append(planner_time_s)
            if step + 1 == self.episode.steps:
                return False
            if self.mode != "open_loop":
                self._follow(plan, now_us, next_us, ego[frame], ego[frame + 1])
        except PlanError as error:
            self.error = PlanError(f"at step {step}, {error}")
            return False
        if self.traffic:
            self.traffic.advance(frame, ego[frame])
        return True

    def _follow(self, plan: Plan, now_us: int, next_us: int, state: np.ndarray, after: np.ndarray) -> None:
        if self.gains is None:
            track_perfectly(plan, next_us, after)
            if not plan.states[:, VX].any() and np.ptp(plan.states[:, :2], axis=0).max() > _STANDING_M:
                self.world.notes["plan moves but states a speed of 0, which perfect tracking copies"] += 1
        elif not track(
            plan.time_us, plan.states, now_us, next_us, state, after, self.gains, self.wheelbase_m
        ):
            raise PlanError("the plan's numbers are too large to track")

    def rollout(self, planner_name: str) -> Rollout:
        episode, scene = self.episode, self.episode.scene
        start, stop = episode.start, episode.start + episode.steps
        times_us, states = zip(*self.plans, strict=True)
        return Rollout(
            scenario=episode.scenario.token,
            log_name=scene.log_name,
            scenario_type=episode.scenario.type,
            planner=planner_name,
            mode=self.mode,
            step_s=scene.step_s,
            time_us=scene.time_us[start:stop],
            ego=self.world.ego[start:stop],
            objects=Objects(*frames_of(self.world.objects, start, stop)),
            track_ids=scene.track_ids,
            lights=Lights(*frames_of(scene.lights, start, stop)),
            plans=Plans.from_list(times_us, [plan[:, : VX + 1] for plan in states]),
            expert=episode.expert,
            route=scene.route(0),
            goal=scene.goal(0),
            vehicle=scene.vehicle,
            lane_map=episode.lane_map,
            planner_time_s=np.array(self.planner_time_s),
            notes=dict(self.world.notes),
        )
