"""Brings a cache up to a selection of scenarios, computing only what it lacks."""

import errno
import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from planner.cache.compatibility import BLANK_MAP, map_file_of, require_compatible
from planner.cache.contents import Contents
from planner.cache.folder import MANIFEST, CacheFolder
from planner.cache.shard import Shard
from planner.cache.writer import Outcome, Request, SampleFailure, ShardWriter
from planner.datasets.dataset import Dataset, Log
from planner.datasets.selection.index import map_digests
from planner.datasets.selection.select import Selection
from planner.datasets.selection.splits import Side
from planner.features.feature_set import FeatureSet
from planner.scene.lane_map import LaneMap, is_own_map
from planner.support.arrays import Damaged
from planner.support.errors import InputError, describe
from planner.support.hashing import short_hash
from planner.support.progress import progress
from planner.support.workers import Workers

# A shard closes at either limit. They do not depend on the workers, so neither do the cache's bytes.
_SAMPLES_A_SHARD, _LOGS_A_SHARD = 2048, 16
_WITH_OWN_MAPS = 65_536, 128  # such logs are short, and come by the hundred thousand
_DERIVED_ROUTES = "to the map's end"  # those of the first two releases told how far the driver went

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Filled:
    contents: Contents
    rows: np.ndarray  # the selected samples that the cache now holds
    built: int  # how many of them are new
    failures: list[SampleFailure]
    repairs: dict[str, dict[str, int]]


def fill(
    folder: CacheFolder,
    selection: Selection,
    features: FeatureSet,
    sides: Mapping[str, Side],
    workers: Workers,
    *,
    overwrite: bool = False,
    recheck: bool = False,
    name: str = "",
) -> Filled:
    """`recheck` also reads through the files that have passed their checksums before."""
    total = Outcome()
    cached_sources = folder.read_manifest().sources if folder.has_manifest() and not overwrite else {}
    requests = _requests(selection, cached_sources, total)
    require_compatible(folder, selection.dataset, features, requests, sides, selection.marks, overwrite, name)
    restore_map = partial(_restore_map, folder, selection.dataset, requests)
    contents, named_maps = _reconcile(folder, "all" if recheck else "new", restore_map)
    rows = _rows(contents, requests)
    before = len(rows)

    # Shards that another process is writing are passed over at first, and waited for at the end.
    for wait in (False, True) if before < len(selection) else ():
        writer = ShardWriter(folder, selection.dataset, features, selection.type_names, wait)
        given_up = {failure.log_name for failure in total.failures}
        groups = list(_grouped(_missing(contents, [r for r in requests if r.log.name not in given_up])))
        if groups:
            _write(writer, groups, workers, total)
            contents, _ = _reconcile(folder, "none", restore_map)  # the files were written just now
            rows = _rows(contents, requests)
    for unused in named_maps - {request.map_file for request in requests} - contents.map_files:
        (folder.path / unused).unlink(missing_ok=True)
    with folder.lock(MANIFEST):
        if not folder.files("shard"):  # so that the settings of a failure do not refuse the next try
            folder.clear()
    if unexplained := len(selection) - len(rows) - sum(failure.samples for failure in total.failures):
        total.failures.append(
            SampleFailure("", None, unexplained, "another process could not cache these; run again")
        )
    total.failures += [SampleFailure(one, None, 1, reason) for one, reason in selection.failures.items()]
    return Filled(contents, rows, len(rows) - before, total.failures, total.repairs)


def _requests(selection: Selection, cached_sources: dict[str, str], total: Outcome) -> list[Request]:
    dataset, requests, map_faults = selection.dataset, [], dict[str, str | None]()
    digests = map_digests(dataset, (drive.entry for drive, _ in selection.by_drive()))
    for drive, span in selection.by_drive():
        found, map_name, digest = drive.entry
        if isinstance(map_digest := digests[map_name], InputError):
            total.failures.append(SampleFailure(found.name, None, span.stop - span.start, str(map_digest)))
            continue
        map_file: str | None = map_file_of(map_name, map_digest)
        optional = found.group, dataset.derives_routes and _DERIVED_ROUTES
        source = short_hash(digest, map_file, found.split, *filter(None, optional))
        if is_own_map(map_name, found.name):
            map_file = None if dataset.has_maps else BLANK_MAP
        # A change removes the log's samples, so first make sure that its new map can replace them.
        if map_name not in map_faults and cached_sources.get(found.name, source) != source:
            map_faults[map_name] = _map_fault(dataset, found, map_name)
        if fault := map_faults.get(map_name):
            total.failures.append(SampleFailure(found.name, None, span.stop - span.start, fault))
        else:
            requests.append(
                Request(drive, source, map_file, selection.anchors.frame[span], selection.anchors.type[span])
            )
    # In a file of many logs, a log's egos then come one after another, and it is parsed once.
    return sorted(requests, key=lambda request: (str(request.log.path), request.log.part))


