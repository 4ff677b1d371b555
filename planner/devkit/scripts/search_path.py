"""Finding a user's own preset files, as Hydra would. No package is imported to do so."""

import os
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from planner.devkit.scripts.arguments import Arguments, refusal
from planner.support.errors import InputError, some_of
from planner.support.settings import convert
from planner.support.text import read_yaml

_DEVKITS = re.compile(r"\bnuplan[./]planning[./]script\b")  # its own presets, which the tables stand for


def find_preset(arguments: Arguments, group: str, name: str) -> Path | None:
    """`name` is a file's path, or a preset on the search path."""
    direct = convert(Path, name, group)
    return direct if direct.suffix and direct.is_file() else on_search_path(arguments, group, name)


def on_search_path(arguments: Arguments, group: str, name: str) -> Path | None:
    """A preset in a folder of `hydra.searchpath` or `$NUPLAN_HYDRA_CONFIG_PATH`."""
    searched = [folder for entry in arguments.names("hydra.searchpath") for folder in _folders(entry)]
    return _first([*searched, *_own_tree()], group, name)


def shipped_preset(group: str, name: str, package: str = "nuplan") -> Path | None:
    """One that comes with the user's copy of the devkit, or of a package laid out like it."""
    folders = _folders(f"pkg://{package}.planning.script.config")
    return _first([folder / part for folder in folders for part in ("common", "simulation")], group, name)


def package_folder(package: str) -> Path | None:
    return next((folder for folder in _folders(f"pkg://{package}") if (folder / "planning").is_dir()), None)


def is_searchable(entry: str) -> bool:
    return any(map(Path.is_dir, _folders(entry)))


def check_unread_presets(arguments: Arguments) -> None:
    """Refuses or names each preset file that the devkit would read for this line, and that is not read here."""
    entries = [entry for entry in arguments.names("hydra.searchpath") if not _DEVKITS.search(entry)]
    if absent := [entry for entry in entries if not is_searchable(entry)]:
        arguments.notes.append(f"Not found, so no preset comes from there: {', '.join(absent)}.")
    own = [folder for entry in entries for folder in _folders(entry)]
    passed_over = [path for folder in _own_tree() for path in sorted(folder.glob("default_*.yaml"))]
    for group, usual in arguments.table["unread_groups"].items():
        for name in arguments.chosen_presets(group, usual):
            if path := _first(own, group, name):
                raise refusal(f"{group}={name}", f"give the keys of {path} instead")
            if path := _first(_own_tree(), group, name):
                passed_over.append(path)
    if _own_tree():
        arguments.notes.append(
            "Of $NUPLAN_HYDRA_CONFIG_PATH, only scenario builders, filters, splitters, models and planners are read. "
            "Every other key has the devkit's default unless it is on the command line."
            + (f" Not read: {some_of(passed_over, 30)}." if passed_over else "")
        )


def _first(folders: list[Path], group: str, name: str) -> Path | None:
    candidates = (folder / group / f"{name.removesuffix('.yaml')}.yaml" for folder in folders)
    return next((path for path in candidates if path.is_file()), None)


def _own_tree() -> list[Path]:
    tree = os.environ.get("NUPLAN_HYDRA_CONFIG_PATH")
    return [Path(tree, part) for part in ("", "common", "simulation", "training")] if tree else []


def read_preset(path: Path) -> dict[str, Any]:
    content = read_yaml(path)
    if not isinstance(content, dict) or not content:
        raise InputError(f"{path}: expected keys and values.")
    return content


def _folders(entry: str) -> list[Path]:
    if not entry.startswith("pkg://"):
        return [convert(Path, entry.removeprefix("file://"), "hydra.searchpath")]
    package, *inner = entry.removeprefix("pkg://").replace("/", ".").split(".")
    spec = find_spec(package) if package.isidentifier() else None
    installed = (spec and spec.submodule_search_locations) or ()
    return [Path(home, *inner) for home in (package, *installed)]  # a copy in the working folder comes first
