"""nuPlan: SQLite logs and GeoPackage maps."""

import os
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

import numpy as np

from planner.datasets.dataset import Dataset, Frames, Log, Window
from planner.datasets.find_files import Roots, as_paths, find_files, unique, without_maps
from planner.datasets.layout import side_of
from planner.datasets.nuplan.database import require_settled
from planner.datasets.nuplan.log import FRAME_STEP_S, LogFile
from planner.scene.lane_map import LaneMap
from planner.scene.scene import Scene, Vehicle
from planner.support.errors import InputError, some_of
from planner.support.text import read_json_text
from planner.support.validation import NonNegativeInt, check

SCENARIO_TYPES = tuple(files(__name__).joinpath("scenario_types.txt").read_text().split())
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

    `maps` is the map folder or its index file, or "none" to go without maps. By default it is looked for in
    `$NUPLAN_MAPS_ROOT` and near the logs. `trim_scenes` scenes at each end of a log give no scenarios.
    The attributes `vehicle` and `windows`, by scenario type, may be replaced.
    """

    step_s = FRAME_STEP_S
    vehicle: Vehicle = Vehicle()
    windows: Mapping[str, Window] = dict.fromkeys(SCENARIO_TYPES, Window(15.0, -3.0))

    def __init__(self, root: Roots, maps: str | Path | None = None, trim_scenes: int = 2) -> None:
        check(NonNegativeInt, "data.trim_scenes", trim_scenes)
        self.roots = as_paths(root)
        self.trim_scenes = trim_scenes
        self.logs = self.find_logs()
        self.has_maps = not without_maps(maps)
        if self.has_maps:
            self.map_index = self._find_map_index(maps)

    def find_logs(self) -> list[Log]:
        paths = find_files(self.roots, "*.db")
        return unique([Log(path.stem, path, side_of(path, self.roots)) for path in paths])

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
        versions = read_json_text(self.map_index)
        try:
            path = self.map_index.parent / name / versions[name]["version"] / "map.gpkg"
        except (KeyError, TypeError) as error:
            raise InputError(
                f"{self.map_index}: gives no version of {name}, the map of {log.name}."
            ) from error
        require_settled(path)
        return path

    def parse_map(self, log: Log, name: str) -> LaneMap:
        # Imported here, as a run that finds its maps stored needs neither shapely nor pyproj.
        from planner.datasets.nuplan.map_layers import read_map

        return read_map(self.map_file(log, name), name)

    def _find_map_index(self, maps: str | Path | None) -> Path:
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
            named = os.environ.get("NUPLAN_MAPS_ROOT")
            above_logs = (above for log in self.logs for above in log.path.parents[:5])
            near = [self.roots[0], *self.roots[0].parents[:4], *above_logs]
            searches = [(folder, _MAP_FOLDERS) for folder in as_paths(named or [])]
            searches += [(folder, _MAP_FOLDERS[1:]) for folder in dict.fromkeys(near)]
        for folder, inner in searches:
            for pattern in inner:
                if found := sorted(folder.glob(pattern + index)):
                    return found[-1]
        folders = [folder for folder, _ in searches]
        raise InputError(
            f"data.maps: no {index} in {some_of(folders, 6)}, nor in a maps/ or nuplan-maps-v1.0/ there. "
            "Give nuPlan's map folder, or data.maps=none to go without maps."
        )
