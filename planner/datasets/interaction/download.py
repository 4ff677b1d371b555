"""Where the recordings, maps and validation list lie in a download of INTERACTION."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from planner.datasets.dataset import Log
from planner.datasets.find_files import as_paths, find_files, name_left_out, unique
from planner.datasets.interaction.track_file import has_cases, read_cases
from planner.datasets.layout import most_held_out, plain_side, side_of
from planner.support.errors import InputError, some_of
from planner.support.hashing import file_digest
from planner.support.text import read_text

_LEVELS_SEARCHED = 4
_CASE_FILE = re.compile(
    r"(?!vehicle_tracks_)(.+)_(train|val|test|obs)"
)  # version 1.2 has a file for each site and side


def find_recordings(roots: Sequence[Path]) -> list[Log]:
    found = find_files(roots, "*.csv")
    openings = [path for path in found if path.stem.endswith("_obs")]
    paths = [path for path in found if path in roots or (path not in openings and _is_track_file(path))]
    used = {*paths, *map(pedestrian_file, paths)}
    others = [path for path in found if path not in used and path not in openings]
    if not paths:
        raise InputError(
            f"data.root={some_of(roots)}: holds no vehicle_tracks_*.csv, nor cases of 4 s in a <site>_train.csv or "
            f"<site>_val.csv, but only {some_of(found, 3)}. Check the key `data`."
        )
    name_left_out([path for path in openings if path not in used], "they hold only the start of each case")
    name_left_out(others, "they are no vehicle tracks, nor the pedestrians of any")
    listed = {folder: _validation_list(folder) for folder in {path.parent for path in paths}}
    logs = []
    for path in paths:
        side = _side(path, roots, listed[path.parent])
        logs += [Log(name, path, side) for name in _log_names(path)]
    return unique(logs)


def site_of(path: Path) -> str:
    """From a file's name in version 1.2. Before that, the name of its folder, past one such as `train`."""
    if named := _CASE_FILE.fullmatch(path.stem):
        return named[1]
    return (path.parents[1] if plain_side(path.parent) else path.parent).name


def case_of(log: Log) -> str:
    return log.name[len(_file_name(log.path)) + 1 :]


def pedestrian_file(vehicles: Path) -> Path | None:
    if not vehicles.name.lower().startswith("vehicle"):
        return None
    path = vehicles.with_name("pedestrian" + vehicles.name[len("vehicle") :])
    return path if path.is_symlink() or path.exists() else None


def find_maps(paths: Sequence[Path], given: str | Path | None) -> dict[str, Path]:
    """Each site's map: in the folder given, or else in the folder `maps` nearest to its track files."""
    maps: dict[str, Path] = {}
    for tracks in dict.fromkeys(paths):
        site = site_of(tracks)
        path = _map_folder(tracks, given) / f"{site}.osm"
        other = maps.setdefault(site, path)
        if not other.exists():
            maps[site] = path
        elif path != other and path.exists() and file_digest(path) != file_digest(other):
            raise InputError(f"{other} and {path} are different maps of one site. Choose one with data.maps.")
    return maps


def _map_folder(tracks: Path, given: str | Path | None) -> Path:
    if given:
        (named,) = as_paths(given)
        folders = [named.parent] if named.is_file() else [named, named / "maps"]
    else:
        above = (parent for path in (tracks, tracks.resolve()) for parent in path.parents[:_LEVELS_SEARCHED])
        folders = [folder / "maps" for folder in dict.fromkeys(above)]
    for folder in folders:
        if any(folder.glob("*.osm")):
            return folder
    raise InputError(
        f"data.maps: no .osm file in {', '.join(map(str, folders))}. "
        "Give INTERACTION's map folder, or data.maps=none to go without maps."
    )


def _is_track_file(path: Path) -> bool:
    return path.name.lower().startswith("vehicle_tracks_") or has_cases(path)


def _file_name(path: Path) -> str:
    return path.stem if _CASE_FILE.fullmatch(path.stem) else _log_name(site_of(path), path.stem)


def _log_name(site: str, stem: str) -> str:
    return f"{site}_{re.sub('(?i)^vehicle_tracks_', '', stem)}"


def _log_names(path: Path) -> list[str]:
    name, cases = _file_name(path), []
    if has_cases(path):
        with suppress(InputError):  # it is then one log, which fails with the cause when it is read
            cases = sorted(filter(None, read_cases(path)), key=lambda case: (len(case), case))
    return [f"{name}_{case}" for case in cases] or [name]


def _side(path: Path, roots: Sequence[Path], validation: set[str] | None) -> str | None:
    named = _CASE_FILE.fullmatch(path.stem)
    return most_held_out(
        named and named[2].replace("obs", "test"),
        side_of(path.parent if path.parent.name == site_of(path) else path, roots),  # a site is no side
        None if validation is None else "val" if _file_name(path) in validation else "train",
    )


def _validation_list(folder: Path) -> set[str] | None:
    """The logs named by the lists in and above a folder: a site on a line, then its track files."""
    above = {near for path in (folder, folder.resolve()) for near in [path, *path.parents][:_LEVELS_SEARCHED]}
    lists = {path for near in above for path in near.glob("validation-set-list*.txt")}
    names = set()
    for path in lists:
        site, listed = "", set()
        for word in re.findall(r"[^\s,;:/\\\"']+", read_text(path)):
            if word.lower().startswith("vehicle_tracks_"):
                listed.add(_log_name(site, word.removesuffix(".csv")))
            elif word.strip("-*"):
                site = word
        if not listed:
            raise InputError(f"{path}: names no vehicle_tracks_NNN, so no log would be kept for validation.")
        names |= listed
    return names if lists else None
