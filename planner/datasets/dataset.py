"""What every dataset reader provides."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, NamedTuple, TypeVar

import numpy as np

from planner.datasets.marks import frame_marks
from planner.scene.lane_map import LaneMap, is_own_map
from planner.scene.scene import Scene
from planner.support.errors import InputError
from planner.support.fingerprint import fingerprint, methods_behind
from planner.support.hashing import derived_file, file_digest, file_stamp, short_hash
from planner.support.workers import Workers

HISTORY_S = 2.2  # what a simulation shows the planner at its start: nuplan-devkit's 22 steps
_MAPS_KEPT = 16

Content = TypeVar("Content")


@dataclass(frozen=True, slots=True)
class Log:
    """One recording on disk. Its name is no other log's in its dataset."""

    name: str
    path: Path
    split: str | None = None  # train, val or test, where the dataset's own layout says so
    group: str | None = None  # logs that overlap, such as windows of one drive, share one and so a split
    part: tuple[int, ...] = ()  # where it lies in a file that holds several


class Frames(NamedTuple):
    """What is known of a log's frames without reading its objects: a row a frame, ego after ego."""

    map_name: str
    token: np.ndarray  # uint64; users see it as 16 hex digits
    time_us: np.ndarray  # int64
    ego: np.ndarray  # which of the log's egos; most datasets have one, 0
    tags: dict[str, np.ndarray]  # the rows that carry each scenario type
    has_goal: np.ndarray  # bool
    depth: np.ndarray  # how many of the log's scenes lie between the frame and the nearer end of the log
    is_logged: np.ndarray | None = None  # bool: false for a frame that is interpolated from a later one


@dataclass(frozen=True)
class Scenario:
    """A frame of a log, and the window that is simulated around it."""

    log: Log
    ego: int
    token: str
    type: str
    anchor: int  # the frame that the token names
    frames: range  # the frames of the simulation's iterations


class Window(NamedTuple):
    """The stretch of a log that a scenario covers, relative to its anchor."""

    duration_s: float | None  # None runs to the end of the log
    offset_s: float = 0.0


class Dataset(ABC):
    """Logs and their maps. Files are only read, and nothing is written beside them."""

    step_s: ClassVar[float]  # the nominal time between frames
    short_targets: ClassVar[bool] = False  # whether a sample may lack the end of its future
    one_simulation_per_ego: ClassVar[bool] = False  # else any anchor can start one
    simulates_short_logs: ClassVar[bool] = False  # to their end, where no ego lasts for a whole window
    derives_routes: ClassVar[bool] = False  # from the drive, as its logs name none
    trim_scenes: int = 0
    has_maps: bool = True
    roots: list[Path]

    @abstractmethod
    def find_logs(self) -> list[Log]:
        """Sorted by path. Raises InputError when there is none."""

    @abstractmethod
    def frames(self, log: Log) -> Frames: ...

    @abstractmethod
    def read(self, log: Log, ego: int = 0, frames: np.ndarray | None = None) -> Scene:
        """A whole log. With `frames`, the objects and lights of other frames may be left out."""

    @abstractmethod
    def window(self, scenario_type: str) -> Window: ...

    @abstractmethod
    def map_file(self, log: Log, name: str) -> Path | Sequence[Path]:
        """The file or files that a log's map is read from, so that a change is noticed."""

    @abstractmethod
    def parse_map(self, log: Log, name: str) -> LaneMap: ...

    def files(self, log: Log) -> list[Path]:
        """Every file that a log is read from, so that a change to any is noticed."""
        return [log.path]

    def map_files(self, log: Log, name: str) -> list[Path]:
        named = self.map_file(log, name)
        return [Path(path) for path in ([named] if isinstance(named, str | Path) else named)]

    def digest(self, log: Log) -> str:
        """Follows a log's content wherever it is copied."""
        return short_hash(*map(file_digest, self.files(log)))

    def marks(self, log: Log, frames: Frames) -> np.ndarray:
        """What tells its drive from any other, under any name: see `marks.py`."""
        return frame_marks(frames.token, frames.time_us)

    @property
    def index_settings(self) -> object:
        """What `frames` depends on besides the files and the code."""
        return None

    @cached_property
    def logs(self) -> list[Log]:
        return self.find_logs()

    def logs_found_by(self, workers: Workers) -> list[Log]:
        """`logs`. A reader that must read its files through to find them shares that among the workers."""
        return self.logs

    @property
    def layout(self) -> dict[str, str | None]:
        """By log name, the side that the dataset's own folders put it on."""
        return {log.name: log.split for log in self.logs}

    @property
    def groups(self) -> dict[str, str]:
        """By log name, for the logs that are in one."""
        return {log.name: log.group for log in self.logs if log.group}

    def lane_map(self, log: Log, name: str) -> LaneMap:
        """The map called `name`, the `map_name` of a scene of `log`."""
        kept = self.__dict__.setdefault("_kept_maps", {})
        if name not in kept:
            if len(kept) >= _MAPS_KEPT:
                del kept[next(iter(kept))]
            kept[name] = self._load_map(log, name)
        return kept[name]

    def settings_code(self) -> str:
        """The fingerprint of the reader's settings, where they change what is read."""
        return ""

    def code_of(self, *methods: str) -> str:
        """The fingerprint of some of the reader's methods. What was stored from them holds while it stays."""
        known = self.__dict__.setdefault("fingerprints", {})  # workers are handed these
        if methods not in known:
            known[methods] = fingerprint(methods_behind(type(self), *methods))
        return str(known[methods])

    def _load_map(self, log: Log, name: str) -> LaneMap:
        if not self.has_maps:
            from planner.scene.map_builder import build_map  # which imports shapely

            return build_map(name)
        if is_own_map(name, log.name):  # storing half a million would fill the user's home
            return self.parse_map(log, name)
        return _stored_map(
            self.map_files(log, name),
            name,
            self.code_of("parse_map") + self.settings_code(),
            lambda: self.parse_map(log, name),
        )

    def _last_read(self, log: Log, read: Callable[[], Content]) -> Content:
        """What `read` gives, kept for as long as the same, unchanged log is asked for."""
        key = log, [file_stamp(path) for path in self.files(log)]
        kept = self.__dict__.get("_kept_log")
        if kept is None or kept[0] != key:
            kept = self.__dict__["_kept_log"] = key, read()
        return kept[1]

    def __getstate__(self) -> dict:
        # Workers are told their logs, and map the stored maps themselves.
        return {
            key: value for key, value in vars(self).items() if key not in ("logs", "_kept_maps", "_kept_log")
        }


def _stored_map(sources: list[Path], name: str, code: str, parse: Callable[[], LaneMap]) -> LaneMap:
    path = derived_file(
        "maps", ".npz", code, name, [(str(one.resolve()), file_stamp(one)) for one in sources]
    )
    if path is None:
        return parse()
    try:
        return LaneMap.load(path, verify=True)
    except InputError:
        lane_map = parse()
    try:
        lane_map.save(path)
    except OSError:
        return lane_map
    return LaneMap.load(path)


def made_up_tokens(name: str, count: int) -> np.ndarray:
    """Stable tokens for the frames of a dataset that has none."""
    return np.frombuffer(hashlib.shake_128(name.encode()).digest(8 * count), ">u8").astype(np.uint64)
