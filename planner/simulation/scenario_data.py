"""An episode as the step's kernels read it. It is never written to."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from planner.scene.ragged import owners
from planner.scene.scene import STATE_COLUMNS, VX, ObjectKind, Objects
from planner.scoring.rollout import Case
from planner.simulation.agents import AGENT, Agent
from planner.simulation.cars import CAR, DrivingRules
from planner.simulation.episode import Episode
from planner.simulation.lane_routes import Roads
from planner.simulation.traffic import Traffic, place_cars

LOGGED, IDM, PLANNED = range(3)  # who drives the vehicles besides the ego

_OFFICIAL_TRAFFIC = Traffic()


class ScenarioData(NamedTuple):
    """Frames are those of the episode's scene. The agents are the ego, then planned vehicles or IDM's cars."""

    traffic: int
    start: int
    time_us: np.ndarray
    replayed: Objects  # the logged past, and from the start on what is no agent
    agents: np.ndarray  # AGENT, as at the start
    logged: np.ndarray  # [the agents that a plan may drive, frames, STATE_COLUMNS]
    cars: np.ndarray  # CAR, as at the start: the last of the agents
    roads: Roads
    rules: DrivingRules
    cue: tuple[float, float, float]  # x, y and radius: the replay waits for the ego to enter it

    @classmethod
    def of(
        cls, episode: Episode, agents: Sequence[Agent], traffic: Traffic | bool, notes: Counter[str]
    ) -> "ScenarioData":
        """`traffic` is IDM's settings, or says whether plans drive it. `notes` count what IDM moves and removes."""
        scene, logged, start = episode.scene, episode.scene.objects, episode.start
        records, cars = np.concatenate([_record(one, episode) for one in agents]), np.empty(0, CAR)
        kind = IDM if isinstance(traffic, Traffic) else PLANNED if traffic else LOGGED
        if isinstance(traffic, Traffic):
            is_driven = (logged.kind == ObjectKind.VEHICLE) | (logged.kind == ObjectKind.BICYCLE)
            if episode.added:
                is_driven &= ~np.isin(scene.track_ids, episode.added)[logged.track]
            placed, cars = place_cars(episode, is_driven, traffic.target_velocity, notes)
            records = np.concatenate([records, placed])
        elif traffic:
            is_driven = np.isin(logged.track, records["track"])
        if traffic:
            logged = logged.where(~is_driven | (owners(logged.offsets) < start))
        # One type for each array, so that the kernels are compiled once.
        time_us, *columns = (np.require(array, requirements=("C", "W")) for array in (scene.time_us, *logged))
        case, cue = episode.case or Case(), (0.0, 0.0, np.inf)
        if case.cue_m:
            x, y = logged.position[logged.kind == ObjectKind.PEDESTRIAN][0].tolist()
            cue = x, y, case.cue_m
        return cls(
            kind,
            int(start),
            time_us,
            Objects(*columns),
            records,
            np.array([agent.logged for agent in agents], np.float64).reshape(len(agents), -1, STATE_COLUMNS),
            cars,
            Roads.of(episode, has_cars=kind == IDM),
            DrivingRules.of(traffic if isinstance(traffic, Traffic) else _OFFICIAL_TRAFFIC, case.is_cautious),
            cue,
        )

    @property
    def most_objects(self) -> int:
        """That a frame of its simulation shows, if that is not the log's own."""
        return int(np.diff(self.replayed.offsets).max()) + len(self.agents) if self.traffic != LOGGED else 0


def _record(agent: Agent, episode: Episode) -> np.ndarray:
    scene, frames, record = episode.scene, agent.frames, np.zeros(1, AGENT)
    is_lost = frames.stop < len(scene)
    values = agent.vehicle._asdict() | {
        "track": agent.track,
        "height_m": agent.height_m,
        "first": frames.start,
        "stop": frames.stop,
        "goal": agent.routes.goal[0],
        "logged_m": scene.step_s * agent.logged[episode.start + 1 : frames.stop, VX].sum()
        if is_lost
        else np.inf,
        "valid": frames.start == episode.start,
        "entered_at": episode.start if frames.start == episode.start else -1,
    }
    for name, value in values.items():
        record[name] = value
    return record
