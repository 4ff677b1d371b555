"""INTERACTION: tracks filmed at junctions, roundabouts and merges, with Lanelet2 maps."""

from dataclasses import replace
from pathlib import Path

from planner.datasets.dataset import Log
from planner.datasets.find_files import Roots
from planner.datasets.interaction.download import (
    case_of,
    find_maps,
    find_recordings,
    pedestrian_file,
    site_of,
)
from planner.datasets.interaction.track_file import has_cases, read_case, read_recording
from planner.datasets.recording import Recording
from planner.datasets.track_dataset import TrackDataset
from planner.scene.lane_map import LaneMap


class Interaction(TrackDataset):
    """The recordings under `root`. Each is a log, and each car with a long enough track is one of its egos.

    `maps` is the folder of `<site>.osm` files, or "none" to go without maps. By default it is a folder `maps`
    near the recordings.
    """

    pattern = "vehicle_tracks_*.csv"
    simulates_short_logs = False  # the cases of version 1.2 last 4 s

    def __init__(self, root: Roots, maps: str | Path | None = None) -> None:
        super().__init__(root, maps)
        paths = [log.path for log in self.logs]
        self._site_maps = find_maps(paths, maps) if self.has_maps else {}

    def find_logs(self) -> list[Log]:
        return find_recordings(self.roots)

    def files(self, log: Log) -> list[Path]:
        optional = pedestrian_file(log.path), self.map_file(log, site_of(log.path)) if self.has_maps else None
        return [log.path, *filter(None, optional)]

    def parse_log(self, log: Log) -> Recording:
        if has_cases(log.path):
            recording = read_case(log.path, case_of(log))
        else:
            recording = read_recording(log.path, pedestrian_file(log.path))
        return replace(recording, map_name=site_of(log.path))

    def map_file(self, log: Log, name: str) -> Path:
        return self._site_maps[site_of(log.path)].with_name(f"{name}.osm")

    def parse_map(self, log: Log, name: str) -> LaneMap:
        # Imported here, as a run that finds its maps stored needs neither shapely nor pyproj.
        from planner.datasets.interaction.lanelets import read_map

        return read_map(self.map_file(log, name), name)
