"""The tests on single anchors, applied to the index a page at a time."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from planner.datasets.dataset import HISTORY_S, Dataset
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.filter_by_count import UNKNOWN_TYPE
from planner.datasets.selection.index import Entry, Page, Rows
from planner.datasets.selection.tokens import among, token_numbers
from planner.support.errors import InputError, some_of

_SHORTEST_SIMULATION_S = 1.0


@dataclass(frozen=True)
class Needs:
    """What a command needs of a log before and after an anchor, or with `window`, its whole scenario."""

    history_s: float = 0.0
    future_s: float = 0.0
    window: bool = False

    @classmethod
    def simulation(cls, history_s: float = HISTORY_S, future_s: float = 0.0) -> "Needs":
        return cls(history_s, future_s, window=True)


class EgoFrames(NamedTuple):
    """One ego's frames in one log."""

    entry: Entry
    ego: int
    token: np.ndarray
    time_us: np.ndarray


class Candidates(NamedTuple):
    """One ego's anchors that pass the filter, in six bytes each, as there may be tens of millions."""

    source: EgoFrames
    frame: np.ndarray  # int32
    type: np.ndarray  # int16


def require_some(count: int, step: str, cause: str = "leaves no scenario") -> None:
    if count == 0:
        raise InputError(f"Nothing to do: {step} {cause}.")


class AnchorFilter:
    """Keeps count of how many anchors are left after each test, to name the one that leaves none."""

    def __init__(self, dataset: Dataset, wanted: ScenarioFilter, needs: Needs) -> None:
        self.dataset, self.wanted, self.needs = dataset, wanted, needs
        self.tokens = token_numbers(wanted.scenario_tokens or ())
        self.type_codes = {UNKNOWN_TYPE: 0}
        self.left: Counter[tuple[str, str]] = Counter()
        self.seen_types: set[str] = set()
        self.seen_maps: set[str] = set()
        self.skipped = 0

    def apply(self, page: Page) -> list[Candidates]:
        rows, wanted, dataset = page.rows, self.wanted, self.dataset
        lengths = np.diff(rows.offsets)
        starts = rows.offsets[:-1].astype(np.int32)
        frame = np.arange(len(rows.token), dtype=np.int32) - starts.repeat(lengths)
        entries = [page.entries[index] for index in rows.log.tolist()]
        types = self._types(page)[rows.tag_set]
        keep = np.array([entry is not None for entry in entries], bool).repeat(lengths)
        if self.needs.window and dataset.one_simulation_per_ego and not wanted.scenario_tokens:
            # The same frame for planners that want less history, so that their runs can be paired.
            start = self._frames_in(max(self.needs.history_s, HISTORY_S))
            could_start = rows.is_logged & (frame >= start)
            could_start[rows.offsets[1:] - 1] = True  # a track that is too short is counted as skipped
            first = np.flatnonzero(could_start)
            keep &= np.bincount(first[first.searchsorted(starts)], minlength=len(keep)) > 0
        elif not self.needs.window:
            keep &= rows.is_logged

        def test(step: str, passed: np.ndarray | bool, cause: str = "leaves no scenario") -> None:
            np.logical_and(keep, passed, out=keep)
            self.left[step, cause] += int(np.count_nonzero(keep))

        test("no log", True, "has a track that is long enough to be the ego's")
        trim = dataset.trim_scenes
        test(f"data.trim_scenes={trim}", rows.depth >= trim, "leaves no scene; use 0 for short logs")
        if wanted.map_names:
            on_map = np.array(list(map(self._on_map, entries)), bool)
            test("scenario_filter.map_names", on_map.repeat(lengths))
        if wanted.scenario_types:
            test("scenario_filter.scenario_types", types > 0)
        if wanted.scenario_tokens:
            cause = f"names no scenario of these logs (it lists {some_of(wanted.scenario_tokens, 3)})"
            test("scenario_filter.scenario_tokens", among(rows.token, self.tokens), cause)
        if wanted.remove_invalid_goals:
            test("scenario_filter.remove_invalid_goals", rows.has_goal)
        self.skipped += int(np.count_nonzero(keep))
        test("no frame", self._fits_in_log(rows, frame, types), "has enough of its log before and after it")
        self.skipped -= int(np.count_nonzero(keep))

        candidates = []
        for entry, ego, span in zip(entries, rows.ego.tolist(), pairwise(rows.offsets.tolist()), strict=True):
            if entry and (kept := keep[at := slice(*span)]).any():
                source = EgoFrames(entry, ego, rows.token[at], rows.time_us[at])
                candidates.append(Candidates(source, frame[at][kept], types[at][kept]))
        return candidates

    def require_some(self) -> None:
        known = {
            "scenario_filter.scenario_types": self.seen_types,
            "scenario_filter.map_names": self.seen_maps,
        }
        for (step, cause), count in self.left.items():
            offered = f"; the logs have {some_of(sorted(known[step]), 20) or 'none'}" if step in known else ""
            require_some(count, step, cause + offered)

    def _on_map(self, entry: Entry | None) -> bool:
        """A map that is a piece of a city is called `city:piece`, and answers to the city's name too."""
        if entry is None:
            return False
        city = entry.map_name.partition(":")[0]
        self.seen_maps.add(city)
        return not {city, entry.map_name}.isdisjoint(self.wanted.map_names or ())

    def _types(self, page: Page) -> np.ndarray:
        """Each tag set's type: its greatest tag, of those that the filter wants."""
        self.seen_types.update(*page.tag_sets)
        wanted = set(self.wanted.scenario_types or self.seen_types)
        names = [max(wanted.intersection(tags), default=UNKNOWN_TYPE) for tags in page.tag_sets]
        return np.array([self.type_codes.setdefault(name, len(self.type_codes)) for name in names], np.int16)

    def _frames_in(self, seconds: float) -> int:
        return round(seconds / self.dataset.step_s)

    def _fits_in_log(self, rows: Rows, frame: np.ndarray, types: np.ndarray) -> np.ndarray:
        dataset, lengths = self.dataset, np.diff(rows.offsets)
        before = self._frames_in(self.needs.history_s)
        after = 0 if dataset.short_targets else self._frames_in(self.needs.future_s)
        if not self.needs.window:
            return (frame >= before) & (frame < (lengths - after).repeat(lengths))
        windows = [dataset.window(name) for name in self.type_codes]
        start_us = np.array([round(window.offset_s * 1e6) for window in windows])
        end_us = start_us + [round((window.duration_s or _SHORTEST_SIMULATION_S) * 1e6) for window in windows]
        first, last = rows.offsets[:-1], rows.offsets[1:] - 1
        too_early_us = rows.time_us[np.clip(first + before - 1, first, last)] - (before == 0)
        latest_us = rows.time_us[np.maximum(last - after, first)] + round(dataset.step_s / 2 * 1e6)
        ends_us = end_us[types]
        if dataset.simulates_short_logs:
            longest = np.zeros(rows.log.max(initial=0) + 1, np.int64)
            np.maximum.at(longest, rows.log, lengths)
            room_us = latest_us - rows.time_us[np.minimum(first + self._frames_in(HISTORY_S), last)]
            is_whole_log = (lengths == longest[rows.log]).repeat(lengths)
            ends_us[is_whole_log & (room_us.repeat(lengths) < ends_us)] = _SHORTEST_SIMULATION_S * 1e6
        return (
            (lengths > before + after).repeat(lengths)
            & (rows.time_us + start_us[types] > too_early_us.repeat(lengths))
            & (rows.time_us + ends_us <= latest_us.repeat(lengths))
        )
