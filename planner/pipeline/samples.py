"""The cached samples that a training or a test is to read. With a dataset, what is missing is built first."""

from collections.abc import Set
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from planner.cache.claim import code_behind
from planner.cache.folder import MANIFEST, CacheFolder
from planner.cache.reader import Cache
from planner.datasets.dataset import Dataset, short_hash
from planner.datasets.filter import ScenarioFilter
from planner.datasets.splits import Side, Split, sides_of
from planner.features.catalog import stored_features
from planner.features.default import DefaultFeatures
from planner.features.feature_set import FeatureSet
from planner.models.checkpoint import Trained
from planner.pipeline.cache import CacheResult, fill_cache, layout_of, select_samples
from planner.pipeline.sampling import filtered_rows
from planner.support.workers import Workers

Source = Dataset | type[Dataset] | None
"""A dataset; or for a cache alone, the kind of dataset whose samples are meant, if it holds several."""


class Samples(NamedTuple):
    cache: Cache
    rows: np.ndarray
    sides: dict[str, Side]
    built: CacheResult | None


def samples_to_train(
    path: Path,
    source: Source,
    features: FeatureSet | None,
    wanted: ScenarioFilter | None,
    split: Split,
    seed: int,
    workers: Workers,
) -> Samples:
    folder = CacheFolder(path)
    among = replace(split, name=None) if split.name == "train" else split  # it validates too
    if not isinstance(source, Dataset):
        cache = Cache(path)
        if features is not None:
            folder.require_features(cache.settings, features.settings(like=cache.settings))
        rows = filtered_rows(cache.contents, wanted, among, seed, source)
        return Samples(cache, rows, sides_of(cache.contents.log_splits, split, cache.contents.sides), None)
    if features is None and folder.has_manifest():
        features = stored_features(folder.read_manifest().features, path, with_extra=True)
    features = features or DefaultFeatures()
    selection = select_samples(source, folder, features, wanted, among, seed, workers)
    sides = sides_of(layout_of(source), split, folder.sides())
    built = fill_cache(folder, selection, features, sides, workers)
    cache = Cache(path)
    return Samples(cache, built.rows_in(cache), sides, built)


def samples_to_test(
    path: Path,
    source: Source,
    trained: Trained,
    wanted: ScenarioFilter | None,
    split: Split,
    seed: int,
    workers: Workers,
) -> Samples:
    """A test builds in a folder of its own inside the cache, so that no training meets its samples."""
    folder, features = CacheFolder(path), trained.model.features
    own = f"test-{short_hash(trained.features)}-"
    learnt: Set[str] = set(trained.training_logs)
    if isinstance(source, Dataset):
        selection = select_samples(source, folder, features, wanted, split, seed, workers, learnt)
        sides = sides_of(layout_of(source), split, folder.sides())
        folder = CacheFolder(path / f"{own}{short_hash(code_behind(source, features), selection.has_maps)}")
        built = fill_cache(folder, selection, features, sides, workers)
        cache = Cache(folder.path)
        return Samples(cache, built.rows_in(cache), sides, built)
    if not folder.has_manifest() and (earlier := list(path.glob(f"{own}*/{MANIFEST}"))):
        folder = CacheFolder(max(earlier, key=lambda manifest: manifest.stat().st_mtime).parent)
    cache = Cache(folder.path)
    if cache.settings != trained.features:
        folder.require_features(cache.settings, features.settings(like=cache.settings))
    return Samples(cache, filtered_rows(cache.contents, wanted, split, seed, source, learnt), {}, None)
