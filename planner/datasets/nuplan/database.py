"""Read-only access to the SQLite files that nuPlan's logs and maps are."""

import sqlite3
import struct
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from planner.support.errors import InputError

_MAX_BYTES = 16 << 30


@contextmanager
def open_database(path: Path, noun: str) -> Iterator[sqlite3.Connection]:
    """Any SQLite error inside the block becomes an InputError that names the file."""
    _check_whole(path, noun)
    try:
        # `immutable` stops SQLite from making lock or WAL files beside the data.
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as database:
            yield database
    except (sqlite3.Error, UnicodeDecodeError) as error:
        raise InputError(f"{path}: damaged, or not a {noun} ({error}).") from error


def _check_whole(path: Path, noun: str) -> None:
    try:
        with path.open("rb") as file:
            header, size = file.read(100), file.seek(0, 2)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from error
    if len(header) < 100 or not header.startswith(b"SQLite format 3\0"):
        raise InputError(f"{path}: not a {noun}; the file is {'no SQLite database' if size else 'empty'}.")
    if size > _MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {_MAX_BYTES >> 30} GB for a {noun}.")
    (page_bytes,), (pages,) = struct.unpack_from(">H", header, 16), struct.unpack_from(">I", header, 28)
    expected = pages * (65536 if page_bytes == 1 else page_bytes)
    if size < expected:
        raise InputError(f"{path}: truncated, with {size:,} of its {expected:,} bytes. Copy it again.")
    require_settled(path)


def require_settled(path: Path) -> None:
    """Refuses a database that SQLite would read together with a file beside it, which takes writing there."""
    real = path.resolve()
    for suffix in ("-wal", "-journal"):
        beside = real.with_name(real.name + suffix)
        try:
            with beside.open("rb") as file:
                first = file.read(1)
        except FileNotFoundError:
            continue
        except OSError as error:
            raise InputError(f"{beside}: cannot be read ({error.strerror}).") from error
        if first.strip(b"\0"):  # a journal that is done with is empty, or begins with zeros
            raise InputError(
                f"{path}: has unsaved changes in {beside.name}. Close the program that writes it, "
                "or if that has died, run any query on the file in sqlite3."
            )
