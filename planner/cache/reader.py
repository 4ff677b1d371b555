"""Opening a cache and reading its samples."""

import logging
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from planner.cache.folder import CacheFolder, Manifest
from planner.cache.shard import SampleRows, Shard
from planner.cache.verified import VerifiedFiles
from planner.datasets.selection.tokens import token_text
from planner.features.augmentation import Augmentation, varied
from planner.features.batching import Sample
from planner.features.builders import run_builders
from planner.features.feature_set import FeatureSet, stored_features
from planner.features.moment import Moment
from planner.scene.lane_map import LaneMap
from planner.scene.ragged import find_sorted, owners
from planner.support.arrays import Damaged
from planner.support.errors import InputError, some_of

_MAPS_KEPT = 2048

log = logging.getLogger(__name__)


class Contents:
    """The samples of some shards as one table, ordered by log, ego and time, whichever shard holds them.

    Samples of a log that has changed since are left out, and so are repeats.
    """

    def __init__(self, shards: Mapping[str, Shard], manifest: Manifest) -> None:
        self.shard_names, self.sides, sources = list(shards), manifest.sides, manifest.sources
        live = {
            (o.log_name, o.ego): o
            for s in shards.values()
            for o in s.origins
            if sources.get(o.log_name) == o.source
        }
        self.drives = sorted(live)
        self.log_splits = {name: origin.split for (name, _), origin in live.items()}
        self.groups = {name: origin.group for (name, _), origin in live.items() if origin.group}
        # By log name: the reader's class, which version 1 does not record, and the time between frames.
        self.readers = {
            name: (manifest.datasets.get(name), origin.step_s) for (name, _), origin in live.items()
        }
        self.is_whole = all(origin.is_whole for origin in live.values())
        self.has_whole_maps = all(shard.version > 1 for shard in shards.values())
        self.map_files = {origin.map_file for origin in live.values() if origin.map_file}
        self.type_names = sorted({name for shard in shards.values() for name in shard.type_names})
        drive_of = {drive: index for index, drive in enumerate(self.drives)}
        places, tables = [np.empty((0, 4), np.int32)], []
        for index, shard in enumerate(shards.values()):
            drives = [drive_of[o[:2]] if sources.get(o.log_name) == o.source else -1 for o in shard.origins]
            piece = owners(shard.piece_offsets)
            columns = np.array(drives)[piece], np.full(len(piece), index), piece, np.arange(len(piece))
            places.append(np.column_stack(columns).astype(np.int32))
            types = np.searchsorted(self.type_names, shard.type_names).astype(np.int16)
            tables.append(shard.samples._replace(type=types[shard.samples.type]))
        place, samples = np.concatenate(places), SampleRows.join(tables)
        keys, first = np.unique((place[:, 0].astype(np.int64) << 32) + samples.frame, return_index=True)
        self._keys, first = keys[keys >= 0], first[keys >= 0]
        self._drive_of = drive_of
        self.samples, self.place = samples.take(first), place[first]  # place: drive, shard, piece, row

    def __len__(self) -> int:
        return len(self._keys)

    def find(self, log_name: str, ego: int, frames: np.ndarray) -> np.ndarray:
        """The samples at some frames of a drive, or -1."""
        return find_sorted(
            self._keys, (self._drive_of.get((log_name, ego), -1) << 32) + frames.astype(np.int64)
        )

    def same_samples(self, other: "Contents", rows: np.ndarray) -> np.ndarray:
        """The rows here of some rows of another table, as far as they are here."""
        drives = np.array([self._drive_of.get(drive, -1) for drive in other.drives], np.int64)
        found = find_sorted(self._keys, (drives[other.place[rows, 0]] << 32) + other.samples.frame[rows])
        return found[found >= 0]

    def logs_among(self, rows: np.ndarray) -> list[str]:
        return sorted({self.drives[drive][0] for drive in np.unique(self.place[rows, 0]).tolist()})

    def in_logs(self, names: set[str]) -> np.ndarray:
        """A mask of the samples of these logs."""
        return np.array([name in names for name, _ in self.drives], bool)[self.place[:, 0]]


