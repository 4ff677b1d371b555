"""Writes that are whole or absent, and the per-user folder for what can be rebuilt."""

import errno
import json
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import IO, Any

from planner.support.errors import InputError

PARTIAL_SUFFIX = ".partial"

# Some file systems do not sync folders, and a folder may be writable but not readable.
_CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EBADF, errno.EACCES)


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Write under a temporary name, sync, then rename, so `path` is never seen half written."""
    _make_folder(path.parent)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        rename(partial, path)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def rename(source: Path, target: Path) -> None:
    """Replace `target`, and sync its folder: until then, a power cut can bring back the old name."""
    source.replace(target)
    _sync_folder(target.parent)


def _make_folder(folder: Path) -> None:
    new = list(takewhile(lambda each: not each.exists(), [folder, *folder.parents]))
    folder.mkdir(parents=True, exist_ok=True)
    for made in new:
        _sync_folder(made.parent)


def _sync_folder(folder: Path) -> None:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise


def exists(typed: str) -> bool:
    """Whether typed text names a file or folder. It may be no path at all, and too long to be one."""
    try:
        return Path(typed).expanduser().exists()
    except (OSError, RuntimeError):
        return False


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(value, indent=indent, ensure_ascii=False).encode() + b"\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON ({error}).") from error


def check_version(path: Path, found: object, supported: int) -> None:
    """Refuse a stored format that this release does not know."""
    if not isinstance(found, int) or not 1 <= found <= supported:
        raise InputError(
            f"{path}: format version {found!r}, but this release reads versions up to {supported}. "
            "If a newer release wrote it, upgrade planner."
        )


def derived_dir(kind: str) -> Path | None:
    """A writable folder for compiled kernels, parsed maps or log indexes; None if there is none."""
    for root in _derived_roots():
        folder = root / kind
        try:
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Kernels are code, so never load them from a folder that another user planted.
            if root.stat().st_uid != os.getuid():
                continue
            folder.mkdir(exist_ok=True)
        except OSError:
            continue
        if os.access(folder, os.W_OK):
            return folder
    return None


def _derived_roots() -> Iterator[Path]:
    if chosen := os.environ.get("PLANNER_HOME"):
        yield Path(chosen)
    if base := os.environ.get("XDG_CACHE_HOME"):
        yield Path(base, "planner")
    elif home := os.environ.get("HOME"):
        yield Path(home, ".cache", "planner")
    try:
        yield Path(tempfile.gettempdir(), f"planner-{os.getuid()}")
    except OSError:
        return
