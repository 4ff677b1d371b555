"""What a planner is shown, and the two shapes that a planner can have."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Protocol

import numpy as np

from planner.scene.lane_map import LaneMap
from planner.scene.ragged import Ragged
from planner.scene.scene import Lights, Objects, Routes, Scene, Vehicle
from planner.simulation.episode import Episode
from planner.simulation.plan import STATE_COLUMNS, Plan


class _Key:
    """Stands for a run, and leads to nothing of it."""


class World:
    """One run of an episode. Its arrays have a row for each frame of the episode, filled as time passes."""

    def __init__(self, episode: Episode, ego: np.ndarray, objects: Objects) -> None:
        self.episode, self.ego, self.objects = episode, ego, objects
        self.time_us: list[int] = episode.scene.time_us.tolist()
        self.notes = Counter(episode.route_faults)
        self.key = _Key()


class Observation:
    """One scenario at one step. Nothing in it tells the future, and its arrays are the planner's to keep."""

    def __init__(self, world: World, step: int) -> None:
        self._world, self._frame = world, world.episode.start + step
        self.step = step  # 0 at the first call
        self.time_us = world.time_us[self._frame]

    @property
    def key(self) -> Hashable:
        """The same throughout one run of a scenario. State kept in a WeakKeyDictionary ends with the run."""
        return self._world.key

    @property
    def ego(self) -> np.ndarray:
        """Rear-axle x, y, heading, vx, vy, ax, ay; steering angle and rate; yaw rate and acceleration."""
        return self._world.ego[self._frame].copy()

    @property
    def vehicle(self) -> Vehicle:
        return self._world.episode.scene.vehicle

    @property
    def lane_map(self) -> LaneMap:
        return self._world.episode.lane_map

    @property
    def route(self) -> np.ndarray:
        """Block ids as logged: there may be none, gaps, or ids that the map lacks."""
        return self._world.episode.scene.route(0).copy()

    @property
    def goal(self) -> np.ndarray:
        """x, y and heading; NaN without a goal."""
        return self._world.episode.scene.goal(0).copy()

    @property
    def red_lanes(self) -> np.ndarray:
        """The lanes of the map whose light is red now."""
        return self._world.episode.red_lanes.row(self._frame).copy()

    @cached_property
    def objects(self) -> Objects:
        """The other road users and obstacles now, a row each."""
        return Objects(*frames_of(self._world.objects, self._frame, self._frame + 1))

    @cached_property
    def history(self) -> Scene:
        """The recent past at the simulation's step. Its last frame is the present."""
        episode = self._world.episode
        start, stop = max(self._frame + 1 - episode.history_frames, 0), self._frame + 1
        route = self.route
        return replace(
            episode.scene,
            time_us=episode.scene.time_us[start:stop].copy(),
            ego=self._world.ego[start:stop, :STATE_COLUMNS].copy(),
            objects=Objects(*frames_of(self._world.objects, start, stop)),
            track_ids=episode.scene.track_ids[: episode.tracks_seen[self._frame]].copy(),
            lights=Lights(*frames_of(episode.scene.lights, start, stop)),
            routes=Routes(
                np.zeros(stop - start, np.int64), Ragged(np.array([0, len(route)]), route), self.goal[None]
            ),
        )

    def note(self, text: str) -> None:
        """Counts something in the run's record, such as a repair or a fallback."""
        self._world.notes[text] += 1


def frames_of(table: Objects | Lights, start: int, stop: int) -> list[np.ndarray]:
    """The columns of some consecutive frames, copied so that no planner can alter the log."""
    offsets = table.offsets[start : stop + 1]
    rows = slice(offsets[0], offsets[-1])
    return [offsets - rows.start, *[column[rows].copy() for column in table[1:]]]


class Planner(Protocol):
    """Drives one scenario; each gets a new instance. Set `history_s` to see more than 2.2 s of the past."""

    def plan(self, observation: Observation) -> Plan: ...


class BatchPlanner(Protocol):
    """Drives many scenarios at once; one instance serves all of a worker's batches.

    After a call that raised, it is asked again for the same step, one observation at a time.
    """

    def plan_batch(self, observations: Sequence[Observation]) -> Sequence[Plan]: ...


PlannerFactory = Callable[[], Planner | BatchPlanner]  # a class, or a `functools.partial` of one
