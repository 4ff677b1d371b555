"""Brings a cache up to a selection of scenarios, computing only what it lacks."""

import errno
import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np

from planner.cache.checked import Checked
from planner.cache.folder import MANIFEST, CacheFolder, Manifest
from planner.cache.reader import Contents
from planner.cache.shard import Shard
from planner.cache.writer import Failure, Outcome, Request, ShardWriter
from planner.datasets.dataset import Dataset, Log, file_digest, short_hash
from planner.datasets.selection import Selection
from planner.features.feature_set import FeatureSet
from planner.scene.lane_map import LaneMap
from planner.support.errors import InputError, describe, some_of
from planner.support.progress import progress
from planner.support.workers import Workers

# A shard closes at either limit. They do not depend on the workers, so neither do the cache's bytes.
_SAMPLES_A_SHARD = 2048
_LOGS_A_SHARD = 16

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Filled:
    contents: Contents
    rows: np.ndarray  # the selected samples that the cache now holds
    built: int  # how many of them are new
    failures: list[Failure]
    repairs: dict[str, dict[str, int]]


def fill(
    path: Path,
    selection: Selection,
    features: FeatureSet,
    workers: Workers,
    *,
    overwrite: bool = False,
    recheck: bool = False,
) -> Filled:
    """`recheck` also reads through the files that have passed their checksums before."""
    folder, total = CacheFolder(path), Outcome()
    cached_sources = folder.read_manifest().sources if folder.has_manifest() and not overwrite else {}
    requests = _requests(selection, cached_sources, total)
    sources = {request.log.name: request.source for request in requests}
    _claim(folder, features, sources, overwrite)
    contents, named_maps = _settle(folder, "all" if recheck else "new")
    rows = _rows(contents, requests)
    before = len(rows)

    # Shards that another process is writing are passed over at first, and waited for at the end.
    for wait in (False, True) if before < len(selection) else ():
        writer = ShardWriter(folder, selection.dataset, features, selection.type_names, wait)
        given_up = {failure.log_name for failure in total.failures}
        groups = list(_grouped(_missing(contents, [r for r in requests if r.log.name not in given_up])))
        if groups:
            _write(writer, groups, workers, total)
            contents, _ = _settle(folder, "none")  # the files were written just now
            rows = _rows(contents, requests)
    for name in named_maps - {request.map_file for request in requests} - contents.map_files:
        (path / name).unlink(missing_ok=True)
    if unexplained := len(selection) - len(rows) - sum(failure.samples for failure in total.failures):
        total.failures.append(
            Failure("", None, unexplained, "another process could not cache these; run again")
        )
    total.failures += [Failure(name, None, 1, reason) for name, reason in selection.failures.items()]
    return Filled(contents, rows, len(rows) - before, total.failures, total.repairs)


def _requests(selection: Selection, cached_sources: dict[str, str], total: Outcome) -> list[Request]:
    dataset, requests, digest_of = selection.dataset, [], cache(file_digest)
    map_faults: dict[str, str | None] = {}
    for drive, span in selection.by_drive():
        found, map_name, digest = drive.entry
        try:
            source = dataset.map_file(found, map_name)
            map_digest = source and (digest if source in dataset.files(found) else digest_of(source))
        except InputError as error:
            total.failures.append(Failure(found.name, None, span.stop - span.start, str(error)))
            continue
        map_file = f"map-{short_hash(map_name, map_digest)}.npz"
        made_of = short_hash(digest, map_file, found.split)
        request = Request(found, drive.ego, made_of, map_file, selection.anchors.take(span))
        # A change removes the log's samples, so first make sure that its new map can replace them.
        if map_file not in map_faults and cached_sources.get(found.name, request.source) != request.source:
            map_faults[map_file] = _map_fault(dataset, found, map_name)
        if fault := map_faults.get(map_file):
            total.failures.append(Failure(found.name, None, span.stop - span.start, fault))
        else:
            requests.append(request)
    return requests


def _map_fault(dataset: Dataset, found: Log, map_name: str) -> str | None:
    try:
        dataset.lane_map(found, map_name)
    except Exception as error:
        return describe(error, found.path)
    return None


