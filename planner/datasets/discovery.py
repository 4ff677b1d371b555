"""Finding a dataset's files under the path that the user gave."""

import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path

from planner.datasets.dataset import Log, file_stamp
from planner.datasets.splits import SIDES
from planner.support.errors import InputError, some_of

_MAX_DEPTH = 4
_NEARBY_FOLDERS_SEARCHED = 2000
_NEVER_LOGS = {"sensor_blobs", "maps", "Thumbs.db", "__MACOSX"}

Roots = str | Path | Sequence[str | Path]


def as_paths(roots: Roots) -> list[Path]:
    listed = [roots] if isinstance(roots, str | Path) else roots
    return [Path(root).expanduser().absolute() for root in listed]


def without_maps(maps: str | Path | None) -> bool:
    """Whether `data.maps` is the word none. Unset, it means that the maps are looked for."""
    return maps is not None and str(maps).lower() == "none"


def find_files(roots: Sequence[Path], pattern: str) -> list[Path]:
    """The files named by `roots`, or in them, or failing that in the folders below them."""
    found: set[Path] = set()
    for root in roots:
        files = [root] if root.is_file() else [file for files in _walk(root, pattern) for file in files]
        if not files:
            raise InputError(_nothing_found(root, pattern))
        found.update(files)
    return sorted(found, key=str)


def unique(logs: list[Log]) -> list[Log]:
    """One log for each name, since nuPlan's mini split repeats logs of the others."""
    kept: dict[str, Log] = {}
    for log in logs:
        other = kept.setdefault(log.name, log)
        if other is not log and file_stamp(other.path)[0] != file_stamp(log.path)[0]:
            raise InputError(f"{other.path} and {log.path} are different logs of one name. Rename one.")
        if other.split is None:
            kept[log.name] = log
    return sorted(kept.values(), key=lambda log: str(log.path))


def split_of(folder: Path) -> str | None:
    """The split that a folder's name stands for, as in `val` or `train_boston`, but not `test_data`."""
    name = re.sub(r"^train[_-].*", "train", folder.name.lower())
    return name if name in SIDES else None


def _walk(folder: Path, pattern: str, depth: int = _MAX_DEPTH) -> Iterator[list[Path]]:
    try:
        entries = [
            entry for entry in os.scandir(folder) if entry.name[0] != "." and entry.name not in _NEVER_LOGS
        ]
    except OSError:
        return
    files = [Path(e.path) for e in entries if fnmatch(e.name.lower(), pattern) and not e.is_dir()]
    yield files
    if not files and depth > 0:
        for entry in entries:
            if entry.is_dir():
                yield from _walk(Path(entry.path), pattern, depth - 1)


def _nothing_found(root: Path, pattern: str) -> str:
    cause = f"no {pattern} file in it or {_MAX_DEPTH} levels below" if root.exists() else "no such path"
    for parent in root.parents[:2]:
        folders = islice(_walk(parent, pattern, 2), _NEARBY_FOLDERS_SEARCHED)
        if nearby := sorted(files[0].parent for files in folders if files):
            return f"data.root={root}: {cause}. These nearby folders hold logs: {some_of(nearby, 5)}."
    return f"data.root={root}: {cause}. Give the folder that holds the logs, and check the key `data`."
