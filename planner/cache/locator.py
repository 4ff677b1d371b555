"""Finding a batch's samples in a cache's files, with no Python call for a sample, a shard or a log's own map."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np

from planner.cache.contents import Contents
from planner.cache.reader import MAPS_KEPT, Cache
from planner.cache.shard import Shard, frames_in
from planner.features.addresses import Record, arrays_in, record_of, viewed
from planner.features.changes import MIRRORED
from planner.features.columns import BatchArrays
from planner.features.feature_set import FeatureSet
from planner.features.stored import TABLE_TYPES, BatchEncoder, StoredMoments
from planner.scene.lane_map import LaneMap
from planner.scene.map_builder import build_map
from planner.scene.map_pack import pack_maps, unpack_map
from planner.support.hashing import file_stamp
from planner.support.kernels import kernel

_SHARED_MAPS = 32  # a cache with more files of maps is taken to use each too seldom to prepare it
_locators: WeakKeyDictionary[Cache, "Locator"] = WeakKeyDictionary()


class Index(NamedTuple):
    """What is looked up in a shard before its samples are encoded."""

    frame_key: np.ndarray
    anchor: np.ndarray
    token: np.ndarray
    pieces: (
        np.ndarray
    )  # [pieces, 3]: its place among the Locator's origins, its own map, and whether that is usual
    map_bytes: np.ndarray
    map_places: np.ndarray


_INDEX_TYPES = Index(
    np.empty(0, np.int64),
    np.empty(0, np.int32),
    np.empty(0, np.uint64),
    np.empty((0, 3), np.int32),
    np.empty(0, np.uint8),
    np.empty((0, 0, 2), np.int64),
)


class Located(NamedTuple):
    """Samples that are ready to be encoded."""

    moments: StoredMoments
    names: np.ndarray
    features: BatchEncoder
    roads_like: tuple
    kept: list[Any]  # all that the moments point into

    def encoded(self) -> BatchArrays:
        return self.features.encode_batch(self.moments, self.roads_like)

    @classmethod
    def merged(cls, parts: Sequence["Located"], places: Sequence[np.ndarray]) -> "Located":
        """With each part's samples at the given places. They may be of several caches of the same features."""
        moments = StoredMoments.merged([part.moments for part in parts], places)
        names = np.concatenate([part.names for part in parts])[np.concatenate(places).argsort()]
        return parts[0]._replace(moments=moments, names=names, kept=list(parts))


def encodes_batches(cache: Cache) -> bool:
    """Whether the features' `encode_batch` gives all the arrays of the cache's samples."""
    return cache.features.encodes_batches and not cache.settings["extra"]


def locator_of(cache: Cache) -> "Locator":
    if cache not in _locators:
        _locators[cache] = Locator(cache.contents, cache.features)
    return _locators[cache]


