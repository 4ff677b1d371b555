"""A drive as typed arrays over time. World coordinates are float64 metres; angles are radians."""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from planner.scene.ragged import Ragged, take_rows

# Columns of an ego state: the rear axle's pose, then its velocity and acceleration in the body frame.
X, Y, HEADING, VX, VY, AX, AY = range(7)
STATE_COLUMNS = AY + 1
# A simulated ego has these columns too.
STEERING, STEERING_RATE, YAW_RATE, YAW_ACCELERATION = range(STATE_COLUMNS, STATE_COLUMNS + 4)
EGO_COLUMNS = YAW_ACCELERATION + 1

# The step of a simulation, and of the grid that features and plans are sampled on.
STEP_US = 100_000
STEP_S = STEP_US / 1e6


class ObjectKind(IntEnum):
    VEHICLE = 0
    PEDESTRIAN = 1
    BICYCLE = 2
    TRAFFIC_CONE = 3
    BARRIER = 4
    CZONE_SIGN = 5
    GENERIC_OBJECT = 6


FIRST_STATIC_KIND = int(ObjectKind.TRAFFIC_CONE)


class LightStatus(IntEnum):
    GREEN = 0
    YELLOW = 1
    RED = 2
    UNKNOWN = 3


class Vehicle(NamedTuple):
    """The ego's dimensions. The defaults are those of nuPlan's Chrysler Pacifica."""

    length_m: float = 5.176
    width_m: float = 2.297
    rear_axle_to_center_m: float = 1.461
    wheelbase_m: float = 3.089


class Objects(NamedTuple):
    """Boxes, frame after frame: frame f holds rows `offsets[f]:offsets[f + 1]`, ordered by kind."""

    offsets: np.ndarray  # int64 [frames + 1]
    track: np.ndarray  # int32 [rows], into `Scene.track_ids`; at most once a frame
    kind: np.ndarray  # int8 [rows], an ObjectKind
    position: np.ndarray  # float64 [rows, 2], the box's centre
    heading: np.ndarray  # [rows]
    velocity: np.ndarray  # [rows, 2], in the world frame; NaN where the log has none
    size: np.ndarray  # [rows, 2], length and width
    height: np.ndarray  # [rows]; NaN where the log has none

    def take(self, frames: np.ndarray) -> "Objects":
        offsets, rows = take_rows(self.offsets, frames)
        return Objects(offsets, *(column[rows] for column in self[1:]))

    def where(self, keep: np.ndarray) -> "Objects":
        """The same frames with only the rows of a mask."""
        rows = np.flatnonzero(keep)
        return Objects(np.searchsorted(rows, self.offsets), *(column[rows] for column in self[1:]))

    def renumbered(self, track_ids: np.ndarray) -> tuple["Objects", np.ndarray]:
        """These boxes and their `track_ids`, without the tracks that have no box. The others keep their order."""
        seen = np.zeros(len(track_ids), bool)
        seen[self.track] = True
        return self._replace(track=(seen.cumsum(dtype=np.int32) - 1)[self.track]), track_ids[seen]

    @classmethod
    def from_rows(
        cls,
        frames: int,
        frame: np.ndarray,
        track: np.ndarray,
        kind: np.ndarray,
        state: np.ndarray,
        height: np.ndarray | None = None,
    ) -> "Objects":
        """From rows in any order. `state` is [rows, 7]: x, y, heading, vx, vy, length, width."""
        order = np.lexsort((kind, frame))
        state = np.asarray(state, np.float64).reshape(-1, 7)[order]
        kind = np.asarray(kind, np.int8)[order]
        velocity = np.where(kind[:, None] >= FIRST_STATIC_KIND, 0.0, state[:, 3:5])
        offsets = np.searchsorted(np.asarray(frame)[order], np.arange(frames + 1))
        track = np.asarray(track, np.int32)[order]
        position, heading, size = state[:, :2].copy(), state[:, 2].copy(), state[:, 5:].copy()
        height = np.full(len(order), np.nan) if height is None else np.asarray(height, np.float64)[order]
        return cls(offsets, track, kind, position, heading, velocity, size, height)


class Lights(NamedTuple):
    """Traffic lights, frame after frame, laid out like `Objects`."""

    offsets: np.ndarray  # int64 [frames + 1]
    lane_id: np.ndarray  # int64 [rows], the connector that the light governs
    status: np.ndarray  # int8 [rows], a LightStatus

    def take(self, frames: np.ndarray) -> "Lights":
        offsets, rows = take_rows(self.offsets, frames)
        return Lights(offsets, self.lane_id[rows], self.status[rows])

    @classmethod
    def from_rows(cls, frames: int, frame: np.ndarray, lane_id: np.ndarray, status: np.ndarray) -> "Lights":
        order = np.argsort(frame, kind="stable")
        offsets = np.searchsorted(np.asarray(frame)[order], np.arange(frames + 1))
        return cls(offsets, np.asarray(lane_id, np.int64)[order], np.asarray(status, np.int8)[order])

    @classmethod
    def none(cls, frames: int) -> "Lights":
        return cls.from_rows(frames, *np.empty((3, 0), np.int64))


class Routes(NamedTuple):
    """Where the ego is asked to go. A long log has several routes, one after another."""

    of_frame: np.ndarray  # int64 [frames], the route in force
    block_ids: Ragged  # a row a route; it may be empty, have gaps or name unknown blocks
    goal: np.ndarray  # float64 [routes, 3]: x, y, heading; NaN without a goal

    @classmethod
    def single(cls, frames: int, block_ids: np.ndarray, goal: np.ndarray) -> "Routes":
        goals = np.array(goal, np.float64).reshape(1, 3)
        return cls(np.zeros(frames, np.int64), Ragged.from_rows([block_ids]), goals)


@dataclass(frozen=True)
class Scene:
    """One ego's drive: a log, a piece of one, or the history of a simulation."""

    log_name: str
    map_name: str
    step_s: float  # the nominal time between frames
    time_us: np.ndarray  # int64 [frames], increasing
    ego: np.ndarray  # float64 [frames, 7], with the columns X to AY
    objects: Objects
    track_ids: np.ndarray  # str [tracks]
    lights: Lights
    routes: Routes
    vehicle: Vehicle = Vehicle()
    repairs: dict[str, int] = field(default_factory=dict)  # what the reader mended, and how often
    waits_for_green: bool = True  # whether reactive cars do at a light, or stop only if it is known to be red

    def __len__(self) -> int:
        return len(self.time_us)

    def route(self, frame: int) -> np.ndarray:
        """The block ids of the route in force at a frame."""
        return self.routes.block_ids.row(self.routes.of_frame[frame])

    def goal(self, frame: int) -> np.ndarray:
        return self.routes.goal[self.routes.of_frame[frame]]

    def with_own_tracks(self) -> "Scene":
        """Without the tracks that no frame shows, and with the others numbered as they appear."""
        tracks, first, inverse = np.unique(self.objects.track, return_index=True, return_inverse=True)
        order = first.argsort()
        objects = self.objects._replace(track=order.argsort().astype(np.int32)[inverse])
        return replace(self, objects=objects, track_ids=self.track_ids[tracks[order]])

    def take(self, frames: np.ndarray, step_s: float | None = None) -> "Scene":
        """A scene of the given frames. Pass `step_s` when they are further apart than before."""
        return replace(
            self,
            step_s=step_s or self.step_s,
            time_us=self.time_us[frames],
            ego=self.ego[frames],
            objects=self.objects.take(frames),
            lights=self.lights.take(frames),
            routes=self.routes._replace(of_frame=self.routes.of_frame[frames]),
        )
