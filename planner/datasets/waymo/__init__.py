"""Waymo Open Motion: shards of `Scenario` records, each 9 or 20 s of traffic with its own map."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from planner.datasets.dataset import Frames, Log
from planner.datasets.find_files import Roots, find_files
from planner.datasets.recording import Recording
from planner.datasets.track_dataset import Egos, TrackDataset
from planner.datasets.waymo.listing import PATTERN, find_scenarios
from planner.datasets.waymo.scenario import Scenario
from planner.datasets.waymo.tfrecord import Place, read_record
from planner.scene.lane_map import LaneMap
from planner.support.errors import InputError
from planner.support.hashing import short_hash
from planner.support.validation import require
from planner.support.workers import Workers


class Waymo(TrackDataset):
    """The shards under `root`. Each record is a log, named by its scenario's id.

    Its ego is the recording car and, with `egos="all"`, every other vehicle that drives for long enough.
    `maps` may be "none", to go without.
    """

    pattern = PATTERN

    def __init__(self, root: Roots, maps: str | Path | None = None, egos: Egos = "recording") -> None:
        super().__init__(root, maps, egos)
        require(self.maps is None, "data.maps", maps, "can only be none, as each record holds its map")
        find_files(self.roots, PATTERN)  # a wrong root is refused here
        self._workers, self._faults = Workers(None), dict[str, str]()

    def logs_found_by(self, workers: Workers) -> list[Log]:
        self._workers = workers
        try:
            return self.logs
        finally:
            self._workers = Workers(None)  # the others may hold processes, which cannot be sent on

    def find_logs(self) -> list[Log]:
        logs, self._faults = find_scenarios(self.roots, self._workers)
        return logs

    def marks(self, log: Log, frames: Frames) -> np.ndarray:
        """A record holds its id, so one with another id may be of the same drive, but is no copy."""
        marks = super().marks(log, frames)
        marks[0] = int(short_hash(log.name, int(marks[0])), 16)
        return marks

    def digest(self, log: Log) -> str:
        return short_hash(log.name, log.part[1:])

    def parse_log(self, log: Log) -> Recording:
        if log.name in self._faults:
            raise InputError(self._faults[log.name])
        try:
            return _scenario(log).recording
        except InputError as error:
            raise InputError(
                f"{log.path}: scenario {log.name}: {str(error).removeprefix(f'{log.path}: ')}"
            ) from error

    def map_file(self, log: Log, name: str) -> Path:
        return log.path

    def parse_map(self, log: Log, name: str) -> LaneMap:
        # Imported here, as choosing scenarios needs neither shapely nor scipy.
        from planner.datasets.waymo.roads import read_map

        scenario, ego = _scenario(log), name.removesuffix(log.name).removesuffix(":")
        return read_map(scenario, name, scenario.level_of(int(ego or 0)) if scenario.has_heights else None)

    def _seen_by(self, log: Log, ego: int) -> Recording:
        """Where roads pass over each other, each further ego has a map of its own level, called `ego:log`."""
        recording, scenario = self._recording(log), _scenario(log)
        if ego not in recording.egos:
            return recording
        level = scenario.level_of(ego)
        has_own_level = ego > 0 and (level or scenario.level_of(0))
        return replace(scenario.seen_by(ego, level), map_name=f"{ego}:{log.name}" if has_own_level else None)


@lru_cache(maxsize=1)
def _scenario(log: Log) -> Scenario:
    """Its tracks and its map are read one after the other. A log's `part` holds its checksum."""
    return Scenario(read_record(log.path, Place(*log.part)))
