"""Argoverse 2 motion forecasting: scenarios of 11 s, each with its own piece of map."""

from pathlib import Path

from planner.datasets.argoverse.scenario import read_scenario
from planner.datasets.dataset import Log, Window
from planner.datasets.find_files import Roots, find_files, unique
from planner.datasets.layout import plain_side, side_of
from planner.datasets.recording import Recording
from planner.datasets.track_dataset import TrackDataset
from planner.scene.lane_map import LaneMap


class Argoverse(TrackDataset):
    """The scenario files under `root`. Each is a log, whose ego is the recording car.

    A scenario's map lies beside it, unless `maps` is a folder that holds them all, or "none" to go without.
    """

    pattern = "scenario_*.parquet"

    def __init__(self, root: Roots, maps: str | Path | None = None) -> None:
        super().__init__(root, maps)
        _ = self.logs  # a wrong root is refused here

    def find_logs(self) -> list[Log]:
        logs = []
        for path in find_files(self.roots, self.pattern):
            name = path.stem[len("scenario_") :]
            own = path.parent if path.parent.name == name else path
            logs.append(Log(name, path, side_of(own, self.roots) or plain_side(path.parent.parent)))
        return unique(logs)

    def files(self, log: Log) -> list[Path]:
        return [log.path, self.map_file(log, log.name)] if self.has_maps else [log.path]

    def parse_log(self, log: Log) -> Recording:
        return read_scenario(log)

    def window(self, scenario_type: str) -> Window:
        return Window(None)

    def map_file(self, log: Log, name: str) -> Path:
        path = (self.maps or log.path.parent) / f"log_map_archive_{log.name}.json"
        return path if self.maps or path.exists() else log.path.resolve().with_name(path.name)

    def parse_map(self, log: Log, name: str) -> LaneMap:
        # Imported here, as choosing scenarios needs no shapely.
        from planner.datasets.argoverse.map_archive import read_map

        return read_map(self.map_file(log, name), name)
