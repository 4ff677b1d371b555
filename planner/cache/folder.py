"""A cache's folder: its manifest, and the locks that let several processes fill it."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from planner.cache.shard import FORMAT_VERSION
from planner.datasets.dataset import short_hash
from planner.support.errors import InputError
from planner.support.files import PARTIAL_SUFFIX, check_version, read_json, write_json

_FORMAT = "planner-cache"
_FILE_NAME = re.compile(r"(shard|map)-[0-9a-f]{16}\.npz")
MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Manifest:
    features: dict[str, Any]
    sources: dict[str, str]  # by log name, the digest of the log and map that its samples must come from
    shards: list[str]


@dataclass(frozen=True)
class CacheFolder:
    path: Path

    def has_manifest(self) -> bool:
        return (self.path / MANIFEST).exists()

    def _read_own_json(self) -> dict[str, Any]:
        path = self.path / MANIFEST
        if not path.exists():
            raise InputError(
                f"cache.path={self.path}: holds no cache. Run `planner cache`, or give data.root."
            )
        content = read_json(path)
        if not isinstance(content, dict) or content.get("format") != _FORMAT:
            raise InputError(f"{path}: not the manifest of a cache. Choose another cache.path.")
        check_version(path, content.get("version"), FORMAT_VERSION)
        return content

    def read_manifest(self) -> Manifest:
        path, content = self.path / MANIFEST, self._read_own_json()
        features, sources, shards = (content.get(key) for key in ("features", "sources", "shards"))
        if not (
            isinstance(features, dict)
            and isinstance(sources, dict)
            and isinstance(shards, list)
            and content.get("fingerprint") == short_hash(features, sources, shards)
            and all(_FILE_NAME.fullmatch(str(name)) for name in shards)
        ):
            raise InputError(f"{path}: damaged or edited. Build the cache anew with cache.overwrite=true.")
        return Manifest(features, sources, shards)

    def write_manifest(self, manifest: Manifest) -> None:
        fingerprint = short_hash(manifest.features, manifest.sources, manifest.shards)
        sorted_sources = {"sources": dict(sorted(manifest.sources.items()))}
        heading = {"format": _FORMAT, "version": FORMAT_VERSION, "fingerprint": fingerprint}
        write_json(self.path / MANIFEST, heading | vars(manifest) | sorted_sources)

    def require_features(self, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
        if stored == wanted:
            return
        keys = ["name"] if stored.get("name") != wanted["name"] else sorted({*stored, *wanted})
        differences = [
            f"features.{key} is {stored.get(key)} there and {wanted.get(key)} here"
            for key in keys
            if stored.get(key) != wanted.get(key)
        ]
        raise InputError(
            f"cache.path={self.path}: was built with other settings: {'; '.join(differences)}. "
            "Use those, choose another cache.path, or replace it with cache.overwrite=true."
        )

    def files(self, kind: str) -> list[str]:
        """The names of the shards or the maps that are there, listed in the manifest or not."""
        return sorted(path.name for path in self.path.glob(f"{kind}-*") if _FILE_NAME.fullmatch(path.name))

    @contextlib.contextmanager
    def lock(self, name: str, *, wait: bool = True) -> Iterator[bool]:
        """The right to write one file; False if another process has it and `wait` is off."""
        import filelock

        try:
            held = filelock.FileLock(self.path / ".locks" / name).acquire(blocking=wait)
        except filelock.Timeout:
            yield False
            return
        with held:
            yield True

    def sweep(self) -> None:
        """Removes what killed processes left half written."""
        for partial in self.path.glob(f".*{PARTIAL_SUFFIX}"):
            name = partial.name[1:].rsplit(".", 2)[0]
            if name == MANIFEST or _FILE_NAME.fullmatch(name):
                with self.lock(name, wait=False) as held:
                    if held:
                        partial.unlink(missing_ok=True)

    def clear(self) -> None:
        """Removes the cache's own files, and nothing else in the folder."""
        names = [*self.files("shard"), *self.files("map")]
        if not names and self.has_manifest():
            self._read_own_json()  # a lone manifest may be another program's
        for name in [*names, MANIFEST]:
            (self.path / name).unlink(missing_ok=True)
