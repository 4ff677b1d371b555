"""One episode of a `Simulation`: the plans that go into its world, what is read from that, and the record it leaves."""

import math
from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np

from planner.scene.scene import STATE_COLUMNS, VX, VY, Lights, Objects
from planner.scoring.rollout import Mode, Plans, Rollout
from planner.scoring.traffic import FAULTS, traffic_faults
from planner.simulation.agents import EGO, agents_of
from planner.simulation.controller import LQR, take_reference
from planner.simulation.episode import Episode
from planner.simulation.lane_routes import Roads
from planner.simulation.plan import Plan, PlanError, checked, resample
from planner.simulation.scenario_data import IDM, LOGGED, PLANNED, ScenarioData
from planner.simulation.sketchpad import Sketchpad
from planner.simulation.state import State
from planner.simulation.traffic import Traffic
from planner.support.errors import InputError, describe

_STANDING_M = 1.0
_MAX_PERFECT_SPEED_MPS = 50.0
_NO_PLAN = np.empty(0, np.int64), np.empty((0, STATE_COLUMNS))


class _Key:
    """Stands for one agent in one run of an episode, and leads to nothing of it."""


class Drive:
    state: State  # the simulation's, which keeps every frame
    world: int

    def __init__(
        self, episode: Episode, mode: Mode, gains: LQR | None, traffic: Traffic | bool, draws: bool
    ) -> None:
        """`traffic` is as for ScenarioData."""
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
        self.agents = agents_of(episode, "vehicles" if traffic is True else "ego", self.notes)
        self.keys = [_Key() for _ in self.agents]
        self.data = ScenarioData.of(episode, self.agents, traffic, self.notes)
        self.plans: list[Plan] = []  # the ego's
        self.planner_time_s: list[float] = []
        self.sketchpad = Sketchpad(draws, self.notes)
        self.error: Exception | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Copies of views would go stale, and for copies of the map's arrays the kernels would compile again."""
        views = "states", "objects", "_entries"
        kept = {name: value for name, value in vars(self).items() if name not in views}
        return kept | {"data": self.data._replace(roads=None)}  # type: ignore[arg-type]

    def __setstate__(self, kept: dict[str, Any]) -> None:
        roads = Roads.of(kept["episode"], has_cars=kept["data"].traffic == IDM)
        vars(self).update(kept, data=kept["data"]._replace(roads=roads))

    @cached_property
    def states(self) -> np.ndarray:
        """[agents, frames, EGO_COLUMNS], up to the present. Before an agent enters, they are its log's."""
        return self.state.states[self.world]

    @cached_property
    def objects(self) -> Objects:
        if self.data.traffic == LOGGED:
            return self.data.replayed
        return Objects(*(column[self.world] for column in self.state.objects))

    @cached_property
    def _entries(self) -> np.ndarray:
        return self._agents_now["entered_at"]

    @property
    def _agents_now(self) -> np.ndarray:
        return self.state.agents[self.world, : len(self.agents)]

    @property
    def vehicles(self) -> list[int]:
        """The agents besides the ego that need a plan now."""
        return np.flatnonzero(self._agents_now["valid"])[1:].tolist()

    def entered_at(self, agent: int) -> int:
        return self.episode.start if agent == EGO else self._entries.item(agent)

    def note(self, agent: int, text: str) -> None:
        self.notes[text if agent == EGO else f"traffic: {text}"] += 1

    def objects_seen_by(self, agent: int, start: int, stop: int) -> Objects:
        """Those of some frames. To another agent, the ego has that agent's own track number."""
        objects = Objects(*frames_of(self.objects, start, stop))
        if self.data.traffic == PLANNED:
            objects = objects.where(objects.track != (own := self.agents[agent].track))
            objects.track[objects.track < 0] = own
        return objects

    @property
    def goes_on(self) -> bool:
        return self.error is None and self.frame + 1 < self._last_frame  # which is never reached

    def take(self, agent: int, plan: Plan | Exception, planner_time_s: float, reference: np.ndarray) -> None:
        """Checks an agent's plan for this step, and writes the reference that its controller follows."""
        if isinstance(plan, Exception):
            return self._fail(agent, plan)
        now_us, next_us = self.time_us[self.frame : self.frame + 2]
        try:
            # The traffic's is not recorded, and the tracker reads only poses.
            plan = checked(plan, now_us, next_us, is_kept=agent == EGO or self.gains is None)
        except PlanError as error:
            return self.refuse(agent, str(error))
        if agent == EGO:
            self._latest = plan, planner_time_s
        if not self.goes_on or self.mode == "open_loop":
            return None
        if self.gains is not None:
            return take_reference(plan.time_us, plan.states, now_us, self.gains, reference)
        resample(plan.time_us, plan.states, next_us, reference[None, :STATE_COLUMNS])
        if (speed := math.hypot(reference[VX], reference[VY])) >= _MAX_PERFECT_SPEED_MPS:
            self.refuse(agent, f"the plan asks for {speed:.3g} m/s, too fast for perfect tracking")
        elif not plan.states[:, VX].any() and np.ptp(plan.states[:, :2], axis=0).max() > _STANDING_M:
            self.note(agent, "plan moves but states a speed of 0, which perfect tracking copies")
        return None

    def end_step(self) -> bool:
        """Once the world has moved, if it could. Says whether the episode goes on."""
        if self.error is not None:
            return False
        self.plans.append(self._latest[0])
        self.planner_time_s.append(self._latest[1])
        self.sketchpad._turn_to(len(self.plans))
        goes_on = self.goes_on
        self.frame += goes_on
        return goes_on

    def refuse(self, agent: int, cause: str) -> None:
        self._fail(agent, PlanError(f"at step {self.frame - self.episode.start}, {cause}"))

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
        start, stop, agents = episode.start, self.frame + 1, self._agents_now
        times_us, states = zip(*self.plans, *[_NO_PLAN] * failed, strict=True)
        late = np.count_nonzero((agents["first"] < stop) & (agents["entered_at"] != agents["first"]))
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
            notes=dict(self.notes)
            | +Counter({"vehicles that entered late or never, for lack of room": int(late)}),
            drawings=self.sketchpad._drawings(),
            traffic=self._traffic_record(agents) if self.data.traffic == PLANNED else {},
            case=episode.case,
        )

    def _traffic_record(self, agents: np.ndarray) -> dict[str, list[str]]:
        episode, track_ids = self.episode, self.episode.scene.track_ids
        is_driven = np.isin(np.arange(len(track_ids)), agents["track"][agents["entered_at"] >= 0])
        shown = Objects(*frames_of(self.objects, episode.start, self.frame + 1))
        masks = is_driven, *traffic_faults(shown, is_driven, episode.lane_map).T
        return {name: track_ids[mask].tolist() for name, mask in zip(("driven", *FAULTS), masks, strict=True)}


def frames_of(table: Objects | Lights, start: int, stop: int) -> list[np.ndarray]:
    """The columns of some consecutive frames, copied so that no planner can alter the log."""
    offsets = table.offsets[start : stop + 1]
    rows = slice(offsets[0], offsets[-1])
    return [offsets - rows.start, *[column[rows].copy() for column in table[1:]]]
