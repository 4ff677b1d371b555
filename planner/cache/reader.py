"""Opening a cache and reading its samples."""

import logging
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from planner.cache.contents import Contents
from planner.cache.folder import CacheFolder
from planner.cache.shard import Shard
from planner.datasets.selection.tokens import token_text
from planner.features.augmentation import Augmentation, varied
from planner.features.batching import Sample
from planner.features.builders import run_builders
from planner.features.feature_set import FeatureSet, stored_features
from planner.features.moment import Moment
from planner.scene.lane_map import LaneMap
from planner.support.arrays import Damaged
from planner.support.errors import InputError, some_of

MAPS_KEPT = 2048

log = logging.getLogger(__name__)


class Cache:
    """A feature cache, read-only and memory-mapped. `cache[i]` is a sample's arrays by name."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        folder = CacheFolder(self.path)
        manifest = folder.read_manifest()
        self.settings = manifest.features
        self.features = stored_features(self.settings, self.path, with_extra=False)
        if unlisted := set(folder.files("shard")) - set(manifest.shards):
            log.warning("%s: caching is unfinished, so %d shards are not used yet.", self.path, len(unlisted))
        try:
            with folder.verifying() as is_new:
                shards = {n: Shard(self.path / n, verify=is_new(n)) for n in manifest.shards}
                self.contents = Contents(self.path, shards, manifest)
                for name in filter(is_new, self.contents.map_files):
                    LaneMap.load(self.path / name, verify=True)
        except InputError as error:
            if not (isinstance(error, Damaged) or isinstance(error.__cause__, FileNotFoundError)):
                raise
            raise InputError(f"{error} Run `planner cache` with the dataset to rebuild it.") from error
        self._start_lookups()

    def _start_lookups(self) -> None:
        self._lane_map = lru_cache(MAPS_KEPT)(lambda name: LaneMap.load(self.path / name))
        self._own_map = lru_cache(1)(Shard.own_map)  # which serves samples that are read in order
        self._offsets = lru_cache(self._joined_offsets)

    def _joined_offsets(self, step_s: float) -> tuple[np.ndarray, int]:
        """The past and the future as one array, to be looked up at once, and the length of the past."""
        past, future = self.features.offsets(step_s)
        return np.concatenate([past, future]), len(past)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if not key.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_lookups()

    def __len__(self) -> int:
        return len(self.contents)

    def __getitem__(self, index: int) -> Sample:
        return self.sample(index)

    def sample(
        self, index: int, augmentation: Augmentation | None = None, seed: int = 0, labelled: bool = True
    ) -> Sample:
        """Unless it is `labelled`, it is made without the future, as in simulation."""
        shard, piece, row = self.contents.place(index)
        origin, anchor = shard.origins[piece], int(shard.samples.frame[row])
        offsets, steps = self._offsets(origin.step_s)
        frames = shard.find_frames(piece, anchor + offsets)
        if not labelled:
            frames[steps:] = -1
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
        return any(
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
        shard, piece, row = self.contents.place(index)
        return f"{shard.origins[piece].log_name}/{token_text(shard.samples.token[row])}"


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
