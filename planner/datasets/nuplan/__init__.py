"""nuPlan: SQLite logs and GeoPackage maps."""

import os
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

import numpy as np

from planner.datasets.dataset import Dataset, Frames, Log, Window
from planner.datasets.discovery import Roots, as_paths, find_files, split_of, unique, without_maps
from planner.datasets.nuplan.log import STEP_S, LogFile
from planner.scene.lane_map import LaneMap
from planner.scene.scene import Scene, Vehicle
from planner.support.errors import InputError
from planner.support.text import read_json_text

SCENARIO_TYPES = tuple(files(__name__).joinpath("scenario_types.txt").read_text().split())
_MAP_INDEX = "nuplan-maps-v*.json"


class NuPlan(Dataset):
    """nuPlan logs under `root`.

    `maps` is the map folder or its index file, or "none" to go without maps. By default it is looked for in
    `$NUPLAN_MAPS_ROOT` and in a folder `maps` near the logs. `trim_scenes` scenes at each end of a log give
    no scenarios. The attributes `vehicle` and `windows`, by scenario type, may be replaced.
    """

    step_s = STEP_S
    vehicle: Vehicle = Vehicle()
    windows: Mapping[str, Window] = dict.fromkeys(SCENARIO_TYPES, Window(15.0, -3.0))

    def __init__(self, root: Roots, maps: str | Path | None = None, trim_scenes: int = 2) -> None:
        if trim_scenes < 0:
            raise InputError(f"data.trim_scenes={trim_scenes}: must not be negative.")
        self.roots = as_paths(root)
        self.trim_scenes = trim_scenes
        self.logs = self.find_logs()
        self.map_index = None if without_maps(maps) else self._find_map_index(maps)

    def find_logs(self) -> list[Log]:
        return unique(
            [Log(path.stem, path, split_of(path.parent)) for path in find_files(self.roots, "*.db")]
        )

    def frames(self, log: Log) -> Frames:
        return LogFile(log.path).frames()

    def read(self, log: Log, ego: int = 0, frames: np.ndarray | None = None) -> Scene:
        return self._last_read(log, lambda: LogFile(log.path)).read(log.name, self.vehicle, frames)

    def window(self, scenario_type: str) -> Window:
        return self.windows.get(scenario_type, Window(20.0))

    def map_file(self, log: Log, name: str) -> Path | None:
        if self.map_index is None:
            return None
        versions = read_json_text(self.map_index)
        try:
            return self.map_index.parent / name / versions[name]["version"] / "map.gpkg"
        except (KeyError, TypeError) as error:
            raise InputError(
                f"{self.map_index}: gives no version of {name}, the map of {log.name}."
            ) from error

    def parse_map(self, log: Log, name: str) -> LaneMap:
        # Imported here, as a run that finds its maps stored needs neither shapely nor pyproj.
        from planner.datasets.nuplan.map_layers import read_map
        from planner.scene.map_builder import build_map

        path = self.map_file(log, name)
        return build_map(name) if path is None else read_map(path, name)

    def _find_map_index(self, maps: str | Path | None) -> Path:
        if maps:
            (given,) = as_paths(maps)
            if given.is_file() and given.suffix == ".json":
                return given
            folders = [given, given / "maps", *given.parents[:3]]
        else:
            near = [self.roots[0], *self.roots[0].parents[:4]]
            named = os.environ.get("NUPLAN_MAPS_ROOT")
            folders = [*(as_paths(named) if named else []), *(folder / "maps" for folder in near)]
        for folder in folders:
            if found := sorted(folder.glob(_MAP_INDEX)):
                return found[-1]
        raise InputError(
            f"data.maps: no {_MAP_INDEX} in {', '.join(map(str, folders))}. "
            "Give nuPlan's map folder, or data.maps=none to go without maps."
        )
