"""Traffic that planners drive: when its vehicles enter and leave, and the boxes that all of them see."""

import math
from collections import Counter

import numpy as np

from planner.scene.boxes import boxes_touch, ego_box
from planner.scene.frames import moved_ahead, rotate, to_local
from planner.scene.ragged import owners
from planner.scene.scene import HEADING, VX, VY, ObjectKind, Objects, Vehicle, X
from planner.scoring.collisions import time_to_touch
from planner.simulation.agents import EGO, Agent
from planner.simulation.episode import Episode

_ON_LOG_M = 2.0
_ROOM_STEPS = 20  # for which an entering vehicle must not be on course to touch another
# Where the end of its route lies as a vehicle leaves: planners would stop before it, and block the road.
_EXIT_AHEAD_M, _EXIT_ASIDE_M, _EXIT_TURN_RAD = 12.0, 6.0, math.pi / 4


class PlannedTraffic:
    """Writes the agents, frame by frame, into `objects`, beside what replays the log. The ego is among them."""

    def __init__(self, episode: Episode, agents: list[Agent], states: np.ndarray) -> None:
        """`states` is [agents, frames, EGO_COLUMNS], and holds each agent's log until it is driven."""
        logged, start = episode.scene.objects, episode.start
        self.agents, self.states, self.step_s = agents, states, episode.scene.step_s
        self.track = np.array([agent.track for agent in agents])
        self._vehicles = np.array([(*agent.vehicle, agent.height_m) for agent in agents])
        self._logged_xy = states[:, :, :2].copy()
        self._first, self._stop = np.transpose([(agent.frames.start, agent.frames.stop) for agent in agents])
        self._goal = np.array([agent.routes.goal[0] for agent in agents])
        self._logged_m = self.step_s * np.array([one.logged[: one.frames.stop, VX].sum() for one in agents])
        self._logged_m[self._stop == len(episode.scene)] = np.inf  # the log never loses it

        self.valid = self._first == start
        self._has_faced_goal = np.zeros(len(agents), bool)
        self.entered_at = np.where(self.valid, start, -1)
        self._replayed = logged.where((owners(logged.offsets) < start) | ~np.isin(logged.track, self.track))
        rows = len(self._replayed.track) + len(agents) * len(episode.scene)
        columns = (np.zeros((rows, *column.shape[1:]), column.dtype) for column in logged[1:])
        self.objects = Objects(np.zeros_like(logged.offsets), *columns)
        for frame in range(start):
            self._show(frame, np.array([EGO]))
        self._show(start, np.flatnonzero(self.valid))

    def arrive_at(self, frame: int) -> None:
        """Makes a frame, once the valid agents have moved to it."""
        is_logged = (self._first <= frame) & (frame < self._stop)
        away_m = np.hypot(*(self.states[:, frame, :2] - self._logged_xy[:, frame]).T)
        has_strayed = ~(is_logged & (away_m < _ON_LOG_M))
        self.valid &= ~(has_strayed & self._has_arrived(frame))
        for agent in np.flatnonzero(is_logged & (self.entered_at < 0)).tolist():
            if all(self._leaves_room(other, agent, frame) for other in np.flatnonzero(self.valid).tolist()):
                self.valid[agent], self.entered_at[agent] = True, frame
        self._show(frame, np.flatnonzero(self.valid))

    def notes(self, frame: int) -> Counter[str]:
        late = np.count_nonzero((self._first <= frame) & (self.entered_at != self._first))
        return +Counter({"vehicles that entered late or never, for lack of room": int(late)})

    def _has_arrived(self, frame: int) -> np.ndarray:
        """At the end of its route, or as far on as where the log lost it."""
        goal = to_local(self._goal, self.states[:, frame, :3])
        self._has_faced_goal |= self.valid & (goal[:, X] > 0)  # a route round a loop ends behind its start
        ahead_m, aside_m, turn_rad = np.abs(goal).T
        is_at_exit = (ahead_m < _EXIT_AHEAD_M) & (aside_m < _EXIT_ASIDE_M) & (turn_rad < _EXIT_TURN_RAD)
        is_at_exit &= self._has_faced_goal
        driven_m = self.step_s * self.states[:, : frame + 1, VX].sum(axis=1)
        return (is_at_exit | (driven_m > self._logged_m - _ON_LOG_M)) & (np.arange(len(self.agents)) != EGO)

    def _leaves_room(self, agent: int, entering: int, frame: int) -> bool:
        """Enough, or as much as the logged driver found."""
        one, other = self.agents[agent], self.agents[entering]
        time_s, logged_s = (
            _time_to_touch(state, one.vehicle, other.logged[frame], other.vehicle)
            for state in (self.states[agent, frame], one.logged[frame])
        )
        return time_s == math.inf or (frame in one.frames and time_s >= logged_s)

    def _show(self, frame: int, agents: np.ndarray) -> None:
        states = self.states[agents, frame]
        length_m, width_m, to_center_m, _, height_m = self._vehicles[agents].T
        driven = (
            self.track[agents],
            ObjectKind.VEHICLE,
            moved_ahead(states, to_center_m[:, None])[:, :2],
            states[:, HEADING],
            rotate(states[:, VX : VY + 1], states[:, HEADING]),
            np.column_stack([length_m, width_m]),
            height_m,
        )
        replayed, first = slice(*self._replayed.offsets[frame : frame + 2]), self.objects.offsets[frame]
        middle = first + len(agents)
        self.objects.offsets[frame + 1] = stop = middle + replayed.stop - replayed.start
        for column, own, logged in zip(self.objects[1:], driven, self._replayed[1:], strict=True):
            column[first:middle], column[middle:stop] = own, logged[replayed]


def _time_to_touch(
    state: np.ndarray, vehicle: Vehicle, other_state: np.ndarray, other_vehicle: Vehicle
) -> float:
    box, other = ego_box(state, vehicle), ego_box(other_state, other_vehicle)
    return (
        0.0 if boxes_touch(box, other) else time_to_touch(box, state[VX], other, other_state[VX], _ROOM_STEPS)
    )
