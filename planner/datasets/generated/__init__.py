"""Endless made-up roads and traffic. Each world follows from the seed and its number, and is made when it is read."""

from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np

from planner.datasets.dataset import Dataset, Frames, Log, Window, made_up_tokens
from planner.datasets.generated.sensors import FRAMES, TIME_US, record
from planner.datasets.generated.sites import SITES
from planner.datasets.generated.traffic import populate
from planner.datasets.recording import Recording
from planner.scene.lane_map import LaneMap
from planner.scene.scene import STEP_S, Scene
from planner.support.hashing import short_hash
from planner.support.validation import NonNegativeInt, check, whole

_SOURCE = Path(__file__)  # its code is all that it is read from
_SIDES = ("train",) * 8 + ("val", "test")  # in turn
_MOST_WORLDS = 100_000  # for one seed, as all are listed
_KEEPS_LEFT = 0.3  # the share of the worlds


class _World(NamedTuple):
    lane_map: LaneMap
    recording: Recording


class Generated(Dataset):
    """Each of its `worlds` is a log of 20 s with a map of its own. Another `seed` gives other worlds."""

    step_s = STEP_S
    needs_root = False
    short_targets = True
    one_simulation_per_ego = True

    def __init__(self, seed: int = 0, worlds: int = 1000) -> None:
        check(NonNegativeInt, "data.seed", seed)
        check(Annotated[int, whole(1, _MOST_WORLDS)], "data.worlds", worlds)
        self.seed, self.worlds = seed, worlds
        self.roots = [Path("generated")]

    def find_logs(self) -> list[Log]:
        return [
            Log(
                f"world-{self.seed}-{number:05d}",
                _SOURCE,
                _SIDES[number % len(_SIDES)],
                part=(self.seed, number),
            )
            for number in range(self.worlds)
        ]

    def frames(self, log: Log) -> Frames:
        tags, zeros = {_site_of(log): np.arange(FRAMES)}, np.zeros(FRAMES, np.int64)
        return Frames(
            log.name, made_up_tokens(log.name, FRAMES), TIME_US, zeros, tags, np.ones(FRAMES, bool), zeros
        )

    def read(self, log: Log, ego: int = 0, frames: np.ndarray | None = None) -> Scene:
        lane_map, recording = self._last_read(log, lambda: _world_of(log))
        return recording.scene(log.name, lane_map, ego)

    def window(self, scenario_type: str) -> Window:
        return Window(15.0)

    def files(self, log: Log) -> list[Path]:
        return [_SOURCE]

    @property
    def index_settings(self) -> object:
        return self.code_of("read")  # as the digests that an index keeps depend on it

    def map_file(self, log: Log, name: str) -> Path:
        return _SOURCE

    def parse_map(self, log: Log, name: str) -> LaneMap:
        return self._last_read(log, lambda: _world_of(log)).lane_map

    def digest(self, log: Log) -> str:
        return short_hash(log.name, self.code_of("read"))


def _site_of(log: Log) -> str:
    shares = np.cumsum([site.share for site in SITES.values()])
    return list(SITES)[shares.searchsorted(np.random.default_rng(log.part).uniform(0, shares[-1]))]


def _world_of(log: Log) -> _World:
    rng, site, traffic = np.random.default_rng([*log.part, 1]), SITES[_site_of(log)], None
    while traffic is None:
        network = site.lay_out(rng)
        traffic = populate(network, rng)
    # Some maps lack limits. On some everyone speeds, and on some nobody could reach the limit.
    low_mps = max(rng.uniform(0.45, 0.9) * network.limit_mps, 5)
    high_mps = max(rng.uniform(15, 23), network.limit_mps)
    posted = (
        rng.choice([network.limit_mps, np.nan, low_mps, high_mps], p=[0.5, 0.1, 0.2, 0.2]) / network.limit_mps
    )
    lane_map = network.lane_map(log.name, posted, rng.choice([0, 0.15, 0.4]), rng)
    is_mirrored = rng.random() < _KEEPS_LEFT
    return _World(lane_map.mirrored if is_mirrored else lane_map, record(network, traffic, is_mirrored, rng))
