"""The tracks of one log at 10 Hz, the cars among them that can be egos, and the scene that each sees."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from planner.datasets.marks import Positions
from planner.datasets.matching import driven_route
from planner.datasets.resampling import checked, held_lights, resampled
from planner.datasets.tracked_ego import ego_states, vehicle_of
from planner.scene.frames import moved_ahead
from planner.scene.lane_map import LaneMap
from planner.scene.ragged import owners
from planner.scene.scene import STEP_S, Lights, ObjectKind, Objects, Scene, Vehicle
from planner.support.errors import InputError

SHORTEST_EGO_FRAMES = 40
LEAST_TRAVEL_M = 10.0  # less, and the car is taken to be parked


class Ego(NamedTuple):
    """A car's unbroken drive through a log."""

    name: str  # what its tokens are made from, with the log's name
    frames: np.ndarray  # of the log
    motion: np.ndarray  # [frames, 5]: the x, y, heading, vx and vy of its centre
    vehicle: Vehicle
    track: int = -1  # its boxes among the log's objects, if it has any
    at_rear_axle: bool = False  # whether `motion` is of that, and not of the centre
    is_logged: np.ndarray | None = None  # for each frame, whether it is not interpolated from a later row


@dataclass(frozen=True)
class Recording:
    """What a log holds. Build one with `from_rows`."""

    time_us: np.ndarray
    objects: Objects
    track_ids: np.ndarray
    egos: dict[int, Ego]
    has_recording_car: bool = False  # which is then ego 0
    lights: Lights | None = None
    map_name: str | None = None  # unless the log has a map of its own
    repairs: dict[str, int] = field(default_factory=dict)
    logged: Positions | None = None  # where the frames are resampled, and so depend on when the log starts

    @classmethod
    def from_rows(
        cls,
        *,
        time_s: ArrayLike,
        track: ArrayLike,
        kind: ArrayLike,
        position: ArrayLike,
        heading: ArrayLike,
        size: ArrayLike,
        velocity: ArrayLike | None = None,
        lights: tuple[ArrayLike, ArrayLike, ArrayLike] | None = None,
        recording_car: object = None,
        map_name: str | None = None,
    ) -> "Recording":
        """From a row for each box, in any order and at any steady rate. They are resampled to 10 Hz.

        Args:
            track: The id of each box's object, as numbers or text.
            kind: An `ObjectKind`, for each row or for all.
            position: [rows, 2], the box's centre in metres.
            heading: In radians, anticlockwise from the x axis.
            size: Length and width, for each row or for all.
            velocity: [rows, 2] along the world's axes. By default it comes from the positions.
            lights: The time, lane id and `LightStatus` of each change. A status holds until the lane's next.
            recording_car: The track that is the ego. Without one, every car that drives is.
            map_name: For a map that several logs share.
        """
        repairs: Counter[str] = Counter()
        rows = checked(time_s, track, kind, position, heading, size, velocity, recording_car)
        time_us, driven, is_logged, objects = resampled(rows, repairs)
        egos = tracked_egos(driven, rows.track_ids, LEAST_TRAVEL_M, recording_car is not None, is_logged)
        shown = None if lights is None else held_lights(time_us, *lights)
        tells = rows.kind == ObjectKind.VEHICLE if recording_car is None else rows.track == 0
        logged = Positions(rows.time_s[tells], rows.state[tells, :2])
        return cls(
            time_us,
            objects,
            rows.track_ids,
            egos,
            recording_car is not None,
            shown,
            map_name,
            dict(+repairs),
            logged,
        )

    def positions(self) -> Positions:
        if self.logged:
            return self.logged
        if self.has_recording_car:
            return Positions(self.egos[0].frames, self.egos[0].motion[:, :2])
        vehicles = self.objects.where(self.objects.kind == ObjectKind.VEHICLE)
        return Positions(owners(vehicles.offsets), vehicles.position)

    def scene(self, log_name: str, lane_map: LaneMap, ego: int = 0) -> Scene:
        """The drive of one of `egos`, with the route that it took through the map."""
        if ego not in self.egos:
            raise InputError(f"{log_name}: track number {ego} is no car with a long enough track.")
        _, frames, motion, vehicle, track, at_rear_axle, _ = self.egos[ego]
        to_center_m = vehicle.rear_axle_to_center_m
        objects = self.objects.take(frames)
        lost = int(np.count_nonzero(self.objects.track == track)) - len(frames)
        lights = self.lights.take(frames) if self.lights else Lights.none(len(frames))
        unplaced = np.setdiff1d(lights.lane_id, lane_map.lanes.id) if len(lane_map.lanes.id) else ()
        noted = {
            "frames cut off by a gap in the ego's track": lost,
            "lights of lanes that the map lacks": len(unplaced),
        }
        return Scene(
            log_name,
            lane_map.name,
            STEP_S,
            self.time_us[frames],
            ego_states(motion, 0.0 if at_rear_axle else to_center_m),
            objects.where(objects.track != track),
            self.track_ids,
            lights,
            driven_route(lane_map, moved_ahead(motion, to_center_m if at_rear_axle else 0.0)),
            vehicle,
            self.repairs | {what: count for what, count in noted.items() if count > 0},
            waits_for_green=False,  # a tracked light is often unknown, and cars would wait there for ever
        )


def tracked_egos(
    objects: Objects,
    track_ids: np.ndarray,
    least_travel_m: float = 0.0,
    has_recording_car: bool = False,
    is_logged: np.ndarray | None = None,
) -> dict[int, Ego]:
    """By track, each car's longest unbroken run, if it is long enough. The recording car, track 0, always is."""
    frame, is_recording = owners(objects.offsets), (objects.track == 0) & has_recording_car
    is_whole = np.isfinite(objects.velocity).all(axis=1) & (objects.size > 0).all(axis=1)
    rows = np.flatnonzero(((objects.kind == ObjectKind.VEHICLE) | is_recording) & is_whole)
    rows = rows[np.argsort(objects.track[rows], kind="stable")]
    breaks = np.flatnonzero((np.diff(objects.track[rows]) != 0) | (np.diff(frame[rows]) != 1)) + 1

    def drives(run: np.ndarray) -> bool:
        travel = objects.position[run[-1]] - objects.position[run[0]]
        return len(run) >= SHORTEST_EGO_FRAMES and np.hypot(*travel) >= least_travel_m

    runs = (run for run in np.split(rows, breaks) if len(run) and (is_recording[run[0]] or drives(run)))
    longest = {int(objects.track[run[0]]): run for run in sorted(runs, key=len)}
    if has_recording_car and 0 not in longest:
        raise InputError(f"the recording car, track {track_ids[0]}, never has a pose, a size and a velocity.")
    return {
        track: Ego(
            str(track_ids[track]),
            frame[run],
            np.column_stack(
                [column[run] for column in (objects.position, objects.heading, objects.velocity)]
            ),
            vehicle_of(*np.median(objects.size[run], axis=0).tolist()),
            track,
            is_logged=None if is_logged is None else is_logged[run],
        )
        for track, run in sorted(longest.items())
    }
