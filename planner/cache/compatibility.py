"""Whether a cache may take a dataset's samples, and the record of what they are made from."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from planner.cache.folder import MANIFEST, CacheFolder, Manifest
from planner.cache.shard import Shard
from planner.cache.writer import Request
from planner.datasets.dataset import Dataset
from planner.datasets.marks import Marks
from planner.datasets.selection.splits import Side
from planner.features.feature_set import FeatureSet
from planner.scene.lane_map import LaneMap
from planner.support.arrays import Damaged
from planner.support.errors import InputError, some_of
from planner.support.fingerprint import fingerprint, methods_behind
from planner.support.hashing import same_content, short_hash

_WAY_OUT = "Choose another cache.path, or replace it with `planner cache cache.overwrite=true`."

log = logging.getLogger(__name__)


def require_compatible(
    folder: CacheFolder,
    dataset: Dataset,
    features: FeatureSet,
    requests: Sequence[Request],
    sides: Mapping[str, Side],
    marks: Marks,
    overwrite: bool,
    name: str,
) -> None:
    """Makes sure that the folder is a cache of these settings and this code, and records what is now in force.

    `name` tells a dataset from others of its kind.
    """
    kind, code = type(dataset).__name__, code_behind(dataset, features)
    label, settings = f"{kind}:{name}" if name else kind, dataset.settings_code()
    sources = {request.log.name: request.source for request in requests}
    paths = {request.log.name: str(request.log.path) for request in requests}
    with folder.lock(MANIFEST):
        if overwrite:
            folder.clear()
        if not folder.has_manifest() and folder.files("shard"):
            raise InputError(
                f"{folder.path}: has lost its {MANIFEST}. Build it anew with cache.overwrite=true."
            )
        manifest = folder.read_manifest() if folder.has_manifest() else Manifest(features.settings())
        folder.require_features(manifest.features, features.settings(like=manifest.features))
        if manifest.code.get(kind, code) != code:
            raise InputError(
                f"cache.path={folder.path}: the code that read its {kind} logs or built their features has "
                f"changed since, or the vehicle has. {_WAY_OUT}"
            )
        earlier = {one: manifest.datasets.get(one, label) for one in sources}
        labels = {one: was if was.partition(":")[0] == kind else label for one, was in earlier.items()}
        used = {*labels.values(), *([label] if name else [])}
        if any(manifest.code.get(f"{one} settings", settings) != settings for one in used):
            raise InputError(
                f"cache.path={folder.path}: holds {kind} logs that were read with other settings. {_WAY_OUT}"
            )
        _note_changes(folder, manifest, requests)
        # What was decided holds for life, except that a draw gives way, and a log that moves takes its new side.
        kept = {
            one: before
            for one, before in manifest.sides.items()
            if one in sides and (sides[one].by == "draw" or (before.by == "splitter" and before.name))
        }
        # The marks of a cached log are those of its samples, whatever has its name now.
        marks = {one: text for one, text in marks.items() if one in sources or one not in manifest.sources}
        folder.write_manifest(
            replace(
                manifest,
                sources=manifest.sources | sources,
                sides=manifest.sides | dict(sides) | kept,
                datasets=manifest.datasets | (dict.fromkeys(sources, label) if name else labels),
                paths=manifest.paths | paths,
                marks=manifest.marks | marks,
                code=manifest.code | {kind: code} | {f"{one} settings": settings for one in used if settings},
            )
        )


def _note_changes(folder: CacheFolder, manifest: Manifest, requests: Sequence[Request]) -> None:
    """Refuses a log that is not the cached one changed, but its namesake. A record's id has none."""
    changed = {
        one.log.name: one.log
        for one in requests
        if manifest.sources.get(one.log.name, one.source) != one.source
    }
    for name, found in changed.items():
        before = Path(manifest.paths.get(name, found.path))
        if not found.part and before.is_file() and not same_content(before, found.path):
            raise InputError(
                f"{found.path}: cache.path={folder.path} holds another log of this name, {before}. "
                "Rename one, or choose another cache.path."
            )
    if changed:
        log.warning(
            "Caching anew, since the log, its map, its split or its reader has changed: %s.", some_of(changed)
        )


def code_behind(dataset: Dataset, features: FeatureSet) -> str:
    """The fingerprint of all that decides what a shard holds. Encoding it is the loader's work, and is not stored."""
    storing = methods_behind(type(features), "object_rows", "count_each", "build_extra")
    reading = dataset.code_of("frames"), dataset.code_of("read"), dataset.code_of("parse_map")
    return fingerprint(reading, getattr(dataset, "vehicle", None), storing, features.settings()["extra"])


def map_file_of(name: str, digest: str | None) -> str:
    """A map's name in a cache. Without maps there is no digest."""
    return f"map-{short_hash(name, digest)}.npz"


BLANK_MAP = map_file_of("", None)  # stands for each log's own


def require_maps_alike(folder: CacheFolder, map_names: set[str], with_maps: bool) -> None:
    """Samples without lanes would replace those with them, or be mixed in among them."""
    stored = set(folder.files("map"))
    blank = stored and stored & {BLANK_MAP, *(map_file_of(name, None) for name in map_names)}
    if with_maps and blank:
        raise InputError(f"cache.path={folder.path}: was built with data.maps=none. {_WAY_OUT}")
    if not with_maps and (
        any(len(LaneMap.load(folder.path / name).lanes.id) for name in stored - blank)
        or any(_holds_maps(folder.path / name) for name in folder.files("shard"))
    ):
        raise InputError(f"data.maps=none, but cache.path={folder.path} was built with maps. {_WAY_OUT}")


def _holds_maps(shard: Path) -> bool:
    with suppress(Damaged):  # it is about to be rebuilt
        return any(origin.map_file is None for origin in Shard(shard).origins)
    return False
