"""Short hashes of values and of files. For those of code, see `fingerprint`."""

import hashlib
import json
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from planner.support.errors import InputError
from planner.support.files import derived_dir, read_json, write_json

LARGE_FILE_BYTES = 16 << 20  # past this, a digest is remembered on disk
_SMALL_FILE_BYTES = 1 << 20  # up to this, it is not remembered at all
_TICK_NS, _WHOLE_SECONDS_TICK_NS = 20_000_000, 2_000_000_000  # of a file system's clock

Stamp = tuple[int, int, int]


def short_hash(*values: object) -> str:
    """16 hex digits that stand for some JSON values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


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
    return 0 if _stored_digest(_record_of(path.resolve()), stamp) else stamp[0]


@lru_cache(maxsize=64)
def _kept_digest(path: Path, stamp: Stamp) -> str:
    record = _record_of(path) if stamp[0] > LARGE_FILE_BYTES else None
    if digest := _stored_digest(record, stamp):
        return digest
    digest = _read_digest(path, stamp[0])
    if record:
        with suppress(OSError):
            write_json(record, {str(stamp): digest})
    return digest


def _record_of(path: Path) -> Path | None:
    folder = derived_dir("digests")
    return folder and folder / f"{short_hash(str(path))}.json"


def _stored_digest(record: Path | None, stamp: Stamp) -> str | None:
    with suppress(InputError, LookupError, TypeError):  # absent, outdated or damaged
        return read_json(record)[str(stamp)] if record else None
    return None


def _read_digest(path: Path, size: int) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, lambda: hashlib.sha256(str(size).encode())).hexdigest()[:16]
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from error
