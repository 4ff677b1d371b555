"""A cache's folder: its manifest, and the locks that let several processes fill it."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from typing import Any, get_origin

from planner.datasets.selection.logs import Stored
from planner.datasets.selection.splits import Side
from planner.support.errors import InputError, some_of
from planner.support.files import PARTIAL_SUFFIX, check_version, read_json, write_json
from planner.support.hashing import Remembered, file_stamp, short_hash
from planner.support.locks import file_lock

_FORMAT, _VERSION = "planner-cache", 3
_KEYS_OF_VERSION = {1: 3, 2: 7}
_FILE_NAME = re.compile(r"(shard|map)-[0-9a-f]{16}\.npz")
MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Manifest:
    features: dict[str, Any]
    # By log name, the digest of the log and map that its samples must come from.
    sources: dict[str, str] = field(default_factory=dict)
    shards: list[str] = field(default_factory=list)
    # Version 1 lacks these. `sides` has the logs that are not cached yet too, as they may be selected later.
    sides: dict[str, Side] = field(default_factory=dict)
    datasets: dict[str, str] = field(default_factory=dict)  # by log name: the reader's class, or class:name
    code: dict[str, str] = field(default_factory=dict)  # fingerprints of each class, and of settings
    paths: dict[str, str] = field(default_factory=dict)  # by log name, to tell a changed log from a namesake
    marks: dict[str, str] = field(default_factory=dict)  # since version 3; also of logs that are not cached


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
        check_version(path, content.get("version"), _VERSION)
        return content

    def read_manifest(self) -> Manifest:
        path, content = self.path / MANIFEST, self._read_own_json()
        keys = fields(Manifest)[: _KEYS_OF_VERSION.get(content["version"])]
        parts: dict[str, Any] = {key.name: content.get(key.name) for key in keys}
        if not (
            all(isinstance(parts[key.name], get_origin(key.type) or ()) for key in keys)
            and content.get("fingerprint") == short_hash(*parts.values())
            and all(_FILE_NAME.fullmatch(str(name)) for name in content["shards"])
        ):
            raise InputError(f"{path}: damaged or edited. Build the cache anew with cache.overwrite=true.")
        manifest = Manifest(**parts)
        if content["version"] < _VERSION:  # its readers are gone; a log's source says whether that matters
            manifest = replace(
                manifest, code={key: one for key, one in manifest.code.items() if key.endswith(" settings")}
            )
        side_of = cache(Side)  # there are few, and many logs
        return replace(
            manifest,
            sides={name: side_of(*side) for name, side in manifest.sides.items()},
            datasets={name: sys.intern(kind) for name, kind in manifest.datasets.items()},
        )

    def write_manifest(self, manifest: Manifest) -> None:
        by_log = {
            key: dict(sorted(vars(manifest)[key].items()))
            for key in ("sources", "sides", "datasets", "paths", "marks")
        }
        heading = {
            "format": _FORMAT,
            "version": _VERSION,
            "fingerprint": short_hash(*vars(manifest).values()),
        }
        # It has lines for every log, and indenting takes ten times the time and memory.
        write_json(self.path / MANIFEST, heading | vars(manifest) | by_log, indent=None)

    def stored(self) -> Stored:
        manifest = self.read_manifest() if self.has_manifest() else Manifest({})
        return Stored(manifest.sides, manifest.marks)

    def require_features(self, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
        if stored == wanted:
            return
        keys = ["name"] if stored.get("name") != wanted["name"] else sorted({*stored, *wanted})
        differences = [
            _builders_differ(stored[key], wanted[key])
            if key == "extra"
            else f"features.{key} is {stored.get(key)} there and {wanted.get(key)} here"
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

    def lock(self, name: str, *, wait: bool = True) -> AbstractContextManager[bool]:
        """The right to write one file; False if another process has it and `wait` is off."""
        return file_lock(self.path / ".locks" / name, -1 if wait else 0)

    def drop_lock(self, name: str) -> None:
        """For a file that is written. Whoever takes its lock afterwards finds that, and writes nothing."""
        (self.path / ".locks" / name).unlink(missing_ok=True)

    @contextmanager
    def verifying(self) -> Iterator[Callable[[str], bool]]:
        """Tells which files have yet to pass their checksums as they are now, and notes that they have.

        So a large cache is read through only once.
        """
        # Machines that share a home may each have a cache of their own at this path.
        passed, stamps = Remembered("checked", str(self.path), self.path.stat().st_ino), {}

        def is_new(name: str) -> bool:
            stamps[name] = list(file_stamp(self.path / name))
            return passed.get(name) != stamps[name]

        yield is_new
        if stamps != passed:
            passed.save(stamps)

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


def _builders_differ(stored: list[dict[str, Any]], wanted: list[dict[str, Any]]) -> str:
    there, here = (
        [(b["name"], b.get("arguments", {}) | b["settings"]) for b in side] for side in (stored, wanted)
    )
    if there != here:
        return f"features.extra is {there} there and {here} here"
    changed = [one["name"] for one, other in zip(stored, wanted, strict=True) if one != other]
    return f"features.extra: the code of {some_of(changed)}, or a file that it names, has changed"
