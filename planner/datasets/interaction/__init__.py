"""INTERACTION: tracks filmed at junctions, roundabouts and merges, with Lanelet2 maps."""

import re
from pathlib import Path

import numpy as np

from planner.datasets.dataset import Dataset, Frames, Log, Window, made_up_tokens
from planner.datasets.discovery import Roots, as_paths, find_files, split_of, unique, without_maps
from planner.datasets.interaction.recording import Recording, read_recording
from planner.datasets.matching import driven_blocks
from planner.datasets.tracked_ego import STEP_S, STEP_US, ego_states, scenario_tags, vehicle_of
from planner.scene.lane_map import LaneMap
from planner.scene.scene import Lights, Routes, Scene
from planner.support.errors import InputError
from planner.support.text import read_text

_REAR_AXLE_SHARE = 0.26  # of the length, behind the centre: where the training tracks slip least sideways
_LEVELS_SEARCHED = 4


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
        self.maps = None if without_maps(maps) else self._find_maps(maps)

    def find_logs(self) -> list[Log]:
        paths = find_files(self.roots, "vehicle_tracks_*.csv")
        listed = {folder: _validation_list(folder) for folder in {path.parent for path in paths}}
        logs = []
        for path in paths:
            name, validation = _log_name(_site(path), path.stem), listed[path.parent]
            side = None if validation is None else "val" if name in validation else "train"
            logs.append(Log(name, path, split_of(path.parent) or side))
        return unique(logs)

    def files(self, log: Log) -> list[Path]:
        optional = _pedestrian_file(log), self.map_file(log, _site(log.path))
        return [log.path, *filter(None, optional)]

    def frames(self, log: Log) -> Frames:
        recording, none = self._recording(log), [np.empty(0, np.int64)]
        egos = recording.egos
        frames = recording.frame_of_row[np.concatenate([*none, *egos.values()])]
        tokens = [made_up_tokens(f"{log.name}/{recording.track_ids[ego]}", len(egos[ego])) for ego in egos]
        return Frames(
            _site(log.path),
            np.concatenate([np.empty(0, np.uint64), *tokens]),
            (recording.first_frame_id + frames) * STEP_US,
            np.repeat(np.array(list(egos), np.int64), [len(rows) for rows in egos.values()]),
            scenario_tags(list(map(recording.track, egos)), frames, recording.objects),
            np.ones(len(frames), bool),
            np.zeros(len(frames), np.int64),
        )

    def read(self, log: Log, ego: int = 0, frames: np.ndarray | None = None) -> Scene:
        recording, site = self._recording(log), _site(log.path)
        if ego not in recording.egos:
            raise InputError(f"{log.path}: track number {ego} is no car with a long enough track.")
        track, seen = recording.track(ego), recording.frame_of_row[recording.egos[ego]]
        vehicle = vehicle_of(track[0, 5], track[0, 6], _REAR_AXLE_SHARE)
        states, objects = ego_states(track, vehicle.rear_axle_to_center_m), recording.objects.take(seen)
        route = driven_blocks(self.lane_map(log, site), track[:, :3])
        return Scene(
            log.name,
            site,
            STEP_S,
            (recording.first_frame_id + seen) * STEP_US,
            states,
            objects.where(objects.track != ego),
            recording.track_ids,
            Lights.none(len(seen)),
            Routes.single(len(seen), route, states[-1, :3]),
            vehicle,
            recording.repairs_for(ego),
        )

    def window(self, scenario_type: str) -> Window:
        return Window(15.0)

    def map_file(self, log: Log, name: str) -> Path | None:
        return self.maps and self.maps / f"{name}.osm"

    def parse_map(self, log: Log, name: str) -> LaneMap:
        # Imported here, as a run that finds its maps stored needs neither shapely nor pyproj.
        from planner.datasets.interaction.lanelets import read_map
        from planner.scene.map_builder import build_map

        path = self.map_file(log, name)
        return build_map(name) if path is None else read_map(path, name)

    def _recording(self, log: Log) -> Recording:
        """The last one read is kept, since its egos are read one after another."""
        return self._last_read(log, lambda: read_recording(log.path, _pedestrian_file(log)))

    def _find_maps(self, maps: str | Path | None) -> Path:
        if maps:
            (given,) = as_paths(maps)
            folders = [given.parent] if given.is_file() else [given, given / "maps"]
        else:
            first = self.logs[0].path
            above = dict.fromkeys(
                [*first.parents[:_LEVELS_SEARCHED], *first.resolve().parents[:_LEVELS_SEARCHED]]
            )
            folders = [folder / "maps" for folder in above]
        for folder in folders:
            if any(folder.glob("*.osm")):
                return folder
        raise InputError(
            f"data.maps: no .osm file in {', '.join(map(str, folders))}. "
            "Give INTERACTION's map folder, or data.maps=none to go without maps."
        )


def _site(path: Path) -> str:
    """The name of a track file's folder, past a folder such as `train`."""
    return (path.parents[1] if split_of(path.parent) else path.parent).name


def _log_name(site: str, stem: str) -> str:
    return f"{site}_{stem[len('vehicle_tracks_') :]}"


def _pedestrian_file(log: Log) -> Path | None:
    path = log.path.with_name("pedestrian" + log.path.name[len("vehicle") :])
    return path if path.is_symlink() or path.exists() else None


def _validation_list(folder: Path) -> set[str] | None:
    """The logs named by the list above a folder: a site on a line, then its track files."""
    above = [*folder.parents[:2], *folder.resolve().parents[:2]]
    path = next((path for parent in above for path in sorted(parent.glob("validation-set-list*.txt"))), None)
    if path is None:
        return None
    site, names = "", set()
    for word in re.findall(r"[^\s,;\"']+", read_text(path)):
        if word.lower().startswith("vehicle_tracks_"):
            names.add(_log_name(site, word.removesuffix(".csv")))
        else:
            site = word
    return names
