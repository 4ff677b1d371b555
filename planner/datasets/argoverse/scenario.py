"""Reads the tracks of an Argoverse 2 scenario."""

from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa

from planner.datasets.dataset import Log
from planner.datasets.recording import Ego, Recording
from planner.datasets.repair import known_rates, mend_flips_in_frames, sound_rows
from planner.scene.scene import STEP_S, STEP_US, ObjectKind, Objects, Vehicle
from planner.support.errors import InputError
from planner.support.tables import numbered, open_parquet

# The recording car is a Ford Fusion, and the position of its track is its rear axle.
VEHICLE = Vehicle(length_m=4.877, width_m=2.0, rear_axle_to_center_m=1.42, wheelbase_m=2.85)

# The files hold no sizes, so each type gets a typical length and width.
_TYPES = {
    "vehicle": (ObjectKind.VEHICLE, 4.5, 1.9),
    "bus": (ObjectKind.VEHICLE, 12.0, 2.6),
    "motorcyclist": (ObjectKind.BICYCLE, 2.2, 0.8),
    "cyclist": (ObjectKind.BICYCLE, 1.8, 0.7),
    "pedestrian": (ObjectKind.PEDESTRIAN, 0.7, 0.7),
    "riderless_bicycle": (ObjectKind.GENERIC_OBJECT, 1.7, 0.5),
    "construction": (ObjectKind.TRAFFIC_CONE, 0.5, 0.5),
}
_OTHER = (ObjectKind.GENERIC_OBJECT, 0.7, 0.7)
_OTHER_TYPES = ("static", "unknown")
_STATE = ("position_x", "position_y", "heading", "velocity_x", "velocity_y")
_COLUMNS = pa.schema(
    dict.fromkeys(("track_id", "object_type", "city"), pa.string())
    | dict.fromkeys(("timestep", "start_timestamp", *_STATE), pa.float64())
)
_MOST_ROWS, _MOST_STEPS = 2_000_000, 100_000
_LATEST_NS = 2.0**63
_JUMPY_STEPS, _JUMP_MPS = 3, 1.0
_BUNCHED_STEPS, _BUNCHED_SHARE, _ROLLING_MPS = 10, 0.8, 0.5


def read_scenario(log: Log) -> Recording:
    path = log.path
    table = _read_table(path)
    repairs: Counter[str] = Counter()
    track_ids, track = numbered(table["track_id"])
    types, type_of_row = numbered(table["object_type"])
    traits = np.array([_TYPES.get(name, _OTHER) for name in types]).reshape(-1, 3)[type_of_row]
    state = np.column_stack([*(table[name].to_numpy() for name in _STATE), traits[:, 1:]])
    step = table["timestep"].to_numpy()
    timed = (step >= 0) & (step < _MOST_STEPS) & (step == np.floor(step)) & (track_ids[track] != "")
    repairs["rows without a track or a frame dropped"] += int((~timed).sum())
    step = np.where(timed, step, -1).astype(np.int64)
    keep = sound_rows(step, track, state, repairs)
    mend_flips_in_frames(state, traits[:, 0], keep, step, track, repairs)

    is_ego = track_ids[track[keep]] == "AV"
    rows = keep[is_ego]
    driven = max(np.split(rows, np.flatnonzero(np.diff(step[rows]) != 1) + 1), key=len)
    if len(driven) == 0:
        raise InputError(f"{path}: holds no pose of the recording car, the track `AV`.")
    repairs["frames cut off by a gap in the ego's track"] += len(rows) - len(driven)
    start_ns = table["start_timestamp"].to_numpy()[driven[0]]
    if not 0 <= start_ns < _LATEST_NS:
        raise InputError(f"{path}: its start_timestamp, {start_ns}, is no time in nanoseconds.")

    others = keep[~is_ego]
    background = types[type_of_row[others]] == "background"
    repairs["background boxes dropped"] += int(background.sum())
    frame = step - step[driven[0]]
    others = others[~background]
    during = (frame[others] >= 0) & (frame[others] < len(driven))
    repairs["boxes before or after the ego's track dropped"] += int((~during).sum())
    others = others[during]
    for index in np.flatnonzero(~np.isin(types, [*_TYPES, *_OTHER_TYPES])):
        what = f"boxes of the foreign type {str(types[index])[:40]!r} taken as generic objects"
        repairs[what] += int((type_of_row[others] == index).sum())
    objects = Objects.from_rows(len(driven), frame[others], track[others], traits[others, 0], state[others])
    motion = _mended(state[driven, :5], repairs)
    return Recording(
        round(start_ns / 1000) + step[driven] * STEP_US,
        objects,
        track_ids,
        {0: Ego("", np.arange(len(driven)), motion, VEHICLE, at_rear_axle=True)},
        has_recording_car=True,
        map_name=f"{table['city'][driven[0]]}:{log.name}",
        repairs=dict(+repairs),
    )


def _read_table(path: Path) -> pa.Table:
    with open_parquet(path) as parquet:
        if lacking := [name for name in _COLUMNS.names if name not in parquet.schema_arrow.names]:
            raise InputError(f"{path}: not an Argoverse 2 scenario; it has no column `{lacking[0]}`.")
        if parquet.metadata.num_rows > _MOST_ROWS:
            raise InputError(f"{path}: has more rows than the limit of {_MOST_ROWS:,}.")
        table = parquet.read(_COLUMNS.names, use_threads=False)
        table.validate(full=True)
        return pa.table({field.name: table[field.name].cast(field.type, safe=False) for field in _COLUMNS})


def _mended(track: np.ndarray, repairs: Counter[str]) -> np.ndarray:
    """Undoes what the dataset's smoothing did to both ends of the ego's x, y, heading, vx and vy."""
    track = np.column_stack([track[:, :3], known_rates(track[:, 3:], repairs)])
    if len(track) <= 2 * _BUNCHED_STEPS:
        return track
    for from_end, step_s in ((track, STEP_S), (track[::-1], -STEP_S)):
        xy, velocity = from_end[:, :2], from_end[:, 3:5]
        for step in reversed(range(_JUMPY_STEPS)):
            if np.hypot(*(velocity[step] - velocity[step + 1])) > _JUMP_MPS:
                velocity[step] = velocity[step + 1]
                repairs["ego velocities that jump at an end replaced"] += 1
        speed_mps = np.hypot(*velocity[0])
        if speed_mps > _ROLLING_MPS and np.hypot(*(xy[1] - xy[0])) < _BUNCHED_SHARE * speed_mps * STEP_S:
            for step in reversed(range(_BUNCHED_STEPS)):
                xy[step] = xy[step + 1] - (velocity[step] + velocity[step + 1]) / 2 * step_s
            repairs["ego positions that bunch up at an end spread out"] += _BUNCHED_STEPS
    return track
