"""A tracked car as the ego: its axles, its states and the types of its scenarios. Tracks are at 10 Hz."""

import numpy as np

from planner.scene.frames import moved_ahead, rotate, wrapped
from planner.scene.scene import STEP_S, ObjectKind, Objects, Vehicle

_REAR_AXLE_SHARE = 0.26  # of the length, behind the centre: where INTERACTION's tracks slip least sideways
_WHEELBASE_SHARE = 0.6
_SLOPE_STEPS = 5
_STANDING_MPS, _ROLLING_MPS, _MEDIUM_MPS, _HIGH_MPS = 0.3, 1.5, 3.0, 9.0
_SOON_STEPS, _MANOEUVRE_STEPS = 20, 40
_TURN_RAD = np.radians(35)
_NEAR_PEDESTRIAN_M = 8.0


def vehicle_of(length_m: float, width_m: float) -> Vehicle:
    return Vehicle(length_m, width_m, _REAR_AXLE_SHARE * length_m, _WHEELBASE_SHARE * length_m)


def ego_states(track: np.ndarray, rear_axle_to_center_m: float) -> np.ndarray:
    """[frames, 7] ego states from a box's x, y, heading, vx and vy. Rates look back, never ahead."""
    heading = np.unwrap(track[:, 2])
    speed = rotate(track[:, 3:5], -heading)[:, 0]
    rear_axle = moved_ahead(track, -rear_axle_to_center_m)
    sideways = speed * _slope(heading)
    return np.column_stack(
        [rear_axle[:, :2], wrapped(heading), speed, np.zeros(len(track)), _slope(speed), sideways]
    )


def _slope(values: np.ndarray) -> np.ndarray:
    now = np.arange(len(values))
    then = np.maximum(now - _SLOPE_STEPS, 0)
    return (values - values[then]) / (np.maximum(now - then, 1) * STEP_S)


def scenario_tags(tracks: list[np.ndarray], frames: np.ndarray, objects: Objects) -> dict[str, np.ndarray]:
    """The rows of each type among some egos' tracks, end to end. `frames` places each row in `objects`."""
    states = np.concatenate([np.empty((0, 5)), *tracks])
    lengths = np.array([len(track) for track in tracks], np.int64)
    rows, last = np.arange(len(states)), np.repeat(np.cumsum(lengths) - 1, lengths)
    speed, heading = np.hypot(states[:, 3], states[:, 4]), np.unwrap(states[:, 2])
    standing = speed < _STANDING_MPS

    def soon(happens: np.ndarray, steps: int) -> np.ndarray:
        so_far = np.cumsum(happens)
        return so_far[np.minimum(rows + steps, last)] > so_far

    turn = heading[np.minimum(rows + _MANOEUVRE_STEPS, last)] - heading
    starting = standing & soon(speed > _ROLLING_MPS, _SOON_STEPS)
    tags = {
        "stopping": (speed > _ROLLING_MPS) & soon(standing, _MANOEUVRE_STEPS),
        "stationary": standing & ~starting,
        "starting_right_turn": turn < -_TURN_RAD,
        "starting_left_turn": turn > _TURN_RAD,
        "starting_from_standstill": starting,
        "near_pedestrian": _near_pedestrian(states[:, :2], frames, objects),
        "medium_magnitude_speed": (speed >= _MEDIUM_MPS) & (speed < _HIGH_MPS),
        "low_magnitude_speed": ~standing & (speed < _MEDIUM_MPS),
        "high_magnitude_speed": speed >= _HIGH_MPS,
    }
    return {name: np.flatnonzero(tagged) for name, tagged in tags.items() if tagged.any()}


def _near_pedestrian(xy: np.ndarray, frames: np.ndarray, objects: Objects) -> np.ndarray:
    walkers = objects.where(objects.kind == ObjectKind.PEDESTRIAN).take(frames)
    row = np.repeat(np.arange(len(frames)), np.diff(walkers.offsets))
    close = np.hypot(*(walkers.position - xy[row]).T) < _NEAR_PEDESTRIAN_M
    return np.bincount(row[close], minlength=len(frames)) > 0
