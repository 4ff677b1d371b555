"""One file of a cache. Neighbouring samples share their rows, and the loader encodes them as it reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from planner.features.actors import letters_of
from planner.features.batching import Sample
from planner.features.builders import EXTRA
from planner.features.stored import Tables
from planner.scene.lane_map import LaneMap
from planner.scene.map_pack import pack_maps, unpack_map
from planner.scene.ragged import Ragged, offsets_of
from planner.scene.scene import Lights, Objects, Routes, Scene, Vehicle
from planner.support.arrays import Arrays, Damaged, flatten, map_arrays, save_arrays, unflatten
from planner.support.errors import InputError
from planner.support.files import check_version
from planner.support.kernels import kernel

FORMAT_VERSION = 3
_EXTRA_OFFSETS = "extra_offsets."
_NARROWED = ("heading", "velocity", "size", "height")
_vehicle = lru_cache()(Vehicle)  # most pieces have the same


class Origin(NamedTuple):
    """Where a piece of a shard comes from."""

    log_name: str
    ego: int
    source: str  # a digest of the log and its map
    split: str | None
    map_file: str | None  # None for a map in the shard
    step_s: float
    vehicle: Vehicle
    is_whole: bool = False  # whether every object and light of its frames is stored
    group: str | None = None
    map_index: int = -1  # among the shard's maps


class SampleRows(NamedTuple):
    """What is known of samples without encoding them."""

    frame: np.ndarray  # int32, the anchor's place in its log
    token: np.ndarray  # uint64
    time_us: np.ndarray  # int64
    type: np.ndarray  # int16, into a list of names
    agents: np.ndarray  # int32
    lane_nodes: np.ndarray  # int32

    def take(self, rows: np.ndarray) -> "SampleRows":
        return SampleRows(*(column[rows] for column in self))

    @classmethod
    def join(cls, parts: Sequence["SampleRows"]) -> "SampleRows":
        dtypes = np.int32, np.uint64, np.int64, np.int16, np.int32, np.int32
        columns = ([np.empty(0, dtype), *(part[i] for part in parts)] for i, dtype in enumerate(dtypes))
        return cls(*(np.concatenate(column, dtype=column[0].dtype) for column in columns))


@dataclass(frozen=True)
class Piece:
    """The samples of one drive, with the excerpt of it that they are encoded from."""

    origin: Origin
    samples: SampleRows
    excerpt: Scene
    frames: np.ndarray  # the place in the log of each frame of the excerpt
    extra: list[Sample]  # what the user's builders gave for each sample
    own_map: LaneMap | None = None


def write_shard(path: Path, pieces: Sequence[Piece], type_names: Sequence[str]) -> None:
    scenes = [piece.excerpt for piece in pieces]
    boxes, track_ids = zip(*(scene.objects.renumbered(scene.track_ids) for scene in scenes), strict=True)
    objects = _joined_frames(boxes)
    narrowed = {name: getattr(objects, name).astype(np.float32) for name in _NARROWED}
    arrays = {
        "piece_offsets": offsets_of([len(piece.samples.frame) for piece in pieces]),
        "frame_key": np.concatenate([(i << 32) + piece.frames for i, piece in enumerate(pieces)]),
        "time_us": np.concatenate([scene.time_us for scene in scenes]),
        "ego": np.concatenate([scene.ego for scene in scenes]),
        "track_offsets": offsets_of([len(ids) for ids in track_ids]),
        "track_ids": np.concatenate([ids.astype(str) for ids in track_ids]),
        **flatten(SampleRows.join([piece.samples for piece in pieces]), "samples"),
        **flatten(objects._replace(**narrowed), "objects"),
        **flatten(_joined_frames([scene.lights for scene in scenes]), "lights"),
        **flatten(_joined_routes([scene.routes for scene in scenes]), "routes"),
        **_joined_extra([sample for piece in pieces for sample in piece.extra]),
    }
    maps = {piece.own_map.name: piece.own_map for piece in pieces if piece.own_map}
    packed, layout = pack_maps(list(maps.values()))
    index_of = {name: index for index, name in enumerate(maps)}
    origins = [
        piece.origin._replace(map_index=index_of[piece.own_map.name] if piece.own_map else -1)._asdict()
        for piece in pieces
    ]
    header = {"version": FORMAT_VERSION, "pieces": origins, "types": list(type_names), "maps": layout}
    save_arrays(path, arrays | packed, header)


def _joined_frames(tables: Sequence[Any]) -> Any:
    offsets = offsets_of(np.concatenate([np.diff(table.offsets) for table in tables]))
    return type(tables[0])(offsets, *map(np.concatenate, list(zip(*tables, strict=True))[1:]))


def _joined_routes(parts: Sequence[Routes]) -> Routes:
    starts = offsets_of([len(part.goal) for part in parts])
    of_frame = np.concatenate([part.of_frame + start for part, start in zip(parts, starts, strict=False)])
    block_ids: Ragged = _joined_frames([part.block_ids for part in parts])
    return Routes(of_frame, block_ids, np.concatenate([part.goal for part in parts]))


def _joined_extra(samples: Sequence[Sample]) -> Arrays:
    arrays = {}
    for key in sorted(set().union(*samples)):
        name = key.removeprefix(EXTRA)
        try:
            arrays[key] = np.concatenate([sample[key] for sample in samples])
        except (KeyError, ValueError) as error:
            raise InputError(
                f"features.extra: every sample needs {name!r}, alike in all but its first axis ({error})."
            ) from error
        arrays[_EXTRA_OFFSETS + name] = offsets_of([len(sample[key]) for sample in samples])
    return arrays


class Shard:
    """A memory-mapped shard. With `verify`, every byte is read against its checksum first."""

    def __init__(self, path: Path, *, verify: bool = False) -> None:
        self.arrays, header = map_arrays(path, verify=verify)
        check_version(path, header.get("version") if isinstance(header, dict) else None, FORMAT_VERSION)
        try:
            self.origins = [Origin(**o | {"vehicle": _vehicle(*o["vehicle"])}) for o in header["pieces"]]
            self.type_names: list[str] = header["types"]
            self.samples: SampleRows = unflatten(SampleRows, self.arrays, "samples")
            self.piece_offsets = self.arrays["piece_offsets"]
            self.version, self.map_layout = header["version"], header.get("maps")
            if self.version == 1:
                self.arrays |= self._lacking_in_version_1()
            if verify:
                self._require_members()
        except (KeyError, TypeError) as error:
            raise Damaged(f"{path}: damaged, or not a shard of a cache ({error!r}).") from error

    def _lacking_in_version_1(self) -> Arrays:
        return {
            "objects.height": np.broadcast_to(np.float32(np.nan), len(self.arrays["objects.track"])),
            "track_offsets": np.zeros(len(self.origins) + 1, np.int64),
            "track_ids": np.empty(0, str),
        }

    def _require_members(self) -> None:
        """No checksum covers an archive's list of its members, so damage there renames or hides some."""
        _ = self.scene(0), self.arrays["frame_key"]
        if self.version > 2:
            _ = self.arrays["maps.bytes"], self.arrays["maps.places"]
        if len(self._extra) != sum(key.startswith(_EXTRA_OFFSETS) for key in self.arrays):
            raise KeyError(EXTRA)

    def scene(self, piece: int) -> Scene:
        """The frames of all pieces, under the names of one. Only those that `find_frames` gives are its own."""
        origin, (time_us, ego, objects, track_ids, lights, routes) = self.origins[piece], self._tables
        own_ids = track_ids.row(piece)
        return Scene(
            origin.log_name, "", origin.step_s, time_us, ego, objects, own_ids, lights, routes, origin.vehicle
        )

    @cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray, Objects, Ragged, Lights, Routes]:
        arrays, parts = self.arrays, (("objects", Objects), ("lights", Lights), ("routes", Routes))
        objects, lights, routes = (unflatten(kind, arrays, name) for name, kind in parts)
        track_ids = Ragged(arrays["track_offsets"], arrays["track_ids"])
        return arrays["time_us"], arrays["ego"], objects, track_ids, lights, routes

    @property
    def tables(self) -> Tables:
        time_us, ego, objects, track_ids, lights, routes = self._tables
        # Heights are not read, and version 1 has none.
        objects, letters = objects._replace(height=objects.heading), letters_of(track_ids.values)
        return Tables(time_us, ego, objects, Ragged(track_ids.offsets, letters), lights, routes)

    def own_map(self, index: int) -> LaneMap:
        return unpack_map(self.arrays, self.map_layout, index)

    def find_frames(self, piece: int, log_frames: np.ndarray) -> np.ndarray:
        """Where frames of a piece's log are in its scene, or -1."""
        return frames_in(self.arrays["frame_key"], piece, log_frames)

    @cached_property
    def _extra(self) -> list[tuple[str, np.ndarray, np.ndarray]]:
        keys = [key for key in self.arrays if key.startswith(EXTRA)]
        return [
            (key, self.arrays[key], self.arrays[_EXTRA_OFFSETS + key.removeprefix(EXTRA)]) for key in keys
        ]

    def extra(self, row: int) -> Sample:
        return {key: values[offsets[row] : offsets[row + 1]] for key, values, offsets in self._extra}


@kernel
def frames_in(frame_keys: np.ndarray, piece: int, log_frames: np.ndarray) -> np.ndarray:
    found = np.empty(len(log_frames), np.int64)
    for index, frame in enumerate(log_frames):
        key = (piece << 32) + frame
        place = np.searchsorted(frame_keys, key)
        found[index] = place if place < len(frame_keys) and frame_keys[place] == key else -1
    return found
