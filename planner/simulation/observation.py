"""What a planner is shown."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property

import numpy as np

from planner.scene.lane_map import LaneMap
from planner.scene.ragged import Ragged
from planner.scene.scene import STATE_COLUMNS, Lights, LightStatus, Objects, Routes, Scene, Vehicle
from planner.simulation.agents import EGO
from planner.simulation.drive import Drive, frames_of
from planner.simulation.episode import Episode
from planner.simulation.sketchpad import Sketchpad


class Observation:
    """One vehicle's view at one step. Nothing in it tells the future, and its arrays are the planner's to keep."""

    def __init__(self, drive: Drive, agent: int = EGO) -> None:
        self._drive, self._agent, self._frame = drive, agent, drive.frame
        self.is_ego = agent == EGO  # the scenario's own; to its planner, any vehicle is `ego`
        self.step = self._frame - drive.entered_at(agent)  # 0 at the first call
        self.time_us = drive.time_us[self._frame]

    @property
    def key(self) -> Hashable:
        """The same throughout one vehicle's drive. State kept in a WeakKeyDictionary ends with the run."""
        return self._drive.keys[self._agent]

    @property
    def ego(self) -> np.ndarray:
        """Rear-axle x, y, heading, vx, vy, ax, ay; steering angle and rate; yaw rate and acceleration."""
        return self._drive.states[self._agent, self._frame].copy()

    @property
    def vehicle(self) -> Vehicle:
        return self._drive.agents[self._agent].vehicle

    @property
    def lane_map(self) -> LaneMap:
        return self._drive.episode.lane_map

    @property
    def route(self) -> np.ndarray:
        """Block ids as logged: there may be none, gaps, or ids that the map lacks."""
        return self._drive.agents[self._agent].routes.block_ids.row(0).copy()

    @property
    def goal(self) -> np.ndarray:
        """x, y and heading; NaN without a goal."""
        return self._drive.agents[self._agent].routes.goal[0].copy()

    @property
    def history_s(self) -> float:
        """How far back `history` reaches, if the log does."""
        return (self._drive.episode.history_frames - 1) * self._drive.episode.scene.step_s

    @property
    def red_lanes(self) -> np.ndarray:
        """The lanes of the map whose light is red now."""
        return self._drive.episode.red_lanes.row(self._frame).copy()

    @cached_property
    def objects(self) -> Objects:
        """The other road users and obstacles now, a row each."""
        return self._drive.objects_seen_by(self._agent, self._frame, self._frame + 1)

    @cached_property
    def history(self) -> Scene:
        """The recent past at the simulation's step. Its last frame is the present."""
        episode = self._drive.episode
        start, stop = max(self._frame + 1 - episode.history_frames, 0), self._frame + 1
        route = self.route
        block_ids = Ragged(np.array([0, len(route)]), route)
        track_ids = episode.scene.track_ids[: episode.tracks_seen[self._frame]].copy()
        if not self.is_ego:
            track_ids = np.where(
                np.arange(len(track_ids)) == self._drive.agents[self._agent].track, "ego", track_ids
            )
        return replace(
            episode.scene,
            time_us=episode.scene.time_us[start:stop].copy(),
            ego=self._drive.states[self._agent, start:stop, :STATE_COLUMNS].copy(),
            objects=self._drive.objects_seen_by(self._agent, start, stop),
            track_ids=track_ids,
            vehicle=self.vehicle,
            lights=Lights(*frames_of(episode.scene.lights, start, stop)),
            routes=Routes(np.zeros(stop - start, np.int64), block_ids, self.goal[None]),
        )

    @property
    def draw(self) -> Sketchpad:
        """Takes lines, boxes, points, text and values, for the player to show at this step. Only the ego's are kept."""
        return self._drive.sketchpad if self.is_ego else Sketchpad(False, self._drive.notes)

    def note(self, text: str) -> None:
        """Counts something in the run's record, such as a repair or a fallback."""
        self._drive.note(self._agent, text)

    @property
    def _boxes(self) -> tuple[Objects, int, int]:
        """Those of all frames, uncopied, with the present frame and its own track. They may tell the future."""
        return self._drive.objects, self._frame, self._drive.agents[self._agent].track

    def _light_of(self, lane: int) -> int:
        scene = self._drive.episode.scene
        if not (len(scene.lights.status) and len(self.lane_map.lanes.id)):
            return int(LightStatus.UNKNOWN)
        return int(self.lane_map.light_status(scene, self._frame)[lane])

    @property
    def _episode(self) -> Episode:
        """With this vehicle's log. It tells the future."""
        episode, agent = self._drive.episode, self._drive.agents[self._agent]
        return episode if self.is_ego else agent.as_ego_of(episode, self._frame - self.step)