class Locator:
    """It holds addresses, so it serves one process and those forked from it."""

    def __init__(self, contents: Contents, features: FeatureSet) -> None:
        self.contents, self.features, self._offsets_at = (
            contents,
            cast(BatchEncoder, features),
            features.offsets,
        )
        self._shares_maps = len(contents.map_files) <= _SHARED_MAPS
        self._file_record = lru_cache(2 * _SHARED_MAPS)(self._record_of_file)

        arrays, self._map_layout = pack_maps([build_map("")])
        blanks = [unpack_map(arrays, self._map_layout, 0) for _ in range(2)]
        self._roads_like, other_roads = map(self.features.roads_of, blanks)
        self._blank_roads = record_of(self._roads_like, self._roads_like).numbers
        self._stored_roads = _places_in_pack(blanks[0], self._roads_like, other_roads)

        widths = (len(record_of(like, like).numbers) for like in (TABLE_TYPES, _INDEX_TYPES))
        self._tables, self._indexes = (np.zeros((len(contents.shard_names), n), np.int64) for n in widths)
        self._kept: list[list[np.ndarray]] = []
        self._is_open = np.zeros(len(contents.shard_names), bool)
        self._origins: dict[tuple, int] = {}  # each is a step, a vehicle and a map's file

    def open_all(self) -> None:
        self._open(np.arange(len(self._is_open)))
        for name in self.contents.map_files if self._shares_maps else ():
            self._file_record(name, 0)

    def _open(self, shards: np.ndarray) -> None:
        if self._is_open[shards].all():
            return
        for number in np.unique(shards[~self._is_open[shards]]).tolist():
            shard = self.contents.shard(number)
            tables, index = record_of(shard.tables, TABLE_TYPES), record_of(self._index(shard), _INDEX_TYPES)
            self._tables[number], self._indexes[number] = tables.numbers, index.numbers
            self._kept.append(tables.arrays + index.arrays)
        steps_s, vehicles, files = zip(*self._origins, strict=True)
        self._files, file = np.unique([name or "" for name in files], return_inverse=True)
        distinct_s, step = np.unique(steps_s, return_inverse=True)
        self._offsets = np.array([np.concatenate(self._offsets_at(step_s)) for step_s in distinct_s.tolist()])
        self._step, self._vehicle, self._file = step, np.array(vehicles, np.float64), file
        self._is_open[shards] = True

    def _index(self, shard: Shard) -> Index:
        origins, stored = self._origins, shard.arrays
        layout = [(name, dtype, tuple(shape)) for name, dtype, shape in shard.map_layout or ()]
        is_usual = layout == self._map_layout and self._stored_roads is not None
        pieces = [
            (
                origins.setdefault((one.step_s, one.vehicle, one.map_file), len(origins)),
                one.map_index,
                is_usual,
            )
            for one in shard.origins
        ]
        maps = (stored["maps.bytes"], stored["maps.places"]) if is_usual else _INDEX_TYPES[-2:]
        return Index(stored["frame_key"], shard.samples.frame, shard.samples.token, np.array(pieces), *maps)

    def locate(self, rows: np.ndarray, changes: np.ndarray) -> Located:
        """Some samples, for one kernel to encode after it has made their `changes`."""
        drives, shards, pieces, own_rows = self.contents.places(rows)
        self._open(shards)
        indexes = self._indexes[shards]
        frames, tokens, (origin, own_map, is_usual) = _look_up(
            indexes, _INDEX_TYPES, pieces, own_rows, self._step, self._offsets
        )
        is_mirrored = (changes[:, :, 0] == MIRRORED).sum(axis=1) % 2
        roads, kept = self._blank_roads[None].repeat(len(rows), axis=0), list[Any]([self])

        in_files = np.where(own_map < 0, 2 * self._file[origin] + is_mirrored, -1)
        for key in set(in_files.tolist()) - {-1}:
            kept.append(record := self._file_record(str(self._files[key // 2]), key % 2))
            roads[in_files == key] = record.numbers
        if (is_own := own_map >= 0).any():
            if (as_stored := is_own & (is_usual > is_mirrored)).any():
                _point_into_packs(roads, as_stored, indexes, _INDEX_TYPES, own_map, self._stored_roads)
            for sample in np.flatnonzero(is_own & ~as_stored).tolist():
                lane_map = self.contents.shard(shards[sample]).own_map(own_map[sample])
                kept.append(record := self._record(lane_map, is_mirrored[sample]))
                roads[sample] = record.numbers

        moments = StoredMoments(self._tables[shards], pieces, frames, self._vehicle[origin], roads, changes)
        return Located(moments, self.contents.names(drives, tokens), self.features, self._roads_like, kept)

    def _record_of_file(self, name: str, is_mirrored: int) -> Record:
        path = self.contents.folder / name
        return self._record(_loaded_map(path, *file_stamp(path)), is_mirrored, self._shares_maps)

    def _record(self, lane_map: LaneMap, is_mirrored: int, is_shared: bool = False) -> Record:
        roads = self.features.roads_of(lane_map.mirrored if is_mirrored else lane_map, is_shared)
        return record_of(roads, self._roads_like)


@lru_cache(MAPS_KEPT)
def _loaded_map(path: Path, *_stamp: int) -> LaneMap:
    """One object for all that have opened a cache, so that what is prepared from it is shared too."""
    return LaneMap.load(path)


def _places_in_pack(lane_map: LaneMap, roads: tuple, other_roads: tuple) -> np.ndarray | None:
    """For each array of a map's roads that another's lack: its place in a record, and among a packed map's arrays.

    None if some are computed.
    """
    stored = {id(array): place for place, array in enumerate(lane_map.arrays().values())}
    places, start = [], 0
    for array, other in zip(arrays_in(roads), arrays_in(other_roads), strict=True):
        if id(array) in stored:
            places.append((start, stored[id(array)]))
        elif array is not other:
            return None
        start += 1 + array.ndim
    return np.array(places)


@kernel
def _look_up(
    indexes: np.ndarray,
    like: Index,
    pieces: np.ndarray,
    rows: np.ndarray,
    step: np.ndarray,
    offsets: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each sample's frames and token, and [3, samples]: the row of its piece."""
    frames, tokens = np.empty((len(rows), offsets.shape[1]), np.int64), np.empty(len(rows), np.uint64)
    about = np.empty((3, len(rows)), np.int64)
    for sample, row in enumerate(rows):
        index, piece = viewed(indexes[sample], like), pieces[sample]
        about[0, sample], about[1, sample], about[2, sample] = index.pieces[piece]
        wanted = index.anchor[row] + offsets[step[about[0, sample]]]
        for place, frame in enumerate(frames_in(index.frame_key, piece, wanted)):
            frames[sample, place] = frame
        tokens[sample] = index.token[row]
    return frames, tokens, about


@kernel
def _point_into_packs(
    roads: np.ndarray, chosen: np.ndarray, indexes: np.ndarray, like: Index, maps: np.ndarray, places: Any
) -> None:
    """Gives some records of a blank map the addresses and lengths of the samples' own."""
    for sample in np.flatnonzero(chosen):
        index = viewed(indexes[sample], like)
        for in_record, in_pack in places:
            start, length = index.map_places[maps[sample], in_pack]
            roads[sample, in_record] = np.int64(index.map_bytes.ctypes.data) + start
            roads[sample, in_record + 1] = length
