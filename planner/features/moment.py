"""What a sample is made from."""

from dataclasses import dataclass, replace

import numpy as np

from planner.features.lanes import position_of
from planner.scene.lane_map import LaneMap
from planner.scene.scene import STEP_S, STEP_US, Lights, Objects, Routes, Scene
from planner.support.kernels import kernel


@dataclass(frozen=True)
class Moment:
    """A frame of a scene, with the frames around it that a feature set samples. -1 stands for a missing frame.

    The scene is in world coordinates. Its other frames, if it has any, may be incomplete.
    """

    scene: Scene
    lane_map: LaneMap
    past: np.ndarray  # int64, oldest first; the last is the present
    future: np.ndarray  # int64; all are missing in simulation
    future_step_s: float

    @property
    def present(self) -> int:
        return int(self.past[-1])

    @property
    def history(self) -> Scene:
        """A scene of the past frames that there are. Its last frame is the present."""
        frames = self.past[self.past >= 0]
        steps = round(float(np.diff(self.scene.time_us[frames]).mean()) / STEP_US) if len(frames) > 1 else 1
        return history_of(self.scene, self.lane_map, frames, steps * STEP_S)

    def excerpt(self, frames: np.ndarray, objects: Objects) -> "Moment":
        """With a scene of only these increasing frames, whose objects are given. Its arrays are its own."""
        old, lane_map = self.scene, self.lane_map
        offsets, rows, past, future = _renumbered(old.lights.offsets, frames, self.past, self.future)
        lights = Lights(offsets, old.lights.lane_id.take(rows), old.lights.status.take(rows))
        routes = Routes(old.routes.of_frame.take(frames), *old.routes[1:])
        parts = old.time_us.take(frames), old.ego.take(frames, axis=0), objects, old.track_ids, lights, routes
        scene = Scene(old.log_name, lane_map.name, old.step_s, *parts, old.vehicle)
        return Moment(scene, lane_map, past, future, self.future_step_s)


def history_of(scene: Scene, lane_map: LaneMap, frames: np.ndarray, step_s: float) -> Scene:
    """Some frames as a simulation would show them: with their own tracks, and only the route of the last."""
    routes = Routes.single(len(frames), scene.route(frames[-1]), scene.goal(frames[-1]))
    return replace(scene.take(frames, step_s), map_name=lane_map.name, routes=routes).with_own_tracks()


@kernel
def _renumbered(
    light_offsets: np.ndarray, frames: np.ndarray, past: np.ndarray, future: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The offsets and rows of the frames' lights, and the places of `past` and `future` among the frames."""
    offsets = np.zeros(len(frames) + 1, np.int64)
    for step, frame in enumerate(frames):
        offsets[step + 1] = offsets[step] + light_offsets[frame + 1] - light_offsets[frame]
    rows = np.empty(offsets[-1], np.int64)
    for step, frame in enumerate(frames):
        for row in range(offsets[step], offsets[step + 1]):
            rows[row] = light_offsets[frame] + row - offsets[step]
    return offsets, rows, _places(frames, past), _places(frames, future)


@kernel
def _places(frames: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    places = np.empty(len(wanted), np.int64)
    for index, frame in enumerate(wanted):
        places[index] = position_of(frames, frame)
    return places
