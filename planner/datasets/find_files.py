"""Finding a dataset's files under the path that the user gave."""

import logging
import os
from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path

from planner.datasets.dataset import Log
from planner.datasets.layout import most_held_out
from planner.support.errors import InputError, some_of
from planner.support.hashing import same_content

_NEARBY_FOLDERS_SEARCHED = 2000
_NEVER_LOGS = {"sensor_blobs", "maps", "Thumbs.db", "__MACOSX"}

log = logging.getLogger(__name__)

Roots = str | Path | Sequence[str | Path]


def as_paths(roots: Roots) -> list[Path]:
    listed = [roots] if isinstance(roots, str | Path) else roots
    return [Path(root).expanduser().absolute() for root in listed]


def without_maps(maps: str | Path | None) -> bool:
    """Whether `data.maps` is the word none. Unset, it means that the maps are looked for."""
    return maps is not None and str(maps).lower() == "none"


def find_files(roots: Sequence[Path], pattern: str) -> list[Path]:
    """The files named by `roots`, and those at any depth below them."""
    found: set[Path] = set()
    for root in roots:
        closed: list[str] = []
        files = [root] if root.is_file() else list(files_below(root, pattern, closed))
        if not files:
            raise InputError(_nothing_found(root, pattern, closed))
        name_left_out(closed, "they cannot be opened")
        found.update(files)
    return sorted(found, key=str)


def files_below(root: Path, pattern: str, closed: list[str]) -> Iterator[Path]:
    for folder, names in walk(root, closed, _NEVER_LOGS):
        yield from (folder / name for name in names if fnmatch(name.lower(), pattern))


def walk(root: Path, closed: list[str], skip: Collection[str] = ()) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with the names of its files, nearest first and through links. Hidden ones do not count.

    What cannot be opened is added to `closed`, with its cause.
    """
    pending, followed = [root], set()
    for folder in pending:
        try:
            entries = [
                entry for entry in os.scandir(folder) if entry.name[0] != "." and entry.name not in skip
            ]
        except OSError as error:
            closed.append(f"{folder} ({error.strerror})")
            continue
        names = []
        for entry in sorted(entries, key=lambda entry: entry.name):
            if not entry.is_symlink():
                if entry.is_dir():
                    pending.append(folder / entry.name)
                else:
                    names.append(entry.name)
            elif not os.path.isdir(entry):  # noqa: PTH112
                names.append(entry.name)
                if not os.path.exists(entry):  # noqa: PTH110
                    closed.append(f"{entry.path} (a link to nothing)")
            # A second link to a folder is followed if it has another name, which may tell its side.
            elif (link := (Path(entry).resolve(), entry.name)) not in followed:
                followed.add(link)
                if not folder.resolve().is_relative_to(link[0]):
                    pending.append(folder / entry.name)
        yield folder, names


def name_left_out(names: Collection[object], because: str) -> None:
    if names:
        log.warning("Left out %s, as %s: %s.", f"{len(names):,}", because, some_of(names, 5))


def unique(logs: list[Log]) -> list[Log]:
    """One log for each name, since nuPlan's mini split repeats logs of the others."""
    kept: dict[str, Log] = {}
    copies = set()
    for found in logs:
        if (other := kept.setdefault(found.name, found)) is found:
            continue
        if not same_content(other.path, found.path):
            raise InputError(f"{other.path} and {found.path} are different logs of one name. Rename one.")
        side = most_held_out(other.split, found.split)
        kept[found.name], copy = (other, found) if other.split == side else (found, other)
        copies.add(copy.path)
    name_left_out(sorted(copies), "they are copies of other logs")
    return sorted(kept.values(), key=lambda found: str(found.path))


def _nothing_found(root: Path, pattern: str, closed: list[str]) -> str:
    cause = f"no {pattern} file in it or below" if root.exists() else "no such path"
    if closed and root.exists():
        return f"data.root={root}: {cause}, but for what cannot be opened: {some_of(closed, 5)}."
    for parent in root.parents[:2]:
        folders = islice(walk(parent, [], _NEVER_LOGS), _NEARBY_FOLDERS_SEARCHED)
        if nearby := sorted(
            folder
            for folder, names in folders
            if len(folder.parts) <= len(parent.parts) + 2
            and any(fnmatch(name.lower(), pattern) for name in names)
        ):
            return f"data.root={root}: {cause}. These nearby folders hold logs: {some_of(nearby, 5)}."
    return f"data.root={root}: {cause}. Give the folder that holds the logs, and check the key `data`."
