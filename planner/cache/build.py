"""Builds or completes a feature cache."""

import logging
from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from planner.cache.compatibility import require_maps_alike
from planner.cache.contents import Contents
from planner.cache.fill import fill
from planner.cache.folder import CacheFolder
from planner.cache.reader import Cache
from planner.cache.writer import SampleFailure
from planner.datasets.dataset import Dataset
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.logs import Stored
from planner.datasets.selection.select import Needs, Selection, select
from planner.datasets.selection.splits import Side, Split, SplitName, as_split, sides_of
from planner.features.default import DefaultFeatures
from planner.features.feature_set import FeatureSet, require_feature_set
from planner.support.errors import InputError, some_of
from planner.support.workers import Workers

_FAILURES_SHOWN = 10

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CacheResult:
    """Counts of the selected samples. A log that cannot even be listed counts as one failed sample."""

    cached: int
    failed: int
    skipped: int  # frames without the history or future that a sample needs
    built: int  # of the cached, those that were not there before
    empty_agents: int
    empty_lanes: int
    missing_tokens: tuple[str, ...]
    missing_logs: tuple[str, ...]
    repairs: dict[str, dict[str, int]]  # of the logs and maps read this time
    failures: list[SampleFailure]
    _contents: Contents = field(repr=False)
    _rows: np.ndarray = field(repr=False)

    @property
    def requested(self) -> int:
        return self.cached + self.failed

    def rows_in(self, cache: Cache) -> np.ndarray:
        """Where these samples are in the cache, which others may have added to since."""
        return cache.contents.same_samples(self._contents, self._rows)

    def __add__(self, other: "CacheResult") -> "CacheResult":
        """The counts for two datasets. Its rows are only the second's."""
        own = {key: value for key, value in vars(self).items() if key[0] != "_" and key != "repairs"}
        added = {key: value + vars(other)[key] for key, value in own.items()}
        return replace(other, **added, repairs=self.repairs | other.repairs)

    def summary(self) -> dict[str, Any]:
        counts = {key: value for key, value in vars(self).items() if key != "failures" and key[0] != "_"}
        return {"requested": self.requested, **counts}


def build_cache(
    dataset: Dataset,
    path: str | Path,
    *,
    features: FeatureSet | None = None,
    scenario_filter: ScenarioFilter | None = None,
    split: Split | SplitName | None = None,
    seed: int = 0,
    workers: Workers | None = None,
    overwrite: bool = False,
    name: str = "",
) -> CacheResult:
    """Adds to the cache at `path` the selected samples that it lacks. `overwrite` empties it first.

    A `name` tells the dataset from others of its class in the cache, as the names given to `train` do.
    """
    require_feature_set(features)
    features, workers, split = features or DefaultFeatures(), workers or Workers(), as_split(split)
    folder = CacheFolder(Path(path).expanduser().absolute())
    decided = {}
    with suppress(InputError):  # overwrite mends a damaged manifest, and else `fill` reports it
        decided = {
            one: side for one, side in folder.stored().sides.items() if not overwrite or side.by == "splitter"
        }
    selection = select_samples(
        dataset, None if overwrite else folder, features, scenario_filter, split, seed, workers
    )
    sides = sides_of(dataset.layout, split, decided, dataset.groups, selection.marks)
    stored = {one: side for one, side in decided.items() if side.by == "splitter" and side.name}
    if not overwrite and (moved := [one for one, side in stored.items() if sides.get(one, side) != side]):
        raise InputError(
            f"data.splitter={split.splitter}: the cache keeps {some_of(moved, 3)} on the side that an earlier "
            "splitter gave. Choose another cache.path, or replace it with cache.overwrite=true."
        )
    return fill_cache(
        folder, selection, features, sides, workers, overwrite=overwrite, recheck=True, name=name
    )


def select_samples(
    dataset: Dataset,
    cached: CacheFolder | None,
    features: FeatureSet,
    wanted: ScenarioFilter | None,
    split: Split,
    seed: int,
    workers: Workers,
    learnt: Set[str] = frozenset(),
) -> Selection:
    """In keeping with what is `cached` already: its logs' sides, and whether it has maps."""
    past, future = features.offsets(dataset.step_s)
    needs = Needs(-past[0] * dataset.step_s, future[-1] * dataset.step_s)
    stored = cached.stored() if cached else Stored()
    selection = select(
        dataset, wanted, needs, split=split, seed=seed, workers=workers, stored=stored, learnt=learnt
    )
    if cached:
        require_maps_alike(cached, {drive.entry.map_name for drive in selection.drives}, dataset.has_maps)
    return selection


def fill_cache(
    folder: CacheFolder,
    selection: Selection,
    features: FeatureSet,
    sides: Mapping[str, Side],
    workers: Workers,
    **options: Any,
) -> CacheResult:
    filled = fill(folder, selection, features, sides, workers, **options)
    if len(filled.rows) == 0:
        reasons = dict.fromkeys(failure.reason for failure in filled.failures)
        raise InputError(f"Nothing could be cached. {some_of(reasons, 3)}")
    result = CacheResult(
        cached=len(filled.rows),
        failed=sum(failure.samples for failure in filled.failures),
        skipped=selection.skipped,
        built=filled.built,
        empty_agents=int((filled.contents.column("agents", filled.rows) == 0).sum()),
        empty_lanes=int((filled.contents.column("lane_nodes", filled.rows) == 0).sum()),
        missing_tokens=selection.missing_tokens,
        missing_logs=selection.missing_logs,
        repairs=dict(sorted(filled.repairs.items())),
        failures=sorted(filled.failures, key=lambda failure: (failure.log_name, failure.token or "")),
        _contents=filled.contents,
        _rows=filled.rows,
    )
    _announce(result, folder.path)
    return result


def _announce(result: CacheResult, path: str | Path) -> None:
    log.info(
        f"Cached {result.cached:,} of {result.requested:,} samples in %s, {result.built:,} of them new: "
        f"{result.empty_agents:,} without agents, {result.empty_lanes:,} without lanes."
        + f" Skipped {result.skipped:,} frames too near an end of their log."
        * (result.skipped > 0),
        path,
    )
    for noun, missing in (("tokens", result.missing_tokens), ("logs", result.missing_logs)):
        if missing:
            log.warning(
                "%d %s that the filter lists were not found: %s.", len(missing), noun, some_of(missing)
            )
    if result.repairs:
        noted = (f"{name} ({some_of(repairs, 2)})" for name, repairs in result.repairs.items())
        log.warning("Repaired or noted in %d logs and maps: %s.", len(result.repairs), some_of(noted, 3))
    for failure in result.failures[:_FAILURES_SHOWN]:
        log.warning("Failed: %s %s: %s", failure.log_name, failure.token or "", failure.reason)
    if len(result.failures) > _FAILURES_SHOWN:
        log.warning("There are %d more failures.", len(result.failures) - _FAILURES_SHOWN)
