"""One episode while it is simulated: how plans move its agents on a step, and the record that it leaves."""

from collections import Counter

import numpy as np

from planner.scene.scene import EGO_COLUMNS, STATE_COLUMNS, VX, Lights, Objects
from planner.scoring.rollout import Mode, Plans, Rollout
from planner.scoring.traffic import FAULTS, traffic_faults
from planner.simulation.agents import EGO, Controlled, ego_of, moving_vehicles
from planner.simulation.controller import LQR, track, track_perfectly
from planner.simulation.episode import Episode
from planner.simulation.plan import Plan, PlanError, checked
from planner.simulation.planned_traffic import PlannedTraffic
from planner.simulation.sketchpad import Sketchpad
from planner.simulation.traffic import ReactiveTraffic, Traffic
from planner.support.errors import InputError, describe

_STANDING_M = 1.0
_NO_PLAN = np.empty(0, np.int64), np.empty((0, STATE_COLUMNS))


class _Key:
    """Stands for one agent in one run of an episode, and leads to nothing of it."""


class EpisodeState:
    """`states` has a row for each agent and frame of the episode. Driving replaces the log in it as time passes."""

    def __init__(
        self,
        episode: Episode,
        mode: Mode,
        gains: LQR | None,
        traffic: Traffic,
        controlled: Controlled,
        draws: bool,
    ) -> None:
        if mode == "open_loop" and episode.is_ego_moved:
            raise InputError("open loop replays the ego's log, so it cannot start from a moved ego.")
        self.episode, self.mode, self.gains = episode, mode, gains
        self.time_us: list[int] = episode.scene.time_us.tolist()
        self.frame, self._last_frame = episode.start, episode.start + episode.steps
        self.notes = Counter(episode.route_faults)
        if episode.is_cut_short:
            self.notes[
                "scenario ends early with its log, so its score is not comparable with a whole one's"
            ] = 1

        self.agents = [ego_of(episode)]
        for agent in moving_vehicles(episode) if controlled == "vehicles" else ():
            if len(agent.routes.block_ids.values):
                self.agents.append(agent)
            else:
                self.notes["vehicles that replay their log, as they keep off the lanes"] += 1
        self.keys = [_Key() for _ in self.agents]
        self.states = np.zeros((len(self.agents), len(episode.scene), EGO_COLUMNS))
        self.states[..., :STATE_COLUMNS] = [agent.logged for agent in self.agents]

        self.planned = PlannedTraffic(episode, self.agents, self.states) if controlled == "vehicles" else None
        self.idm = ReactiveTraffic(episode, traffic) if mode == "reactive" and not self.planned else None
        self.objects = (self.planned or self.idm or episode.scene).objects
        self.notes.update(self.idm.notes if self.idm else {})
        self.plans: list[Plan] = []  # the ego's
        self.planner_time_s: list[float] = []
        self.sketchpad = Sketchpad(draws, self.notes)
        self.error: Exception | None = None

    @property
    def vehicles(self) -> list[int]:
        """The agents besides the ego that need a plan now."""
        return np.flatnonzero(self.planned.valid)[1:].tolist() if self.planned else []

    def entered_at(self, agent: int) -> int:
        return int(self.planned.entered_at[agent]) if self.planned else self.episode.start

    def note(self, agent: int, text: str) -> None:
        self.notes[text if agent == EGO else f"traffic: {text}"] += 1

    def objects_seen_by(self, agent: int, start: int, stop: int) -> Objects:
        """Those of some frames. To another agent, the ego has that agent's own track number."""
        objects = Objects(*frames_of(self.objects, start, stop))
        if self.planned:
            objects = objects.where(objects.track != (own := self.agents[agent].track))
            objects.track[objects.track < 0] = own
        return objects

    def follow(self, agent: int, plan: Plan | Exception, planner_time_s: float) -> None:
        """Moves an agent along its plan for a step. `advance` ends the step."""
        if isinstance(plan, Exception):
            return self._fail(agent, plan)
        now_us, next_us = self.time_us[self.frame : self.frame + 2]
        try:
            plan = checked(plan, now_us, next_us)
            if self._goes_on and self.mode != "open_loop":
                self._track(agent, plan, now_us, next_us)
        except PlanError as error:
            return self._fail(agent, PlanError(f"at step {self.frame - self.episode.start}, {error}"))
        if agent == EGO:
            self._latest = plan, planner_time_s
        return None

    def advance(self) -> bool:
        """Moves the rest of the world on, and says whether the episode goes on."""
        if self.error is not None:
            return False
        self.plans.append(self._latest[0])
        self.planner_time_s.append(self._latest[1])
        self.sketchpad._turn_to(len(self.plans))
        if not self._goes_on:
            return False
        if self.idm:
            self.idm.advance(self.frame, self.states[EGO, self.frame])
        self.frame += 1
        if self.planned:
            self.planned.arrive_at(self.frame)
        return True

    @property
    def _goes_on(self) -> bool:
        return self.frame + 1 < self._last_frame  # which is never reached

    def _track(self, agent: int, plan: Plan, now_us: int, next_us: int) -> None:
        states, wheelbase_m = (
            self.states[agent, self.frame : self.frame + 2],
            self.agents[agent].vehicle.wheelbase_m,
        )
        if self.gains is None:
            track_perfectly(plan, next_us, states[1])
            if not plan.states[:, VX].any() and np.ptp(plan.states[:, :2], axis=0).max() > _STANDING_M:
                self.note(agent, "plan moves but states a speed of 0, which perfect tracking copies")
        elif not track(plan.time_us, plan.states, (now_us, next_us), states, self.gains, wheelbase_m):
            raise PlanError("the plan's numbers are too large to track")

    def _fail(self, agent: int, error: Exception) -> None:
        if self.error is None and agent == EGO:
            self.error = error
        elif self.error is None:
            name = self.episode.scene.track_ids[self.agents[agent].track]
            self.error = PlanError(f"the traffic's planner failed for vehicle {name}: {describe(error)}")
            self.error.__cause__ = error

    def rollout(self, planner_name: str) -> Rollout:
        """After a failure, it ends with the step that failed, which has no plan."""
        episode, scene, failed = self.episode, self.episode.scene, self.error is not None
        start, stop = episode.start, self.frame + 1
        times_us, states = zip(*self.plans, *[_NO_PLAN] * failed, strict=True)
        return Rollout(
            scenario=episode.scenario.token,
            log_name=scene.log_name,
            scenario_type=episode.scenario.type,
            planner=planner_name,
            mode=self.mode,
            step_s=scene.step_s,
            time_us=scene.time_us[start:stop],
            ego=self.states[EGO, start:stop].copy(),
            objects=self.objects_seen_by(EGO, start, stop),
            track_ids=scene.track_ids,
            lights=Lights(*frames_of(scene.lights, start, stop)),
            plans=Plans.from_list(times_us, [plan[:, : VX + 1] for plan in states]),
            expert=episode.expert,
            route=scene.route(0),
            goal=scene.goal(0),
            vehicle=scene.vehicle,
            lane_map=episode.lane_map,
            planner_time_s=np.array(self.planner_time_s + [np.nan] * failed),
            notes=dict(self.notes) | (self.planned.notes(self.frame) if self.planned else {}),
            drawings=self.sketchpad._drawings(),
            traffic=self._traffic_record(self.planned) if self.planned else {},
        )

    def _traffic_record(self, traffic: PlannedTraffic) -> dict[str, list[str]]:
        episode, track_ids = self.episode, self.episode.scene.track_ids
        is_driven = np.isin(np.arange(len(track_ids)), traffic.track[traffic.entered_at >= 0])
        shown = Objects(*frames_of(self.objects, episode.start, self.frame + 1))
        masks = is_driven, *traffic_faults(shown, is_driven, episode.lane_map).T
        return {name: track_ids[mask].tolist() for name, mask in zip(("driven", *FAULTS), masks, strict=True)}


def frames_of(table: Objects | Lights, start: int, stop: int) -> list[np.ndarray]:
    """The columns of some consecutive frames, copied so that no planner can alter the log."""
    offsets = table.offsets[start : stop + 1]
    rows = slice(offsets[0], offsets[-1])
    return [offsets - rows.start, *[column[rows].copy() for column in table[1:]]]