class Cache:
    """A feature cache, read-only and memory-mapped. `cache[i]` is a sample's arrays by name."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        folder = CacheFolder(self.path)
        manifest = folder.read_manifest()
        self.settings, self.rebuilds_extra = manifest.features, True
        self.features = stored_features(self.settings, self.path, with_extra=False)
        if unlisted := set(folder.files("shard")) - set(manifest.shards):
            log.warning("%s: caching is unfinished, so %d shards are not used yet.", self.path, len(unlisted))
        try:
            with VerifiedFiles(self.path) as is_new:
                self._shards = {n: Shard(self.path / n, verify=is_new(n)) for n in manifest.shards}
                self.contents = Contents(self._shards, manifest)
                for name in filter(is_new, self.contents.map_files):
                    LaneMap.load(self.path / name, verify=True)
        except InputError as error:
            if not (isinstance(error, Damaged) or isinstance(error.__cause__, FileNotFoundError)):
                raise
            raise InputError(f"{error} Run `planner cache` with the dataset to rebuild it.") from error
        self._start_lookups()

    def _start_lookups(self) -> None:
        self._lane_map = lru_cache(_MAPS_KEPT)(lambda name: LaneMap.load(self.path / name))
        self._own_map = lru_cache(1)(Shard.own_map)  # which serves samples that are read in order
        self._offsets = lru_cache(self._joined_offsets)

    def _joined_offsets(self, step_s: float) -> tuple[np.ndarray, int]:
        """The past and the future as one array, to be looked up at once, and the length of the past."""
        past, future = self.features.offsets(step_s)
        return np.concatenate([past, future]), len(past)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if not key.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _shards={})
        self._start_lookups()

    def __len__(self) -> int:
        return len(self.contents)

    def __getitem__(self, index: int) -> Sample:
        return self.sample(index)

    def sample(self, index: int, augmentation: Augmentation | None = None, seed: int = 0) -> Sample:
        _, shard_index, piece, row = self.contents.place[index].tolist()
        name = self.contents.shard_names[shard_index]
        if name not in self._shards:
            self._shards[name] = Shard(self.path / name)
        shard = self._shards[name]
        origin, anchor = shard.origins[piece], int(shard.samples.frame[row])
        offsets, steps = self._offsets(origin.step_s)
        frames = shard.find_frames(piece, anchor + offsets)
        features, lane_map = (
            self.features,
            self._lane_map(origin.map_file) if origin.map_file else self._own_map(shard, origin.map_index),
        )
        moment = Moment(shard.scene(piece), lane_map, frames[:steps], frames[steps:], features.pose_step_s)
        if augmentation is None:
            return features.sample(moment) | shard.extra(row)
        if not self.needs_builders(augmentation):
            return _augmented(features, augmentation, moment, frames[frames >= 0], seed)[1] | shard.extra(row)
        if not features.extra:
            self.use_builders(self.with_builders(augmentation))
        history = shard.find_frames(piece, anchor + features.builder_offsets(origin.step_s))
        frames = np.union1d(frames[frames >= 0], history[history >= 0])
        moment, sample = _augmented(self.features, augmentation, moment, frames, seed)
        history = frames.searchsorted(history[history >= 0])
        return sample | run_builders(self.features.extra, moment.scene, moment.lane_map, history)

    def needs_builders(self, augmentation: Augmentation | type[Augmentation]) -> bool:
        """Whether the stored arrays of the user's builders would be wrong for a scene that it has varied."""
        return self.rebuilds_extra and any(
            not (augmentation.moves_only_ego and extra.get("ignores_ego")) for extra in self.settings["extra"]
        )

    def with_builders(self, augmentation: Augmentation | None = None) -> FeatureSet:
        """The features with the user's builders, to run on varied scenes. It says why if they cannot be."""
        names = some_of(extra["name"] for extra in self.settings["extra"])
        if augmentation and augmentation.acts_on_arrays:
            raise InputError(
                f"augmentation: {type(augmentation).__name__} would move the ego but not the arrays of {names}. "
                "If those do not depend on it, set `ignores_ego = True` in the class."
            )
        if not self.contents.is_whole:
            raise InputError(
                f"cache.path={self.path}: an earlier release built it, without the scenes from which to build "
                f"{names} again for a moved ego. Replace it with `planner cache cache.overwrite=true`."
            )
        return stored_features(self.settings, self.path, with_extra=True)

    def use_builders(self, features: FeatureSet) -> None:
        """Refuses builders that are not those which the cache was built with."""
        CacheFolder(self.path).require_features(self.settings, features.settings(like=self.settings))
        self.features = features

    def name(self, index: int) -> str:
        """The sample's log and token."""
        log_name, _ = self.contents.drives[self.contents.place[index, 0]]
        return f"{log_name}/{token_text(self.contents.samples.token[index])}"


def _augmented(
    features: FeatureSet, augmentation: Augmentation, moment: Moment, frames: np.ndarray, seed: int
) -> tuple[Moment, Sample]:
    """The augmentation gets a scene of this sample alone, so that what else is cached changes nothing."""
    random = np.random.default_rng(seed)
    objects = (
        moment.scene.objects.take(frames) if features.stores_all else features.objects_of(moment, frames)
    )
    moment = varied(augmentation, moment.excerpt(frames, objects), random)
    return moment, augmentation.encode(features, moment, random)
