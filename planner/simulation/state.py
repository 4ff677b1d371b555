"""One episode while it is simulated: how a plan moves it on a step, and the record that it leaves."""

from collections import Counter

import numpy as np

from planner.scene.scene import EGO_COLUMNS, STATE_COLUMNS, VX, Lights, Objects
from planner.scoring.rollout import Mode, Plans, Rollout
from planner.simulation.controller import LQR, track, track_perfectly
from planner.simulation.episode import Episode
from planner.simulation.plan import Plan, PlanError, checked
from planner.simulation.sketchpad import Sketchpad
from planner.simulation.traffic import ReactiveTraffic, Traffic
from planner.support.errors import InputError

_STANDING_M = 1.0
_NO_PLAN = np.empty(0, np.int64), np.empty((0, STATE_COLUMNS))


class _Key:
    """Stands for one run of an episode, and leads to nothing of it."""


class EpisodeState:
    """Its arrays have a row for each frame of the episode, and are filled as time passes."""

    def __init__(
        self, episode: Episode, mode: Mode, gains: LQR | None, traffic: Traffic, draws: bool
    ) -> None:
        if mode == "open_loop" and episode.is_ego_moved:
            raise InputError("open loop replays the ego's log, so it cannot start from a moved ego.")
        self.episode, self.mode, self.gains, self.key = episode, mode, gains, _Key()
        self.time_us: list[int] = episode.scene.time_us.tolist()
        self.ego = np.zeros((len(episode.scene), EGO_COLUMNS))
        self.ego[:, :STATE_COLUMNS] = episode.scene.ego
        self.traffic = ReactiveTraffic(episode, traffic) if mode == "reactive" else None
        self.objects = self.traffic.objects if self.traffic else episode.scene.objects
        self.notes = Counter(episode.route_faults)
        if episode.is_cut_short:
            self.notes[
                "scenario ends early with its log, so its score is not comparable with a whole one's"
            ] = 1
        self.notes.update(self.traffic.notes if self.traffic else {})
        self.wheelbase_m = float(episode.scene.vehicle.wheelbase_m)
        self.plans: list[Plan] = []
        self.planner_time_s: list[float] = []
        self.sketchpad = Sketchpad(draws, self.notes)
        self.error: Exception | None = None

    @property
    def step(self) -> int:
        return len(self.plans)

    def advance(self, plan: Plan | Exception, planner_time_s: float) -> bool:
        """Takes one step, and says whether the episode goes on."""
        if isinstance(plan, Exception):
            self.error = plan
            return False
        step, ego = self.step, self.ego
        frame = self.episode.start + step
        now_us, next_us = self.time_us[frame : frame + 2]
        try:
            plan = checked(plan, now_us, next_us)
            goes_on = step + 1 < self.episode.steps
            if goes_on and self.mode != "open_loop":
                self._follow(plan, now_us, next_us, ego[frame : frame + 2])
        except PlanError as error:
            self.error = PlanError(f"at step {step}, {error}")
            return False
        self.plans.append(plan)
        self.planner_time_s.append(planner_time_s)
        self.sketchpad._turn_to(step + 1)
        if goes_on and self.traffic:
            self.traffic.advance(frame, ego[frame])
        return goes_on

    def _follow(self, plan: Plan, now_us: int, next_us: int, ego: np.ndarray) -> None:
        if self.gains is None:
            track_perfectly(plan, next_us, ego[1])
            if not plan.states[:, VX].any() and np.ptp(plan.states[:, :2], axis=0).max() > _STANDING_M:
                self.notes["plan moves but states a speed of 0, which perfect tracking copies"] += 1
        elif not track(plan.time_us, plan.states, (now_us, next_us), ego, self.gains, self.wheelbase_m):
            raise PlanError("the plan's numbers are too large to track")

    def rollout(self, planner_name: str) -> Rollout:
        """After a failure, it ends with the step that failed, which has no plan."""
        episode, scene, failed = self.episode, self.episode.scene, self.error is not None
        start, stop = episode.start, episode.start + self.step + failed
        times_us, states = zip(*self.plans, *[_NO_PLAN] * failed, strict=True)
        return Rollout(
            scenario=episode.scenario.token,
            log_name=scene.log_name,
            scenario_type=episode.scenario.type,
            planner=planner_name,
            mode=self.mode,
            step_s=scene.step_s,
            time_us=scene.time_us[start:stop],
            ego=self.ego[start:stop],
            objects=Objects(*frames_of(self.objects, start, stop)),
            track_ids=scene.track_ids,
            lights=Lights(*frames_of(scene.lights, start, stop)),
            plans=Plans.from_list(times_us, [plan[:, : VX + 1] for plan in states]),
            expert=episode.expert,
            route=scene.route(0),
            goal=scene.goal(0),
            vehicle=scene.vehicle,
            lane_map=episode.lane_map,
            planner_time_s=np.array(self.planner_time_s + [np.nan] * failed),
            notes=dict(self.notes),
            drawings=self.sketchpad._drawings(),
        )


def frames_of(table: Objects | Lights, start: int, stop: int) -> list[np.ndarray]:
    """The columns of some consecutive frames, copied so that no planner can alter the log."""
    offsets = table.offsets[start : stop + 1]
    rows = slice(offsets[0], offsets[-1])
    return [offsets - rows.start, *[column[rows].copy() for column in table[1:]]]
