"""A batch's moments where they are stored, for a kernel to cut out and vary without a Python call for each."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from planner.features.actors import ActorSettings, actor_arrays, rows_of_sample, track_number
from planner.features.addresses import viewed
from planner.features.changes import MIRRORED, change_ego, mirror_objects
from planner.features.columns import BatchArrays
from planner.features.lanes import FrameLights
from planner.scene.lane_map import LaneMap
from planner.scene.ragged import Ragged
from planner.scene.scene import Lights, Objects, Routes, Vehicle
from planner.support.kernels import kernel


class Tables(NamedTuple):
    """The frames of the drives in one file."""

    time_us: np.ndarray
    ego: np.ndarray
    objects: Objects
    letters: Ragged  # for each drive, its tracks' ids, as uint32 [tracks, letters]
    lights: Lights
    routes: Routes


def _empty(dtype: type, axes: int = 1) -> np.ndarray:
    return np.empty((0,) * axes, dtype)


_INT = _empty(np.int64)
TABLE_TYPES = Tables(
    _INT,
    _empty(np.float64, 2),
    Objects(
        _INT,
        _empty(np.int32),
        _empty(np.int8),
        _empty(np.float64, 2),
        *(_empty(np.float32, axes) for axes in (1, 2, 2, 1)),
    ),
    Ragged(_INT, _empty(np.uint32, 2)),
    Lights(_INT, _INT, _empty(np.int8)),
    Routes(_INT, Ragged(_INT, _INT), _empty(np.float64, 2)),
)


class StoredMoments(NamedTuple):
    """A row for each sample."""

    tables: np.ndarray  # int64: the record of its file's Tables
    drive: np.ndarray  # int64, among those of the file
    frames: np.ndarray  # int64 [samples, past + future]; -1 for a missing one
    vehicle: np.ndarray  # float64, with the fields of a Vehicle
    roads: np.ndarray  # int64: the record of what the features read of its map, mirrored if the sample is
    changes: np.ndarray  # float64 [samples, steps, width], as in `changes.py`

    @classmethod
    def merged(cls, parts: Sequence["StoredMoments"], places: Sequence[np.ndarray]) -> "StoredMoments":
        """With each part's rows at the given places."""
        columns = []
        for arrays in zip(*parts, strict=True):
            shape = map(max, zip(*(array.shape[1:] for array in arrays), strict=True))
            columns.append(column := np.zeros((sum(map(len, places)), *shape), arrays[0].dtype))
            for array, rows in zip(arrays, places, strict=True):
                corner: Any = rows, *map(slice, array.shape[1:])
                column[corner] = array
        return cls(*columns)


class StoredSettings(NamedTuple):
    table_types: Tables
    history_steps: int
    future_step_s: float
    actors: ActorSettings


class BatchEncoder(Protocol):
    """A feature set that can encode a whole batch in one kernel."""

    def roads_of(self, lane_map: LaneMap, is_shared: bool = False) -> tuple:
        """The arrays that it reads of a map, in nested tuples. A map that many samples share is worth preparing."""

    def encode_batch(self, moments: StoredMoments, roads_like: tuple) -> BatchArrays:
        """`roads_like` is what `roads_of` gives for any map."""


@kernel
def stored_actors(
    moments: StoredMoments, sample: int, stored_settings: StoredSettings
) -> tuple[tuple[np.ndarray, ...], np.ndarray, np.ndarray, FrameLights]:
    """A varied sample's `actor_arrays`, and the ego's pose, route and lights.

    As in `Cache.sample`, the objects are chosen around the logged ego before it is moved.
    """
    like, steps, step_s, settings = stored_settings
    tables, wanted = viewed(moments.tables[sample], like), moments.frames[sample]
    frames, places, count = np.empty_like(wanted), np.full(len(wanted), -1), 0
    for place, frame in enumerate(wanted):
        if frame >= 0:
            frames[count], places[place] = frame, count
            count += 1
    frames, present, past, future = frames[:count], wanted[steps - 1], places[:steps], places[steps:]
    ego, time_us = tables.ego[frames], tables.time_us[frames]
    offsets, rows = rows_of_sample(tables.objects, frames, present, tables.ego[present], settings)
    objects = _taken(tables.objects, offsets, rows, past[-1])
    for step in range(moments.changes.shape[1]):
        change = moments.changes[sample, step]
        change_ego(change, ego, time_us, past[-1], future, step_s)
        if change[0] == MIRRORED:
            mirror_objects(objects)

    length_m, width_m, offset_m, wheelbase_m = moments.vehicle[sample]
    vehicle = Vehicle(length_m, width_m, offset_m, wheelbase_m)
    tracks, actors = actor_arrays(objects, ego, past, future, vehicle, settings)
    first, stop = tables.letters.offsets[moments.drive[sample] : moments.drive[sample] + 2]
    for agent in range(1, len(tracks)):
        tracks[agent] = track_number(tables.letters.values[first + tracks[agent]]) if stop > first else -1

    (blocks, block_ids), route = tables.routes.block_ids, tables.routes.of_frame[present]
    lit = slice(tables.lights.offsets[present], tables.lights.offsets[present + 1])
    lights = tables.lights.lane_id[lit], tables.lights.status[lit]
    return actors, ego[past[-1], :3].copy(), block_ids[blocks[route] : blocks[route + 1]], lights


@kernel
def _taken(stored: Objects, offsets: np.ndarray, rows: np.ndarray, present: int) -> Objects:
    """Some rows. Kinds and sizes are read at the present frame alone, and heights never, so the rest are unset."""
    count = len(rows)
    track, kind, heading = np.empty(count, np.int32), np.empty(count, np.int8), np.empty(count, np.float32)
    position, velocity = np.empty((count, 2)), np.empty((count, 2), np.float32)
    size = np.empty((count, 2), np.float32)
    for place in range(count):
        row = np.uint64(rows[place])  # spares the checks for a negative index
        track[place], heading[place] = stored.track[row], stored.heading[row]
        for axis in range(2):
            position[place, axis], velocity[place, axis] = (
                stored.position[row, axis],
                stored.velocity[row, axis],
            )
    for place in range(offsets[present], offsets[present + 1]):
        kind[place] = stored.kind[rows[place]]
        size[place, 0], size[place, 1] = stored.size[rows[place]]
    return Objects(offsets, track, kind, position, heading, velocity, size, heading)
