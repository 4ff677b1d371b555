"""Finding a user's own preset files, as Hydra would. No package is imported to do so."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from planner.compat.arguments import Arguments
from planner.support.errors import InputError
from planner.support.settings import convert
from planner.support.text import read_yaml


def find_preset(arguments: Arguments, group: str, name: str) -> Path | None:
    """`name` is a file's path, or a preset on the search path."""
    direct = convert(Path, name, group)
    return direct if direct.suffix and direct.is_file() else on_search_path(arguments, group, name)


def on_search_path(arguments: Arguments, group: str, name: str) -> Path | None:
    """A preset in a folder of `hydra.searchpath` or `$NUPLAN_HYDRA_CONFIG_PATH`."""
    folders = [folder for entry in arguments.names("hydra.searchpath") for folder in _folders(entry)]
    if tree := os.environ.get("NUPLAN_HYDRA_CONFIG_PATH"):
        folders += [Path(tree), *(Path(tree, part) for part in ("common", "simulation", "training"))]
    candidates = (folder / group / f"{name.removesuffix('.yaml')}.yaml" for folder in folders)
    return next((path for path in candidates if path.is_file()), None)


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
    return [Path(home, *inner) for home in (*installed, package)]  # or a checkout in the working folder
