"""The record of a cache's files that are known to be sound."""

import contextlib
from pathlib import Path
from typing import Any

from planner.support.errors import InputError
from planner.support.files import derived_dir, read_json, write_json
from planner.support.hashing import file_stamp, short_hash


class VerifiedFiles:
    """Remembers which files have passed their checksums, so a large cache is read through only once."""

    def __init__(self, folder: Path) -> None:
        self.folder, home = folder, derived_dir("checked")
        # Machines that share a home may each have a cache of their own at this path.
        self.record = home and home / f"{short_hash(str(folder), folder.stat().st_ino)}.json"
        self.before: Any = {}
        self.now: dict[str, list[int]] = {}

    def __enter__(self) -> "VerifiedFiles":
        with contextlib.suppress(InputError):
            self.before = read_json(self.record) if self.record else {}
        return self

    def __call__(self, name: str) -> bool:
        self.now[name] = list(file_stamp(self.folder / name))
        return bool(self.before.get(name) != self.now[name])

    def __exit__(self, failure: type | None, *_: object) -> None:
        if self.record and failure is None and self.now != self.before:
            with contextlib.suppress(OSError):
                write_json(self.record, self.now)
