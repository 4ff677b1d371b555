"""What a sample is made from."""

from dataclasses import dataclass, replace

import numpy as np

from planner.scene.lane_map import LaneMap
from planner.scene.scene import STEP_S, STEP_US, Objects, Scene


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
        return replace(self.scene.take(frames, steps * STEP_S), map_name=self.lane_map.name).with_own_tracks()

    def excerpt(self, frames: np.ndarray, objects: Objects) -> "Moment":
        """With a scene of only these increasing frames, whose objects are given. Its arrays are its own."""
        scene = self.scene
        lights, routes = (
            scene.lights.take(frames),
            scene.routes._replace(of_frame=scene.routes.of_frame[frames]),
        )
        scene = replace(
            scene,
            map_name=self.lane_map.name,
            time_us=scene.time_us[frames],
            ego=scene.ego[frames],
            objects=objects,
            lights=lights,
            routes=routes,
        )
        past, future = (
            np.where(side < 0, -1, frames.searchsorted(side)) for side in (self.past, self.future)
        )
        return Moment(scene, self.lane_map, past, future, self.future_step_s)
