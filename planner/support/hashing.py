"""Short hashes of values and of files. For those of code, see `fingerprint`."""

import hashlib
import json
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from planner.support.errors import InputError
from planner.support.files import derived_dir, read_json, write_json

LARGE_FILE_BYTES = 16 << 20  # past this, a digest is remembered on disk
_SMALL_FILE_BYTES = 1 << 20  # up to this, it is not remembered at all
_TICK_NS, _WHOLE_SECONDS_TICK_NS = 20_000_000, 2_000_000_000  # of a file system's clock

Stamp = tuple[int, int, int]


def short_hash(*values: object) -> str:
    """16 hex digits that stand for some JSON values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def derived_file(kind: str, suffix: str, *key: object) -> Path | None:
    """Where to keep what can be made again from the JSON values `key`; None if there is nowhere."""
    folder = derived_dir(kind)
    return folder and folder / f"{short_hash(*key)}{suffix}"


class Remembered(dict[str, Any]):
    """A table that outlasts the process, if it can. One that is lost or damaged is empty."""

    def __init__(self, kind: str, *key: object) -> None:
        self.path = derived_file(kind, ".json", *key)
        with suppress(InputError, TypeError, ValueError):
            self.update(read_json(self.path) if self.path else {})

    def save(self, table: dict[str, Any]) -> None:
        """Stores this in its place."""
        if self.path:
            with suppress(OSError):
                write_json(self.path, table, indent=None)


def file_stamp(path: Path) -> Stamp:
    """A file's size and times: the key of whatever is remembered of it. No program can put the ctime back."""
    try:
        status = path.stat()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from error
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def file_digest(path: Path) -> str:
    """Stands for a file's whole content, wherever it is copied. A large file is read once, until it changes."""
    size, _, changed_ns = stamp = file_stamp(path)
    # Another write within the same tick of the clock would leave the stamp as it is.
    is_fresh = abs(time.time_ns() - changed_ns) < (_TICK_NS if changed_ns % 10**9 else _WHOLE_SECONDS_TICK_NS)
    return (
        _read_digest(path, size)
        if is_fresh or size <= _SMALL_FILE_BYTES
        else _kept_digest(path.resolve(), stamp)
    )


def same_content(one: Path, other: Path) -> bool:
    return file_stamp(one)[0] == file_stamp(other)[0] and (
        one.samefile(other) or file_digest(one) == file_digest(other)
    )


def bytes_to_hash(path: Path) -> int:
    """How much `file_digest` would have to read in a new process."""
    stamp = file_stamp(path)
    return 0 if str(stamp) in Remembered("digests", str(path.resolve())) else stamp[0]


@lru_cache(maxsize=64)
def _kept_digest(path: Path, stamp: Stamp) -> str:
    if stamp[0] <= LARGE_FILE_BYTES:
        return _read_digest(path, stamp[0])
    known = Remembered("digests", str(path))
    if not (digest := known.get(str(stamp))):
        digest = _read_digest(path, stamp[0])
        known.save({str(stamp): digest})
    return digest


def _read_digest(path: Path, size: int) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, lambda: hashlib.sha256(str(size).encode())).hexdigest()[:16]
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from error
