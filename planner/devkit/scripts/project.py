"""A project's own config folder, as its copy of run_simulation.py would read it."""

from pathlib import Path
from typing import Any

from planner.devkit.scripts.arguments import Arguments, refusal
from planner.devkit.scripts.search_path import is_searchable, read_preset
from planner.support.errors import InputError

FOLDER_KEY, NAME_KEY = "hydra.config_path", "hydra.config_name"  # for --config-path and --config-name


def read_project(arguments: Arguments) -> None:
    """Puts the folder first on the search path, and its main file's keys beneath those of the command line."""
    named, name = arguments.get(FOLDER_KEY, Path | None), arguments.get(NAME_KEY, str | None)
    folder = named or Path("config")
    main = folder / f"{(name or 'default_simulation').removesuffix('.yaml')}.yaml"
    if not main.is_file():
        if named or name:
            raise InputError(f"{main}: there is no such file.")
        return
    arguments.notes.append(f"Reading {main} and the presets beside it.")
    content = read_preset(main)
    listed = (content.get("hydra") or {}).get("searchpath") or []
    searched = arguments.names("hydra.searchpath") or filter(is_searchable, listed)
    arguments.given["hydra.searchpath"] = [f"file://{folder}", *searched]
    _add_file(arguments, main, [])


def _add_file(arguments: Arguments, path: Path, reading: list[Path]) -> None:
    """As in Hydra, a file's own keys win over its `defaults`, and later ones of those over earlier ones."""
    if path in reading:
        raise InputError(f"{path}: its defaults go round in a circle.")
    content = read_preset(path)
    entries = content.pop("defaults", None) or []
    arguments.add_project_keys({key: value for key, value in content.items() if key != "hydra"})
    for entry in reversed(entries):
        if isinstance(entry, dict):
            _add_choices(arguments, entry)
        elif (own := path.with_name(f"{Path(entry).stem}.yaml")).is_file() and "/" not in entry:
            _add_file(arguments, own, [*reading, path])
        elif entry not in arguments.table["usual_defaults"]:
            raise refusal(f"{path}: its defaults entry {entry}", "give those keys on the command line")


def _add_choices(arguments: Arguments, entry: dict[str, Any]) -> None:
    for group, choice in entry.items():
        group = group.split()[-1].lstrip("/")  # after `override` or `optional`
        is_overridden = "simulation" in arguments.given and group in arguments.table["set_by_experiment"]
        if not (is_overridden or {group: choice} in arguments.table["usual_defaults"]):
            arguments.add_preset("", {group: choice})
