"""The scenarios that are in memory. As the steps go by, the others stream through."""

import math
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np

from planner.datasets.dataset import HISTORY_S, Dataset, Scenario
from planner.datasets.fit import start_fault
from planner.envs.scenario_data import Preparation, PreparedScenario
from planner.simulation import Episode
from planner.simulation.episode import read_episodes, reading_order, warn_of_failures
from planner.simulation.state import Size
from planner.support.errors import InputError, describe
from planner.support.kernel_lists import copied, item_at, put, repeated

STEPS_A_SCENARIO = 10_000  # driven for each that is read, which keeps reading to a small share of the time
_COST_OF_VEHICLES = (
    16  # how many times longer a scenario takes to read if every vehicle needs a reference line
)
_LARGEST_GROUP = 64  # scenarios of one log that are read together
_LEAST_GROUPS = 16  # in memory at once
_GOLDEN_SHARE = 0.618  # its multiples spread evenly round a circle


def scenarios_streamed(steps: int, shares_worlds: bool) -> int:
    """How many come into memory while the slots take some steps in all."""
    return steps // (STEPS_A_SCENARIO * (_COST_OF_VEHICLES if shares_worlds else 1))


class Pool:
    """A window on the scenarios, in a seeded order in which the logs take turns. Each is read when first needed.

    `logs` numbers each scenario's log, in the order of their turns. `scenario_at` gives the scenario that was read
    into each entry of the window, or -1.
    """

    def __init__(
        self,
        scenarios: Sequence[Scenario],
        logs: np.ndarray,
        source: Dataset | Sequence[Episode],
        capacity: int,
        preparation: Preparation,
        seed: int,
    ) -> None:
        self.scenarios, self._logs, self._source, self._preparation = scenarios, logs, source, preparation
        self.streams, self.capacity = len(logs) > capacity, min(capacity, len(logs))
        self._group = int(np.clip(capacity // max(len(np.unique(logs)), _LEAST_GROUPS), 1, _LARGEST_GROUP))
        self._order = _in_turns(logs, self._group, seed) if self.streams else np.arange(len(logs))
        self._first, self._wanted = 0, self._order[: self.capacity]
        self.size = Size()  # that any scenario read so far needs
        self._start_reading()

    def _start_reading(self) -> None:
        self.scenario_at = np.full(self.capacity, -1)
        self._read_as = np.full(self.capacity, -1)  # what was tried, readable or not
        self.lists: list[Any] = []  # for kernels: one of tasks, and one of scenario data for each mode
        entries = np.arange(self.capacity)
        for some in entries[:, None] if self.streams else [entries]:
            if len(self.readable(some, alone=True)):  # the first gives the lists their types
                break

    def __getstate__(self) -> dict[str, Any]:
        """Another process reads the scenarios for itself."""
        return vars(self) | {"lists": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_reading()

    def __deepcopy__(self, _: object) -> "Pool":
        """Copies share what has been read, as nothing writes to it."""
        twin = object.__new__(Pool)
        vars(twin).update(vars(self), scenario_at=self.scenario_at.copy(), _read_as=self._read_as.copy())
        twin.lists = list(map(copied, self.lists))
        return twin

    def start_for(self, seed: int) -> int:
        """Where in the order a seed starts. Consecutive seeds start far apart, and in time at every scenario."""
        total = len(self._order)
        stride = next(one for one in count(round(_GOLDEN_SHARE * total)) if math.gcd(one, total) == 1)
        return seed * stride % total

    def move(self, start: int, steps: int) -> None:
        """Puts the window where it is some steps after a start."""
        groups = scenarios_streamed(steps, True in self._preparation.traffics) // self._group
        if self.streams and (first := start + groups * self._group) != self._first:
            rows = self._order.take(np.arange(first, first + self.capacity) % len(self._order))
            self._first, self._wanted = first, np.roll(rows, first % self.capacity)

    def readable(self, entries: np.ndarray, alone: bool = False) -> np.ndarray:
        """Those of some entries whose scenarios can be read. Unless `alone`, others of their logs are read too."""
        unread = entries[self._wanted[entries] != self._read_as[entries]]
        if len(unread) and not alone:
            logs = self._logs[self._wanted]
            unread = np.flatnonzero(np.isin(logs, logs[unread]) & (self._wanted != self._read_as))
        if len(unread):
            orders = [reading_order(self.scenarios[row]) for row in self._wanted[unread].tolist()]
            self._read(unread[sorted(range(len(unread)), key=orders.__getitem__)])
        entries = entries[self.scenario_at[entries] >= 0]
        if not len(entries) and self.scenario_at.max() < 0 and np.array_equal(self._wanted, self._read_as):
            raise InputError(f"No scenario can be read and driven, such as {self._failure}")
        return entries

    def prepared(self, row: int) -> PreparedScenario:
        """A scenario that has been read before, whether or not it is still in memory."""
        if len(entries := np.flatnonzero(self.scenario_at == row)):
            task, *modes = (item_at(items, entries[0]) for items in self.lists)
            return PreparedScenario(task, modes)
        (episode,) = self._episodes([row])
        if isinstance(episode, Exception):
            raise episode
        return PreparedScenario.of(episode, self._preparation)

    def _read(self, entries: np.ndarray) -> None:
        rows, failures = self._wanted[entries].tolist(), {}
        self._read_as[entries] = self.scenario_at[entries] = -1
        for entry, row, episode in zip(entries.tolist(), rows, self._episodes(rows), strict=True):
            if isinstance(episode, Exception):
                name, reason = (
                    self.scenarios[row].log.name,
                    f"{self.scenarios[row].token}: {describe(episode)}",
                )
                failures[name], self._failure = f"scenario {reason}", f"{name}/{reason}"
            else:
                prepared = PreparedScenario.of(episode, self._preparation)
                parts = prepared.task, *prepared.modes
                self.lists = self.lists or [repeated(part, self.capacity) for part in parts]
                for items, part in zip(self.lists, parts, strict=True):
                    put(items, entry, part)
                self.scenario_at[entry], self.size = row, Size.around([self.size, prepared.size])
            self._read_as[entry] = row
        warn_of_failures(failures)

    def _episodes(self, rows: list[int]) -> Iterator[Episode | Exception]:
        if isinstance(self._source, Dataset):
            episodes: Any = read_episodes(self._source, ((self.scenarios[row], HISTORY_S) for row in rows))
        else:
            episodes = (self._source[row] for row in rows)
        for episode in episodes:
            fault = "" if isinstance(episode, Exception) else self._fault(episode)
            yield InputError(fault) if fault else episode

    def _fault(self, episode: Episode) -> str:
        """Starts are checked here, since a large dataset has far more than are ever driven."""
        if not _is_finite(episode):
            return "the ego's states or the objects' boxes are not all finite"
        is_checked = isinstance(self._source, Dataset) and self._source.derives_routes
        fault = is_checked and start_fault(episode.lane_map, episode.scene, episode.start)
        return f"its ego {fault}" if fault else ""


def _in_turns(logs: np.ndarray, group: int, seed: int) -> np.ndarray:
    """All rows: a random group of each log's, then another of each, and so on."""
    rows = np.random.default_rng(seed).permutation(len(logs))
    rows = rows[np.argsort(logs[rows], kind="stable")]
    within_log = np.arange(len(rows)) - np.searchsorted(logs[rows], logs[rows])
    return rows[np.argsort(within_log // group, kind="stable")]


def _is_finite(episode: Episode) -> bool:
    objects = episode.scene.objects
    return all(
        np.isfinite(part).all()
        for part in (episode.scene.ego, objects.position, objects.heading, objects.size)
    )
