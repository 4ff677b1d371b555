"""The base of readers whose logs are tracks and lanes. All else that nuPlan records is derived for them."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np

from planner.datasets.dataset import Dataset, Frames, Log, Window, made_up_tokens
from planner.datasets.find_files import Roots, as_paths, find_files, unique, without_maps
from planner.datasets.layout import side_of
from planner.datasets.marks import track_marks
from planner.datasets.recording import Recording
from planner.datasets.selection.splits import SIDES
from planner.datasets.tracked_ego import scenario_tags
from planner.scene.lane_map import LaneMap
from planner.scene.scene import STEP_S, Scene
from planner.support.errors import InputError, describe
from planner.support.fingerprint import fingerprint, methods_behind
from planner.support.plugins import given_arguments
from planner.support.validation import check

Egos = Literal["recording", "all"]

# They say where the files are and which drives are wanted, and change nothing of what is read.
_NOT_SETTINGS = ("root", "roots", "maps", "has_maps", "egos", "logs", "fingerprints")


class TrackDataset(Dataset):
    """The base of your own reader. It sets `pattern`, and defines `parse_log`, `map_file` and `parse_map`.

    Further arguments of its constructor are `data.*` keys. `maps` is for its own use, or "none" to go without.
    Where a log has a recording car, that is its only ego, unless `egos` is "all".
    """

    pattern: ClassVar[str] = "*"  # the names of the files under `root` that are a log each

    step_s = STEP_S
    short_targets = True
    one_simulation_per_ego = True
    simulates_short_logs = True
    derives_routes = True
    _arguments: dict[str, Any]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        dataset = super().__new__(cls)
        dataset._arguments = given_arguments(cls, arguments, keywords)
        return dataset

    def __init__(self, root: Roots, maps: str | Path | None = None, egos: Egos = "recording") -> None:
        check(Egos, "data.egos", egos)
        self.roots, self.egos, self.has_maps = as_paths(root), egos, not without_maps(maps)
        self.maps = as_paths(maps)[0] if maps and self.has_maps else None

    def find_logs(self) -> list[Log]:
        """By default a log a file, named by its stem, and on the side of a folder such as `val` above it."""
        paths = find_files(self.roots, self.pattern.lower())
        return unique([Log(path.stem, path, side_of(path, self.roots)) for path in paths])

    @abstractmethod
    def parse_log(self, log: Log) -> Recording:
        """If it reads more than `log.path`, also define `files`."""

    def map_file(self, log: Log, name: str) -> Path | Sequence[Path]:
        raise InputError(f"data: {type(self).__name__} defines no map_file. Add it, or give data.maps=none.")

    def parse_map(self, log: Log, name: str) -> LaneMap:
        raise InputError(f"data: {type(self).__name__} defines no parse_map. Add it, or give data.maps=none.")

    @cached_property
    def logs(self) -> list[Log]:
        kind, named = type(self).__name__, dict[str, Log]()
        if not hasattr(self, "roots"):
            raise InputError(f"data: {kind}.__init__ must call super().__init__(root).")
        for log in self.find_logs():
            if not (isinstance(log, Log) and isinstance(log.name, str) and isinstance(log.path, Path)):
                raise InputError(f"data: {kind}.find_logs must give a Log(text, Path) for each, not {log!r}.")
            if log.split not in (None, *SIDES):
                raise InputError(f"{log.path}: its split must be train, val or test, not {log.split!r}.")
            if not (log.group is None or (isinstance(log.group, str) and log.group)):
                raise InputError(f"{log.path}: its group must be text, not {log.group!r}.")
            if (other := named.setdefault(log.name, log)) is not log:
                raise InputError(f"{other.path} and {log.path}: both give a log called {log.name}.")
        if not named:
            raise InputError(f"data.root={self.roots[0]}: {kind}.find_logs found no log.")
        return list(named.values())

    def frames(self, log: Log) -> Frames:
        recording, none = self._recording(log), [np.empty(0, np.int64)]
        takes_all = self.egos == "all" or not recording.has_recording_car
        egos = {number: ego for number, ego in recording.egos.items() if takes_all or number == 0}
        frames = np.concatenate([*none, *(ego.frames for ego in egos.values())])
        tokens = [
            made_up_tokens(f"{log.name}/{ego.name}".removesuffix("/"), len(ego.frames))
            for ego in egos.values()
        ]
        is_logged = [
            np.ones(len(ego.frames)) if ego.is_logged is None else ego.is_logged for ego in egos.values()
        ]
        return Frames(
            recording.map_name or log.name,
            np.concatenate([np.empty(0, np.uint64), *tokens]),
            recording.time_us[frames],
            np.repeat(np.array(list(egos), np.int64), [len(ego.frames) for ego in egos.values()]),
            scenario_tags([ego.motion for ego in egos.values()], frames, recording.objects),
            np.full(len(frames), self.has_maps),
            np.zeros(len(frames), np.int64),
            np.concatenate([*none, *is_logged]).astype(bool),
        )

    def marks(self, log: Log, frames: Frames) -> np.ndarray:
        recording = self._recording(log)  # its tokens are made from its name, so they tell nothing
        return track_marks(recording.positions(), recording.objects, recording.lights)

    def read(self, log: Log, ego: int = 0, frames: np.ndarray | None = None) -> Scene:
        recording = self._seen_by(log, ego)
        return recording.scene(log.name, self.lane_map(log, recording.map_name or log.name), ego)

    def window(self, scenario_type: str) -> Window:
        return Window(15.0)

    @property
    def index_settings(self) -> object:
        return self.egos, self.has_maps

    def settings_code(self) -> str:
        """Its arguments and public attributes, as they were before it read anything."""
        known = self.__dict__.setdefault("fingerprints", {})
        if "settings" not in known:
            public = {name: value for name, value in vars(self).items() if name[0] != "_"}
            settings = [
                sorted((name, value) for name, value in table.items() if name not in _NOT_SETTINGS)
                for table in (self._arguments, public)
            ]
            known["settings"] = fingerprint(methods_behind(type(self), "__init__"), settings, with_ours=False)
        return str(known["settings"])

    def _seen_by(self, log: Log, ego: int) -> Recording:
        return self._recording(log)

    def _recording(self, log: Log) -> Recording:
        """The last one read is kept, since its egos are read one after another."""
        return self._last_read(log, lambda: _parsed(Recording, log.path, self.parse_log, log))

    def _load_map(self, log: Log, name: str) -> LaneMap:
        source = self.map_files(log, name)[0] if self.has_maps else log.path
        lane_map = _parsed(LaneMap, source, super()._load_map, log, name)
        if lane_map.name != name:
            raise InputError(f"{source}: parse_map must call its map {name!r}, not {lane_map.name!r}.")
        return lane_map


def _parsed(kind: type, source: Path, parse: Any, *arguments: Any) -> Any:
    """An error in a reader says which file it met."""
    try:
        parsed = parse(*arguments)
    except MemoryError:
        raise
    except Exception as error:
        if isinstance(error, InputError) and str(source.parent) in str(error):  # it names one already
            raise
        raise InputError(f"{source}: {describe(error)}") from error
    if not isinstance(parsed, kind):
        raise InputError(
            f"{source}: its reader must return a {kind.__name__}, not a {type(parsed).__name__}."
        )
    return parsed
