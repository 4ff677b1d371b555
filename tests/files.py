"""Changing a file without the usual traces, and seeing which files are opened."""

import os
import sys
import time
from contextlib import contextmanager
from pathlib import Path

_watchers = []


def _note(event, arguments):
    if event == "open":
        for watcher in _watchers:
            watcher(str(arguments[0]))


sys.addaudithook(_note)


@contextmanager
def opened(suffix):
    """The names of the files with this suffix that Python opens in the block."""
    names = []
    _watchers.append(lambda path: path.endswith(suffix) and names.append(Path(path).name))
    try:
        yield names
    finally:
        _watchers.pop()


def edit_in_place(path, old, new):
    """Keeps the size and the modification time, as `rsync -t` does."""
    status, content = path.stat(), path.read_bytes()
    assert len(old) == len(new) and old in content
    path.write_bytes(content.replace(old, new))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def settle():
    """Nothing is remembered of a file that was written within a tick of the clock."""
    time.sleep(0.05)