def _map_fault(dataset: Dataset, found: Log, map_name: str) -> str | None:
    try:
        dataset.lane_map(found, map_name)
    except Exception as error:
        return describe(error, found.path)
    return None


def _restore_map(folder: CacheFolder, dataset: Dataset, requests: list[Request], name: str) -> bool:
    """Stores a lost map again, if a selected log is on it."""
    if entry := next((request.drive.entry for request in requests if request.map_file == name), None):
        dataset.lane_map(entry.log, entry.map_name).save(folder.path / name)
        log.warning("%s was lost, and is stored again.", folder.path / name)
    return entry is not None


def _rows(contents: Contents, requests: list[Request]) -> np.ndarray:
    is_wanted = np.zeros(len(contents) + 1, bool)  # the last is for those that are missing
    for request in requests:
        is_wanted[contents.find(request.log.name, request.drive.ego, request.frame)] = True
    return contents.rows_where(is_wanted[:-1])


def _missing(contents: Contents, requests: list[Request]) -> Iterator[Request]:
    for request in requests:
        absent = contents.find(request.log.name, request.drive.ego, request.frame) < 0
        if absent.any():
            yield request if absent.all() else request.take(absent)


def _grouped(requests: Iterator[Request]) -> Iterator[list[Request]]:
    """A group depends only on its own members, so the work left after a kill falls into the same groups."""
    group: list[Request] = []
    samples, logs = 0, set[str]()
    for request in requests:
        has_own_map = request.map_file in (None, BLANK_MAP)
        most_samples, most_logs = _WITH_OWN_MAPS if has_own_map else (_SAMPLES_A_SHARD, _LOGS_A_SHARD)
        if request.log.name not in logs and (samples >= most_samples or len(logs) >= most_logs):
            yield group
            group, samples, logs = [], 0, set()
        group.append(request)
        samples += len(request.frame)
        logs.add(request.log.name)
    if group:
        yield group


def _write(writer: ShardWriter, groups: list[list[Request]], workers: Workers, total: Outcome) -> None:
    def size(group: list[Request]) -> int:
        return sum(len(request.frame) for request in group)

    retry = []
    with progress("Caching", sum(map(size, groups))) as advance:
        for group, outcome in workers.run(writer, groups):
            advance(size(group))
            if isinstance(outcome, Outcome):
                total.failures += outcome.failures
                total.repairs |= outcome.repairs
            elif isinstance(outcome, OSError) and outcome.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise outcome
            elif len(group) > 1:
                retry += [group[: len(group) // 2], group[len(group) // 2 :]]  # to find the log to blame
            else:
                reason = describe(outcome, group[0].log.path)
                total.failures.append(SampleFailure(group[0].log.name, None, size(group), reason))
    if retry:
        _write(writer, retry, workers, total)


def _reconcile(
    folder: CacheFolder, verify: Literal["all", "new", "none"], restore_map: Callable[[str], bool]
) -> tuple[Contents, set[str]]:
    """Lists the usable shards in the manifest. It removes only files that are proven damaged or wholly outdated.

    `verify` says which files to read against their checksums; a new one has not passed them as it is now.
    Also returns the maps that any shard named. None of those is for a shard that another process is writing.
    """
    folder.sweep()
    with folder.lock(MANIFEST), folder.verifying() as is_new:

        def is_due(name: str) -> bool:
            return (is_new(name) and verify == "new") or verify == "all"

        manifest, shards, named_maps = folder.read_manifest(), {}, set()
        for name in filter(is_due, folder.files("map")):
            try:
                LaneMap.load(folder.path / name, verify=True)
            except Damaged as error:
                _discard(folder.path / name, error)
        present = folder.files("shard")
        for name in sorted(set(manifest.shards) - set(present)):
            _discard(folder.path / name, f"{folder.path / name}: no such file.")
        for name in present:
            try:
                shard = Shard(folder.path / name, verify=is_due(name))
            except Damaged as error:
                _discard(folder.path / name, error)
                continue
            named_maps |= {origin.map_file for origin in shard.origins if origin.map_file}
            live = [o for o in shard.origins if manifest.sources.get(o.log_name) == o.source]
            maps = {origin.map_file for origin in live if origin.map_file}
            if not live:
                (folder.path / name).unlink()
            elif lost := [m for m in sorted(maps) if not ((folder.path / m).exists() or restore_map(m))]:
                log.warning("%s is not used until its map, %s, is cached again.", folder.path / name, lost[0])
                named_maps -= maps
            else:
                shards[name] = shard
        folder.write_manifest(replace(manifest, shards=list(shards)))
    return Contents(folder.path, shards, manifest), named_maps


def _discard(path: Path, cause: object) -> None:
    log.warning("%s What it held of the selected scenarios is rebuilt.", cause)
    path.unlink(missing_ok=True)
