"""The scenarios that are in memory. As the steps go by, the others stream through."""

import logging
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from planner.datasets.dataset import HISTORY_S, Dataset, Scenario
from planner.envs.stage import Staged, put, repeated
from planner.simulation import Episode, Traffic
from planner.simulation.episode import read_episodes
from planner.support.errors import InputError, describe

STEPS_A_SCENARIO = 10_000  # driven for each that is read, which keeps reading to a small share of the time
_LARGEST_GROUP = 64  # scenarios of one log that are read together
_LEAST_GROUPS = 16  # in memory at once

log = logging.getLogger(__name__)


def scenarios_driven(total: int, capacity: int, steps: int) -> int:
    """About how many come through memory in some steps."""
    return min(total, capacity + steps // STEPS_A_SCENARIO)


class Pool:
    """A window on the scenarios, in a seeded order. What it holds depends only on the steps driven so far.

    `stages`, `rules` and `fleets` are lists for kernels, and `scenario_at` gives each place's scenario, or -1.
    """

    def __init__(
        self,
        scenarios: Sequence[Scenario],
        source: Dataset | Sequence[Episode],
        capacity: int,
        traffic: Traffic | None,
        seed: int,
    ) -> None:
        self.scenarios, self._source, self._traffic = scenarios, source, traffic
        self.streams = len(scenarios) > capacity
        size = int(np.clip(capacity // _LEAST_GROUPS, 1, _LARGEST_GROUP))
        self._groups = self._grouped(size, np.random.default_rng(seed))
        self._order = np.concatenate(self._groups)
        self._starts = np.cumsum([0, *map(len, self._groups)])
        self.scenario_at = np.full(min(capacity, len(scenarios)), -1)
        self._read_as = np.full(len(self.scenario_at), -1)  # what was tried, readable or not
        self._lists: list[Any] = []
        self._first = -1
        self.move_to(0)

    def _grouped(self, size: int, random: np.random.Generator) -> list[np.ndarray]:
        logs = [scenario.log for scenario in self.scenarios]
        by_log = [list(rows) for _, rows in groupby(range(len(logs)), logs.__getitem__)]
        if not self.streams:
            return [np.arange(len(logs))]
        groups = [
            part
            for rows in by_log
            for part in np.array_split(random.permutation(rows), -(-len(rows) // size))
        ]
        return [groups[index] for index in random.permutation(len(groups))]

    @property
    def lists(self) -> tuple[Any, Any, Any]:
        """Stages, rules and, with reactive traffic, fleets."""
        return tuple(self._lists)

    def move_to(self, steps: int) -> bool:
        """Reads what should be in memory after some steps, and says whether anything changed."""
        total, capacity = len(self._order), len(self.scenario_at)
        laps, end = divmod(capacity + steps // STEPS_A_SCENARIO * self.streams, total)
        end = self._starts[self._starts.searchsorted(end, "right") - 1]  # whole groups only
        first = max(laps * total + end - capacity, 0)
        if first == self._first:
            return False
        self._first, turns = -1, np.arange(first, first + capacity)  # until all is read
        wanted = np.roll(self._order[turns % total], first % capacity)
        places = np.flatnonzero(wanted != self._read_as)
        places = places[np.argsort(wanted[places])]
        self._read_as[places] = -1
        self._read(places.tolist(), wanted[places].tolist())
        self._first, self._read_as = first, wanted
        return True

    def _read(self, places: list[int], rows: list[int]) -> None:
        errors = []
        if isinstance(self._source, Dataset):
            episodes: Any = read_episodes(self._source, ((self.scenarios[row], HISTORY_S) for row in rows))
        else:
            episodes = (self._source[row] for row in rows)
        for place, row, episode in zip(places, rows, episodes, strict=True):
            self.scenario_at[place] = -1
            if not isinstance(episode, Exception) and not _is_finite(episode):
                episode = InputError("the ego's states or the objects' boxes are not all finite")
            if isinstance(episode, Exception):
                errors.append(
                    f"{self.scenarios[row].log.name}/{self.scenarios[row].token}: {describe(episode)}"
                )
                continue
            staged = Staged.of(episode, self._traffic)
            self._lists = self._lists or [part and repeated(part, len(self.scenario_at)) for part in staged]
            for items, part in zip(self._lists, staged, strict=True):
                if part:
                    put(items, place, part)
            self.scenario_at[place] = row
        if self.scenario_at.max() < 0:
            raise InputError(f"No scenario can be read, such as {errors[0]}")
        if errors:
            log.warning("%d scenarios cannot be read and are left out, such as %s", len(errors), errors[0])


def _is_finite(episode: Episode) -> bool:
    objects = episode.scene.objects
    return all(
        np.isfinite(part).all()
        for part in (episode.scene.ego, objects.position, objects.heading, objects.size)
    )
