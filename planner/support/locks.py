"""Locks between processes. Each ends with its process, however that ends."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from planner.support.errors import InputError

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP)


@contextmanager
def file_lock(path: Path, timeout_s: float = -1, *, soft: bool = True) -> Iterator[bool]:
    """Gives False if another process still holds the lock after `timeout_s`; by default it waits for ever.

    With `soft`, the file's existence is the lock on a file system that has none of its own.
    """
    import filelock  # slow to import, and a command that only reads takes no lock

    try:
        held = filelock.FileLock(path, fallback_to_soft=soft).acquire(timeout_s)
    except filelock.Timeout:
        yield False
        return
    with held:
        yield True


@contextmanager
def claim_output_dir(folder: Path) -> Iterator[None]:
    """Makes the folder, and keeps a second command out of it."""
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            # A soft lock would outlive a killed job, and keep it from resuming on another machine.
            if not stack.enter_context(file_lock(folder / ".lock", 0, soft=False)):
                raise InputError(f"output_dir={folder}: is in use by another command.")
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise InputError(f"output_dir={folder}: cannot be written ({error.strerror}).") from error
        yield
