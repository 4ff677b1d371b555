"""Where everything else will be."""

import math
from typing import NamedTuple

import numpy as np

from planner.scene.boxes import Box, boxes_touch, ego_box, object_box, object_speed, polygon_covers_box, slid
from planner.scene.scene import FIRST_STATIC_KIND, STEP_S, Objects
from planner.simulation import Observation
from planner.support.kernels import kernel, leaf

_MOST_OBJECTS = (50, 25, 10, 50)  # vehicles, pedestrians, bicycles and static objects
_STEPS_A_FRAME = 2  # PDM moves its boxes at every other step


class Forecast(NamedTuple):
    """Step k is k * 0.1 s from now. After the last step, objects stay where they are."""

    poses: np.ndarray  # float64 [objects, steps, 4]: the centre's x and y, the heading's cosine and sine
    size: np.ndarray  # float64 [objects, 2]
    speed_mps: np.ndarray  # float64 [objects], as observed
    is_static: np.ndarray  # bool [objects]
    red_lanes: np.ndarray  # int64; proposals stop before these, and scores ignore them

    def with_poses(self, objects: np.ndarray, poses: np.ndarray) -> "Forecast":
        """The same forecast, but for some objects' [objects, steps, 3] world poses, such as a network's."""
        steps = np.minimum(np.arange(self.poses.shape[1]), poses.shape[1] - 1)
        replaced, heading = self.poses.copy(), poses[:, steps, 2:]
        replaced[objects] = np.concatenate([poses[:, steps, :2], np.cos(heading), np.sin(heading)], axis=-1)
        return self._replace(poses=replaced)


@leaf
def forecast_box(forecast: Forecast, index: int, step: int) -> Box:
    pose, size = forecast.poses[index, min(step, forecast.poses.shape[1] - 1)], forecast.size[index]
    return Box(pose[0], pose[1], pose[2], pose[3], size[0] / 2, size[1] / 2)


class Forecaster:
    """Slides the nearest objects on at constant velocity, through one run of one scenario.

    What the ego has touched, and a red lane that it is wholly on, are ignored from then on.
    """

    def __init__(self, steps: int = 81, radius_m: float = 50.0) -> None:
        self.steps, self.radius_m = steps, float(radius_m)
        self._ignored_tracks, self._ignored_lanes = np.zeros(0, bool), set[int]()

    def __call__(self, observation: Observation, on_route: np.ndarray) -> tuple[Forecast, np.ndarray]:
        """The forecast, and for each of its objects the row of `observation.objects`."""
        objects, ego = observation.objects, ego_box(observation.ego, observation.vehicle)
        polygons, red = observation.lane_map.lanes.polygons, observation.red_lanes
        if (missing := objects.track.max(initial=-1) + 1 - len(self._ignored_tracks)) > 0:
            self._ignored_tracks = np.append(self._ignored_tracks, np.zeros(missing, bool))
        rows, *slid_on = _forecast(objects, ego, self.radius_m, self._ignored_tracks, self.steps)
        red_lanes = [lane for lane in red[on_route[red]].tolist() if lane not in self._ignored_lanes]
        self._ignored_lanes.update(lane for lane in red_lanes if polygon_covers_box(polygons, lane, ego))
        red = np.array([lane for lane in red_lanes if lane not in self._ignored_lanes], np.int64)
        return Forecast._make((*slid_on, red)), rows


@kernel
def _forecast(
    objects: Objects, ego: Box, radius_m: float, ignored: np.ndarray, steps: int
) -> tuple[np.ndarray, ...]:
    """The rows that count, and their fields of a Forecast."""
    rows = _relevant(objects, ego, radius_m, ignored)
    poses, size = np.empty((len(rows), steps, 4)), np.empty((len(rows), 2))
    speeds, is_static = np.empty(len(rows)), np.empty(len(rows), np.bool_)
    for index, row in enumerate(rows):
        box, speeds[index] = object_box(objects, row), object_speed(objects, row)
        size[index, 0], size[index, 1] = objects.size[row, 0], objects.size[row, 1]
        is_static[index] = objects.kind[row] >= FIRST_STATIC_KIND
        forward = objects.velocity[row, 0] * box.cos + objects.velocity[row, 1] * box.sin > 0
        velocity = math.copysign(speeds[index], 1.0 if forward else -1.0)
        for step in range(steps):
            moved = slid(box, velocity * (step - step % _STEPS_A_FRAME) * STEP_S)
            poses[index, step, 0], poses[index, step, 1] = moved.x, moved.y
            poses[index, step, 2], poses[index, step, 3] = box.cos, box.sin
    return rows, poses, size, speeds, is_static


@kernel
def _relevant(objects: Objects, ego: Box, radius_m: float, ignored: np.ndarray) -> np.ndarray:
    """The nearest of each kind, nearest first."""
    distance_m = np.empty(len(objects.track))
    for row, (x, y) in enumerate(objects.position):
        distance_m[row] = math.hypot(x - ego.x, y - ego.y)
    rows, taken, kept = np.argsort(distance_m, kind="mergesort"), np.zeros(len(_MOST_OBJECTS), np.int64), 0
    for row in rows:
        group = min(objects.kind[row], FIRST_STATIC_KIND)
        if (
            distance_m[row] <= radius_m
            and not ignored[objects.track[row]]
            and taken[group] < _MOST_OBJECTS[group]
        ):
            taken[group] += 1
            if boxes_touch(ego, object_box(objects, row)):
                ignored[objects.track[row]] = True
            else:
                rows[kept] = row
                kept += 1
    return rows[:kept]