def _claim(folder: CacheFolder, features: FeatureSet, sources: dict[str, str], overwrite: bool) -> None:
    """Makes sure that the folder is a cache of these settings, and records the sources now in force."""
    settings = features.settings()
    with folder.lock(MANIFEST):
        if overwrite:
            folder.clear()
        if not folder.has_manifest() and folder.files("shard"):
            raise InputError(
                f"{folder.path}: has lost its {MANIFEST}. Build it anew with cache.overwrite=true."
            )
        manifest = folder.read_manifest() if folder.has_manifest() else Manifest(settings, {}, [])
        folder.require_features(manifest.features, settings)
        if changed := [
            name for name, source in sources.items() if manifest.sources.get(name, source) != source
        ]:
            log.warning(
                "Caching anew, since the log, its map or its split has changed: %s.", some_of(changed)
            )
        folder.write_manifest(replace(manifest, sources=manifest.sources | sources))


def _settle(folder: CacheFolder, verify: Literal["all", "new", "none"]) -> tuple[Contents, set[str]]:
    """Lists the sound shards in the manifest, and removes those that are damaged or wholly outdated.

    `verify` says which files to read against their checksums; a new one has not passed them as it is now.
    Also returns the maps that any shard named. None of those is for a shard that another process is writing.
    """
    folder.sweep()
    with folder.lock(MANIFEST), Checked(folder.path) as is_new:

        def is_due(name: str) -> bool:
            return (is_new(name) and verify == "new") or verify == "all"

        manifest, shards, named_maps = folder.read_manifest(), {}, set()
        for name in folder.files("map"):
            try:
                if is_due(name):
                    LaneMap.load(folder.path / name, verify=True)
            except InputError as error:
                _discard(folder.path / name, error)
        for name in sorted({*manifest.shards, *folder.files("shard")}):
            try:
                shard = Shard(folder.path / name, verify=is_due(name))
                named_maps |= {origin.map_file for origin in shard.origins}
                live = [o for o in shard.origins if manifest.sources.get(o.log_name) == o.source]
                if lost := [m for m in {o.map_file for o in live} if not (folder.path / m).exists()]:
                    raise InputError(f"{folder.path / name}: its map, {lost[0]}, is lost.")
            except InputError as error:
                _discard(folder.path / name, error)
                continue
            if live:
                shards[name] = shard
            else:
                (folder.path / name).unlink()
        folder.write_manifest(replace(manifest, shards=list(shards)))
    return Contents(shards, manifest.sources), named_maps


def _discard(path: Path, error: InputError) -> None:
    log.warning("%s What it held of the selected scenarios is rebuilt.", error)
    path.unlink(missing_ok=True)


def _rows(contents: Contents, requests: list[Request]) -> np.ndarray:
    found = [contents.find(request.log.name, request.ego, request.anchors.frame) for request in requests]
    rows = np.concatenate([np.empty(0, np.int64), *found])
    return np.sort(rows[rows >= 0])


def _missing(contents: Contents, requests: list[Request]) -> Iterator[Request]:
    for request in requests:
        absent = contents.find(request.log.name, request.ego, request.anchors.frame) < 0
        if absent.any():
            yield request if absent.all() else request._replace(anchors=request.anchors.take(absent))


def _grouped(requests: Iterator[Request]) -> Iterator[list[Request]]:
    """A group depends only on its own members, so the work left after a kill falls into the same groups."""
    group: list[Request] = []
    samples, logs = 0, set[str]()
    for request in requests:
        if request.log.name not in logs and (samples >= _SAMPLES_A_SHARD or len(logs) >= _LOGS_A_SHARD):
            yield group
            group, samples, logs = [], 0, set()
        group.append(request)
        samples += len(request.anchors.frame)
        logs.add(request.log.name)
    if group:
        yield group


def _write(writer: ShardWriter, groups: list[list[Request]], workers: Workers, total: Outcome) -> None:
    def size(group: list[Request]) -> int:
        return sum(len(request.anchors.frame) for request in group)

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
                retry += [[request] for request in group]  # to find the log that is to blame
            else:
                reason = describe(outcome, group[0].log.path)
                total.failures.append(Failure(group[0].log.name, None, size(group), reason))
    if retry:
        _write(writer, retry, workers, total)
