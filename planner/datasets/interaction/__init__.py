"""INTERACTION: tracks filmed at junctions, roundabouts and merges, with Lanelet2 maps."""

from pathlib import Path

import numpy as np

from planner.datasets.dataset import Dataset, Frames, Log, Window, made_up_tokens
from planner.datasets.find_files import Roots, as_paths, without_maps
from planner.datasets.interaction.download import (
    case_of,
    find_maps,
    find_recordings,
    pedestrian_file,
    site_of,
)
from planner.datasets.interaction.recording import Recording, read_case, read_recording
from planner.datasets.interaction.track_file import has_cases
from planner.datasets.matching import driven_route
from planner.datasets.tracked_ego import ego_states, scenario_tags, vehicle_of
from planner.scene.lane_map import LaneMap
from planner.scene.scene import STEP_S, STEP_US, Lights, Scene
from planner.support.errors import InputError

_REAR_AXLE_SHARE = 0.26  # of the length, behind the centre: where the training tracks slip least sideways


class Interaction(Dataset):
    """The recordings under `root`. Each is a log, and each car with a long enough track is one of its egos.

    `maps` is the folder of `<site>.osm` files, or "none" to go without maps. By default it is a folder `maps`
    near the recordings.
    """

    step_s = STEP_S
    short_targets = True
    one_simulation_per_ego = True

    def __init__(self, root: Roots, maps: str | Path | None = None) -> None:
        self.roots = as_paths(root)
        self.logs = self.find_logs()
        self.maps = None if without_maps(maps) else find_maps([log.path for log in self.logs], maps)

    def find_logs(self) -> list[Log]:
        return find_recordings(self.roots)

    def files(self, log: Log) -> list[Path]:
        optional = pedestrian_file(log.path), self.map_file(log, site_of(log.path))
        return [log.path, *filter(None, optional)]

    def frames(self, log: Log) -> Frames:
        recording, none = self._recording(log), [np.empty(0, np.int64)]
        egos = recording.egos
        frames = recording.frame_of_row[np.concatenate([*none, *egos.values()])]
        tokens = [made_up_tokens(f"{log.name}/{recording.track_ids[ego]}", len(egos[ego])) for ego in egos]
        return Frames(
            site_of(log.path),
            np.concatenate([np.empty(0, np.uint64), *tokens]),
            (recording.first_frame_id + frames) * STEP_US,
            np.repeat(np.array(list(egos), np.int64), [len(rows) for rows in egos.values()]),
            scenario_tags(list(map(recording.track, egos)), frames, recording.objects),
            np.full(len(frames), self.maps is not None),
            np.zeros(len(frames), np.int64),
        )

    def read(self, log: Log, ego: int = 0, frames: np.ndarray | None = None) -> Scene:
        recording, site = self._recording(log), site_of(log.path)
        if ego not in recording.egos:
            raise InputError(f"{log.path}: track number {ego} is no car with a long enough track.")
        track, seen = recording.track(ego), recording.frame_of_row[recording.egos[ego]]
        vehicle = vehicle_of(track[0, 5], track[0, 6], _REAR_AXLE_SHARE)
        states, objects = ego_states(track, vehicle.rear_axle_to_center_m), recording.objects.take(seen)
        routes = driven_route(self.lane_map(log, site), track[:, :3])
        return Scene(
            log.name,
            site,
            STEP_S,
            (recording.first_frame_id + seen) * STEP_US,
            states,
            objects.where(objects.track != ego),
            recording.track_ids,
            Lights.none(len(seen)),
            routes,
            vehicle,
            recording.repairs_for(ego),
        )

    def window(self, scenario_type: str) -> Window:
        return Window(15.0)

    def map_file(self, log: Log, name: str) -> Path | None:
        return None if self.maps is None else self.maps[site_of(log.path)].with_name(f"{name}.osm")

    def parse_map(self, log: Log, name: str) -> LaneMap:
        # Imported here, as a run that finds its maps stored needs neither shapely nor pyproj.
        from planner.datasets.interaction.lanelets import read_map
        from planner.scene.map_builder import build_map

        path = self.map_file(log, name)
        return build_map(name) if path is None else read_map(path, name)

    def _recording(self, log: Log) -> Recording:
        """The last one read is kept, since its egos are read one after another."""

        def read() -> Recording:
            if has_cases(log.path):
                return read_case(log.path, case_of(log))
            return read_recording(log.path, pedestrian_file(log.path))

        return self._last_read(log, read)
