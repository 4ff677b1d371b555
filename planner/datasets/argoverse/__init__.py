"""Argoverse 2 motion forecasting: scenarios of 11 s, each with its own piece of map."""

from pathlib import Path

import numpy as np

from planner.datasets.argoverse.scenario import VEHICLE, Tracks, read_tracks
from planner.datasets.dataset import Dataset, Frames, Log, Window, made_up_tokens
from planner.datasets.find_files import Roots, as_paths, find_files, unique, without_maps
from planner.datasets.layout import plain_side, side_of
from planner.datasets.matching import driven_route
from planner.datasets.tracked_ego import scenario_tags
from planner.scene.frames import moved_ahead
from planner.scene.lane_map import LaneMap
from planner.scene.scene import STEP_S, Lights, Scene


class Argoverse(Dataset):
    """The scenario files under `root`. Each is a log, whose ego is the recording car.

    A scenario's map lies beside it, unless `maps` is a folder that holds them all, or "none" to go without.
    """

    step_s = STEP_S
    short_targets = True
    one_simulation_per_ego = True

    def __init__(self, root: Roots, maps: str | Path | None = None) -> None:
        self.roots = as_paths(root)
        self.logs = self.find_logs()
        self.has_maps = not without_maps(maps)
        self.maps = as_paths(maps)[0] if maps and self.has_maps else None

    def find_logs(self) -> list[Log]:
        logs = []
        for path in find_files(self.roots, "scenario_*.parquet"):
            name = path.stem[len("scenario_") :]
            own = path.parent if path.parent.name == name else path
            logs.append(Log(name, path, side_of(own, self.roots) or plain_side(path.parent.parent)))
        return unique(logs)

    def files(self, log: Log) -> list[Path]:
        return [log.path, *filter(None, [self.map_file(log, log.name)])]

    def frames(self, log: Log) -> Frames:
        tracks = read_tracks(log.path)
        count = len(tracks.time_us)
        return Frames(
            _map_name(log, tracks),
            made_up_tokens(log.name, count),
            tracks.time_us,
            np.zeros(count, np.int64),
            scenario_tags([tracks.ego], np.arange(count), tracks.objects),
            np.full(count, self.has_maps),
            np.zeros(count, np.int64),
        )

    def read(self, log: Log, ego: int = 0, frames: np.ndarray | None = None) -> Scene:
        tracks = read_tracks(log.path)
        count, name = len(tracks.time_us), _map_name(log, tracks)
        centers = moved_ahead(tracks.ego, VEHICLE.rear_axle_to_center_m)
        routes = driven_route(self.lane_map(log, name), centers)
        return Scene(
            log.name,
            name,
            STEP_S,
            tracks.time_us,
            tracks.ego,
            tracks.objects,
            tracks.track_ids,
            Lights.none(count),
            routes,
            VEHICLE,
            tracks.repairs,
        )

    def window(self, scenario_type: str) -> Window:
        return Window(None)

    def map_file(self, log: Log, name: str) -> Path | None:
        if not self.has_maps:
            return None
        folder = self.maps or log.path.parent
        path = folder / f"log_map_archive_{log.name}.json"
        return path if self.maps or path.exists() else log.path.resolve().with_name(path.name)

    def parse_map(self, log: Log, name: str) -> LaneMap:
        # Imported here, as choosing scenarios needs no shapely.
        from planner.datasets.argoverse.map_archive import read_map
        from planner.scene.map_builder import build_map

        path = self.map_file(log, name)
        return build_map(name) if path is None else read_map(path, name)

    def _load_map(self, log: Log, name: str) -> LaneMap:
        # A map serves one short log, and storing a quarter of a million would fill the user's home.
        return self.parse_map(log, name)


def _map_name(log: Log, tracks: Tracks) -> str:
    return f"{tracks.city}:{log.name}"
