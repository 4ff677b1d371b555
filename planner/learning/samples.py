"""The cached samples that a training or a test reads. With a dataset, what is missing is built first."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import torch

from planner.cache.build import CacheResult, fill_cache, select_samples
from planner.cache.compatibility import code_behind
from planner.cache.folder import MANIFEST, CacheFolder
from planner.cache.locator import Located, encodes_batches, locator_of
from planner.cache.reader import Cache
from planner.cache.selection import filtered_rows, layout_of
from planner.datasets.dataset import Dataset
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.splits import Side, Split, sides_of, unofficial
from planner.features.augmentation import Augmentation
from planner.features.batching import Sample
from planner.features.default import DefaultFeatures
from planner.features.feature_set import FeatureSet, stored_features
from planner.features.random_changes import drawn_changes
from planner.models.batch import SceneGraph, collate
from planner.models.checkpoint import Trained
from planner.models.packed import PackedGraph, pack
from planner.support.hashing import short_hash
from planner.support.workers import Workers

UNLABELLED = "unlabelled"  # in a batch of the user's features, the same batch without the future

DatasetOrKind = Dataset | type[Dataset] | None
"""A dataset; or for a cache alone, the kind of dataset whose samples are meant, if it holds several."""
Built = tuple[CacheResult, dict[str, Side]]


class Selected(NamedTuple):
    cache: Cache
    rows: np.ndarray
    sides: dict[str, Side]
    built: CacheResult | None


@dataclass(frozen=True)
class SampleRequest:
    """Which samples are wanted, and where they are cached."""

    path: Path
    source: DatasetOrKind
    scenario_filter: ScenarioFilter | None
    split: Split
    seed: int
    weight: float = 1.0  # among several
    name: str = ""  # among several of its kind

    @property
    def dataset(self) -> Dataset | None:
        return self.source if isinstance(self.source, Dataset) else None

    def build(self, features: FeatureSet | None, workers: Workers) -> Built | None:
        """With a dataset, caches what a training lacks."""
        folder, dataset = CacheFolder(self.path), self.dataset
        if dataset is None:
            return None
        if features is None and folder.has_manifest():
            features = stored_features(folder.read_manifest().features, self.path, with_extra=True)
        features = features or DefaultFeatures()
        selection = select_samples(
            dataset, folder, features, self.scenario_filter, self._among, self.seed, workers
        )
        sides = sides_of(dataset.layout, self.split, folder.stored().sides, dataset.groups, selection.marks)
        return fill_cache(folder, selection, features, sides, workers, name=self.name), sides

    def for_training(self, cache: Cache, built: Built | None) -> Selected:
        if built:
            return Selected(cache, built[0].rows_in(cache), built[1], built[0])
        contents, kind = cache.contents, cast(type[Dataset] | None, self.source)
        rows = filtered_rows(contents, self.scenario_filter, self._among, self.seed, kind, name=self.name)
        layout = layout_of(contents, kind, self.name)
        return Selected(
            cache, rows, sides_of(layout, self.split, contents.sides, contents.groups, contents.marks), None
        )

    @property
    def _among(self) -> Split:
        """A training validates too."""
        return replace(self.split, name=None) if self.split.name == "train" else self.split

    def for_testing(self, trained: Trained, workers: Workers) -> Selected:
        """A test builds in a folder of its own inside the cache, so that no training meets its samples."""
        folder, source, wanted, split = CacheFolder(self.path), self.source, self.scenario_filter, self.split
        features, learnt = trained.model.features, set(trained.training_logs)
        own = f"test-{short_hash(trained.features)}-"
        if split.name in (None, "all") and trained.provenance.get("drawn_split"):
            split = unofficial(split)  # what it has not learnt from is all that counts
        if isinstance(source, Dataset):
            selection = select_samples(source, folder, features, wanted, split, self.seed, workers, learnt)
            sides = sides_of(source.layout, split, folder.stored().sides, source.groups, selection.marks)
            folder = CacheFolder(
                self.path
                / f"{own}{short_hash(code_behind(source, features) + source.settings_code(), source.has_maps)}"
            )
            built = fill_cache(folder, selection, features, sides, workers)
            return Selected(cache := Cache(folder.path), built.rows_in(cache), sides, built)
        if not folder.has_manifest() and (earlier := list(self.path.glob(f"{own}*/{MANIFEST}"))):
            folder = CacheFolder(max(earlier, key=lambda manifest: manifest.stat().st_mtime).parent)
        cache = Cache(folder.path)
        if cache.settings != trained.features:
            folder.require_features(cache.settings, features.settings(like=cache.settings))
        return Selected(
            cache, filtered_rows(cache.contents, wanted, split, self.seed, source, learnt), {}, None
        )


@dataclass(frozen=True)
class CachedSamples:
    """Some rows of a cache, in the form that the trainer shuffles and shares out."""

    cache: Cache
    rows: np.ndarray
    augmentation: Augmentation | None = None
    weights: np.ndarray | None = None  # each sample's chance of being drawn
    loss_weights: np.ndarray | None = None
    datasets: np.ndarray | None = None  # which of several each is from, for validation
    are_measured: bool = False  # in validation or a test, where a model must see no label

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def sizes(self) -> np.ndarray:
        column = self.cache.contents.column
        return column("lane_nodes", self.rows) + column("agents", self.rows) + 1

    @property
    def logs(self) -> list[str]:
        return self.cache.contents.logs_among(self.rows)

    def digest(self) -> str:
        """Tells these samples from any others, wherever their cache is."""
        tokens = self.cache.contents.column("token", self.rows)
        # The sum of each token times its place from 1, without a second array of that size.
        return short_hash(len(tokens), int(np.cumsum(tokens[::-1], out=tokens[::-1]).sum()))

    def named_sample(self, row: int, seed: int) -> tuple[str, Sample]:
        return self.cache.name(row), self.cache.sample(row, self.augmentation, seed)

    def locate(self, rows: np.ndarray, seeds: np.ndarray, changes: np.ndarray) -> Located:
        return locator_of(self.cache).locate(rows, changes)

    def _before_workers(self) -> None:
        """Does once what every loader worker of every epoch would do: loading kernels, and preparing files."""
        first = np.zeros(1, np.int64)
        if self._changes(first) is not None:
            for cache in self._caches:
                locator_of(cache).open_all()
            self.batch(first, first)

    @property
    def _caches(self) -> list[Cache]:
        return [self.cache]

    def _changes(self, seeds: np.ndarray) -> np.ndarray | None:
        """None if the features or the augmentation must make their samples one by one."""
        return drawn_changes(self.augmentation, seeds) if encodes_batches(self.cache) else None

    def batch(self, indices: np.ndarray, seeds: np.ndarray) -> SceneGraph | PackedGraph:
        """Either is a SceneGraph once it has been moved to a device."""
        rows, labels = self.rows[indices], {}
        if self.loss_weights is not None:
            labels["loss_weight"] = self.loss_weights[indices].astype(np.float32)
        if self.datasets is not None:
            labels["dataset"] = self.datasets[indices]
        if (changes := self._changes(seeds)) is not None:
            located = self.locate(rows, seeds, changes)
            return pack(located.encoded() | labels, located.names)
        names, samples = zip(*map(self.named_sample, rows.tolist(), seeds.tolist()), strict=True)
        graph = collate(samples, self.cache.features)
        graph.names = np.array(names)
        if self.are_measured and not self.cache.features.is_compact:
            blind = [self.cache.sample(row, labelled=False) for row in rows.tolist()]
            graph[UNLABELLED] = collate(blind, self.cache.features)
        return graph.update({key: torch.from_numpy(values) for key, values in labels.items()})
