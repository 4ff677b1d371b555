"""Brings a cache's manifest in line with its files."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Literal

from planner.cache.contents import Contents
from planner.cache.folder import MANIFEST, CacheFolder
from planner.cache.shard import Shard
from planner.cache.verified import VerifiedFiles
from planner.scene.lane_map import LaneMap
from planner.support.arrays import Damaged

log = logging.getLogger(__name__)


def reconcile(
    folder: CacheFolder, verify: Literal["all", "new", "none"], restore_map: Callable[[str], bool]
) -> tuple[Contents, set[str]]:
    """Lists the usable shards in the manifest. It removes only files that are proven damaged or wholly outdated.

    `verify` says which files to read against their checksums; a new one has not passed them as it is now.
    Also returns the maps that any shard named. None of those is for a shard that another process is writing.
    """
    folder.sweep()
    with folder.lock(MANIFEST), VerifiedFiles(folder.path) as is_new:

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
