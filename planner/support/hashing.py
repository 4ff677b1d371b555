"""Short hashes of values and of files. For those of code, see `fingerprint`."""

import hashlib
import json
from functools import lru_cache
from pathlib import Path

from planner.support.errors import InputError


def short_hash(*values: object) -> str:
    """16 hex digits that stand for some JSON values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def file_stamp(path: Path) -> tuple[int, int]:
    """Changes when a file is rewritten, and is known without opening it."""
    try:
        status = path.stat()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from error
    return status.st_size, status.st_mtime_ns


def file_digest(path: Path) -> str:
    """Follows a file's content wherever it is copied. Past 16 MB it reads 256 evenly spaced blocks.

    The first holds SQLite's count of changes. A database in WAL mode keeps no count, and is read whole.
    """
    size, _ = stamp = file_stamp(path)
    # A large file can hold thousands of logs. A small one can be rewritten within a tick of the clock.
    digest = _digest if size > 1 << 20 else _digest.__wrapped__
    return digest(path.absolute(), stamp, path.stat().st_ctime_ns)


@lru_cache(maxsize=64)
def _digest(path: Path, stamp: tuple[int, int], changed_ns: int) -> str:
    size, blocks = stamp[0], 256
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        header = file.read(19)
        whole = size <= 16 << 20 or (header.startswith(b"SQLite format 3\0") and header[18] == 2)
        block_bytes, stride = (1 << 16, 1 << 16) if whole else (1 << 12, size // blocks)
        for start in range(0, size, stride):
            file.seek(start)
            digest.update(file.read(block_bytes))
    return digest.hexdigest()[:16]
