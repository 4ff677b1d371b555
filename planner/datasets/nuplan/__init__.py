"""nuPlan: SQLite logs and GeoPackage maps."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np

from planner.datasets.dataset import Dataset, Frames, Log, Window
from planner.datasets.find_files import Roots, as_paths, find_files, unique, without_maps
from planner.datasets.layout import OFFICIAL, side_of
from planner.datasets.nuplan.database import require_settled
from planner.datasets.nuplan.log import FRAME_STEP_S, LogFile
from planner.scene.lane_map import LaneMap
from planner.scene.scene import Scene, Vehicle
from planner.support.errors import InputError, some_of
from planner.support.text import read_json_text
from planner.support.validation import NonNegativeInt, check

SCENARIO_TYPES = tuple(files(__name__).joinpath("scenario_types.txt").read_text().split())
TRIMMED_SCENES = 2  # as in nuplan-devkit
# nuPlan was recorded from May to October 2021. Other logs in its format, such as generated ones, are in no split.
_OFFICIAL_NAME = re.compile(r"2021\.(0[5-9]|10)\.[\d.]{11}_veh-\d+_\d+_\d+")
_OFFICIAL_TRAIN_FOLDER = re.compile(r"train_(boston|pittsburgh|singapore|vegas(_\d)?)")
_MAP_INDEX = "nuplan-maps-v*.json"
_MAP_FOLDERS: tuple[str, ...] = (
    "",
    "maps/",
    "nuplan-maps-v*/",
    "maps/nuplan-maps-v*/",
    "nuplan-maps-v*/maps/",
)


class NuPlan(Dataset):
    """nuPlan logs under `root`.

    `maps` is the map folder or its index file, or "none" to go without maps. By default it is the one
    nearest to each log, or else `$NUPLAN_MAPS_ROOT`. `trim_scenes` scenes at each end of a log give no scenarios.
    The attributes `vehicle` and `windows`, by scenario type, may be replaced.
    """

    step_s = FRAME_STEP_S
    vehicle: Vehicle = Vehicle()
    windows: Mapping[str, Window] = dict.fromkeys(SCENARIO_TYPES, Window(15.0, -3.0))

    def __init__(
        self, root: Roots, maps: str | Path | None = None, trim_scenes: int = TRIMMED_SCENES
    ) -> None:
        check(NonNegativeInt, "data.trim_scenes", trim_scenes)
        self.roots = as_paths(root)
        self.trim_scenes = trim_scenes
        self.logs = self.find_logs()
        self.has_maps = not without_maps(maps)
        if self.has_maps:
            folders = dict.fromkeys(log.path.parent for log in self.logs)
            self._own_indexes = {} if maps else {folder: self._index_near(folder) for folder in folders}
            self.map_index = next(filter(None, self._own_indexes.values()), None) or self._named_index(maps)

    def find_logs(self) -> list[Log]:
        paths = find_files(self.roots, "*.db")
        return unique([Log(path.stem, path, side_of(path, self.roots)) for path in paths])

    @property
    def layout(self) -> dict[str, str | None]:
        """Any folder can hold a real log out, but only nuPlan's own can say that it is for training."""
        in_doubt = (
            log.name
            for log in self.logs
            if _OFFICIAL_NAME.fullmatch(log.name)
            and log.split not in ("val", "test")
            and not _OFFICIAL_TRAIN_FOLDER.fullmatch(log.path.parent.name)
        )
        return super().layout | dict.fromkeys(in_doubt, OFFICIAL)

    def files(self, log: Log) -> list[Path]:
        require_settled(log.path)  # or what was made from the file alone would be reused
        return [log.path]

    def frames(self, log: Log) -> Frames:
        return LogFile(log.path).frames()

    def read(self, log: Log, ego: int = 0, frames: np.ndarray | None = None) -> Scene:
        return self._last_read(log, lambda: LogFile(log.path)).read(log.name, self.vehicle, frames)

    def window(self, scenario_type: str) -> Window:
        return self.windows.get(scenario_type, Window(20.0))

    def map_file(self, log: Log, name: str) -> Path:
        index = self._own_indexes.get(log.path.parent) or self.map_index
        versions = read_json_text(index)
        try:
            path = index.parent / name / versions[name]["version"] / "map.gpkg"
        except (KeyError, TypeError) as error:
            raise InputError(f"{index}: gives no version of {name}, the map of {log.name}.") from error
        require_settled(path)
        return path

    def parse_map(self, log: Log, name: str) -> LaneMap:
        # Imported here, as a run that finds its maps stored needs neither shapely nor pyproj.
        from planner.datasets.nuplan.map_layers import read_map

        return read_map(self.map_file(log, name), name)

    def _index_near(self, folder: Path) -> Path | None:
        roots = (root for root in self.roots if folder.is_relative_to(root) or folder == root.parent)
        near = [
            folder,
            *folder.parents[:4],
            *(above for root in roots for above in (root, *root.parents[:4])),
        ]
        return _first_index([(above, _MAP_FOLDERS[1:]) for above in dict.fromkeys(near)], _MAP_INDEX)

    def _named_index(self, maps: str | Path | None) -> Path:
        index = _MAP_INDEX
        if maps:
            (given,) = as_paths(maps)
            if given.suffix == ".json":
                if given.is_file():
                    return given
                index = given.name
            searches = [(given, _MAP_FOLDERS), (given.parent, _MAP_FOLDERS if index == given.name else ("",))]
            searches += [(above, ("",)) for above in given.parents[1:3]]
        else:
            searches = [
                (folder, _MAP_FOLDERS) for folder in as_paths(os.environ.get("NUPLAN_MAPS_ROOT") or [])
            ]
        if found := _first_index(searches, index):
            return found
        folders = [folder for folder, _ in searches] + (
            [] if maps else [self.roots[0], *self.roots[0].parents[:4]]
        )
        raise InputError(
            f"data.maps: no {index} in {some_of(folders, 6)}, nor in a maps/ or nuplan-maps-v1.0/ there. "
            "Give nuPlan's map folder, or data.maps=none to go without maps."
        )


def _first_index(searches: Iterable[tuple[Path, Sequence[str]]], index: str) -> Path | None:
    """The newest version in the first folder that has one, or holds it in one of its inner folders."""
    matches = (sorted(folder.glob(pattern + index)) for folder, inner in searches for pattern in inner)
    return next((found[-1] for found in matches if found), None)
