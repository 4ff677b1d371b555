"""Choosing scenarios from a dataset."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from planner.datasets.conditions import conditions
from planner.datasets.dataset import HISTORY_S, Dataset, Scenario
from planner.datasets.filter import ScenarioFilter
from planner.datasets.index import Entry, Page, load_index
from planner.datasets.splits import Split, logs_of
from planner.datasets.thinning import UNKNOWN_TYPE, apply_limits
from planner.datasets.tokens import token_numbers, token_text
from planner.scene.ragged import owners, take_rows
from planner.support.errors import InputError, describe, some_of
from planner.support.workers import Workers

SIMULATION_STEP_S = 0.1
_SHORTEST_SIMULATION_S = 1.0
_DAY_US = np.int64(86_400_000_000)


@dataclass(frozen=True)
class Needs:
    """What a command needs of a log before and after an anchor, or with `window`, its whole scenario."""

    history_s: float = 0.0
    future_s: float = 0.0
    window: bool = False

    @classmethod
    def simulation(cls, history_s: float = HISTORY_S, future_s: float = 0.0) -> "Needs":
        return cls(history_s, future_s, window=True)


class Drive(NamedTuple):
    """One ego's frames in one log."""

    entry: Entry
    ego: int
    token: np.ndarray
    time_us: np.ndarray


class Anchors(NamedTuple):
    """A row a scenario, ordered by drive and time."""

    drive: np.ndarray  # int32
    frame: np.ndarray  # int32
    token: np.ndarray  # uint64
    time_us: np.ndarray  # int64
    type: np.ndarray  # int16

    def take(self, rows: np.ndarray | slice) -> "Anchors":
        return Anchors(*(column[rows] for column in self))


@dataclass(frozen=True)
class Selection:
    """The chosen scenarios, and an account of what was asked for and is not among them."""

    dataset: Dataset
    drives: list[Drive]
    anchors: Anchors
    type_names: list[str]
    skipped: int  # anchors that lack the history or future needed
    missing_tokens: tuple[str, ...]
    missing_logs: tuple[str, ...]
    failures: dict[str, str]  # why each unreadable log is so

    def __len__(self) -> int:
        return len(self.anchors.drive)

    def __iter__(self) -> Iterator[Scenario]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, row: int) -> Scenario:
        drive, anchor = self.drives[self.anchors.drive[row]], int(self.anchors.frame[row])
        name = self.type_names[self.anchors.type[row]]
        duration_s, offset_s = self.dataset.window(name)
        start_us = int(drive.time_us[anchor] + offset_s * 1e6)
        end_us = drive.time_us[-1] if duration_s is None else int(start_us + duration_s * 1e6)
        first, stop = drive.time_us.searchsorted([start_us, end_us + 1]).tolist()
        frames = range(first, stop, round(SIMULATION_STEP_S / self.dataset.step_s))
        return Scenario(drive.entry.log, drive.ego, token_text(drive.token[anchor]), name, anchor, frames)

    def by_drive(self) -> Iterator[tuple[Drive, slice]]:
        """Each drive that has scenarios, with their rows."""
        edges = np.searchsorted(self.anchors.drive, np.arange(len(self.drives) + 1)).tolist()
        for drive, start, stop in zip(self.drives, edges, edges[1:], strict=False):
            if stop > start:
                yield drive, slice(start, stop)


def select(
    dataset: Dataset,
    scenario_filter: ScenarioFilter | None = None,
    needs: Needs | None = None,
    *,
    split: Split | None = None,
    seed: int = 0,
    workers: Workers | None = None,
) -> Selection:
    """Applies a filter. If nothing is left, raises an InputError that names the step that emptied the set."""
    needs, split = needs or Needs(), split or Split()
    hints = {found.name: found.split for found in dataset.logs}
    wanted = (scenario_filter or ScenarioFilter()).resolved(hints, split.splitter)
    if wanted.expand_scenarios and needs.window:
        raise InputError("scenario_filter.expand_scenarios: a single frame cannot be simulated. Turn it off.")
    names = logs_of(split, hints, seed) & set(hints)
    _require_some(len(names), f"data.split={split.name}", "has no log of the dataset")
    asked = [name.removesuffix(".db") for name in wanted.log_names or ()]
    names &= set(asked or names)
    _require_some(len(names), "scenario_filter.log_names", f"matches none of {some_of(hints, 3)}")

    logs = [found for found in dataset.logs if found.name in names]
    pages, failures = load_index(dataset, logs, workers or Workers())
    if not pages:
        raise InputError(f"No log could be read. {some_of(failures.values(), 3)}")
    sieve = _Sieve(dataset, wanted, needs)
    drives, anchors = _in_log_order([sieve.sift(page) for page in pages])
    sieve.require_some()
    tokens = wanted.scenario_tokens or ()
    missing_tokens = np.array(tokens, str)[~np.isin(token_numbers(tokens), anchors.token)]

    # Tracked egos share no clock with other logs, and those of one log drive at the same time.
    clock_us = anchors.time_us
    if dataset.one_simulation_per_ego and wanted.timestamp_threshold_s:
        clock_us = anchors.drive * _DAY_US + anchors.frame * np.int64(round(dataset.step_s * 1e6))
    anchors = anchors.take(apply_limits(wanted, seed, anchors.token, clock_us, anchors.type, 0))
    missing = tuple(map(str, missing_tokens)), tuple(name for name in asked if name not in hints)
    selection = Selection(dataset, drives, anchors, list(sieve.type_codes), sieve.skipped, *missing, failures)
    return _meeting_conditions(selection, wanted)


def _require_some(count: int, step: str, cause: str = "leaves no scenario") -> None:
    if count == 0:
        raise InputError(f"Nothing to do: {step} {cause}.")


class _Sieve:
    """The tests on single anchors, which keeps count of how many are left after each."""

    def __init__(self, dataset: Dataset, wanted: ScenarioFilter, needs: Needs) -> None:
        self.dataset, self.wanted, self.needs = dataset, wanted, needs
        self.tokens = token_numbers(wanted.scenario_tokens or ())
        self.type_codes = {UNKNOWN_TYPE: 0}
        self.left: Counter[tuple[str, str]] = Counter()
        self.seen_types: set[str] = set()
        self.seen_maps: set[str] = set()
        self.skipped = 0

    def sift(self, page: Page) -> tuple[list[Drive | None], Anchors]:
        rows, wanted, dataset = page.rows, self.wanted, self.dataset
        drive = owners(rows.offsets).astype(np.int32)
        frame = (np.arange(len(drive)) - rows.offsets[drive]).astype(np.int32)
        entries = [page.entries[index] for index in rows.log.tolist()]
        types = self._types(page)[rows.tag_set]
        keep = np.array([entry is not None for entry in entries], bool)[drive]
        if self.needs.window and dataset.one_simulation_per_ego:
            keep &= frame == np.minimum(self._rows(self.needs.history_s), np.diff(rows.offsets) - 1)[drive]

        def test(step: str, passed: np.ndarray, cause: str = "leaves no scenario") -> None:
            np.logical_and(keep, passed, out=keep)
            self.left[step, cause] += int(np.count_nonzero(keep))

        trim = dataset.trim_scenes
        test(f"data.trim_scenes={trim}", rows.depth >= trim, "leaves no scene; use 0 for short logs")
        if wanted.map_names:
            self.seen_maps |= {entry.map_name for entry in entries if entry}
            on_map = np.array([bool(entry and entry.map_name in wanted.map_names) for entry in entries], bool)
            test("scenario_filter.map_names", on_map[drive])
        if wanted.scenario_types:
            test("scenario_filter.scenario_types", types > 0)
        if wanted.scenario_tokens:
            cause = f"names no scenario of these logs (it lists {some_of(wanted.scenario_tokens, 3)})"
            test("scenario_filter.scenario_tokens", np.isin(rows.token, self.tokens), cause)
        if wanted.remove_invalid_goals:
            test("scenario_filter.remove_invalid_goals", rows.has_goal)
        self.skipped += int(np.count_nonzero(keep))
        test(
            "no frame",
            self._has_needs(page, drive, frame, types),
            "has enough of its log before and after it",
        )
        self.skipped -= int(np.count_nonzero(keep))

        spans = map(slice, rows.offsets[:-1].tolist(), rows.offsets[1:].tolist())
        drives = [
            entry and Drive(entry, ego, rows.token[span], rows.time_us[span])
            for entry, ego, span in zip(entries, rows.ego.tolist(), spans, strict=True)
        ]
        return drives, Anchors(drive, frame, rows.token, rows.time_us, types).take(keep)

    def require_some(self) -> None:
        known = {
            "scenario_filter.scenario_types": self.seen_types,
            "scenario_filter.map_names": self.seen_maps,
        }
        for (step, cause), count in self.left.items():
            offered = f"; the logs have {some_of(sorted(known[step]), 20) or 'none'}" if step in known else ""
            _require_some(count, step, cause + offered)

    def _types(self, page: Page) -> np.ndarray:
        """Each tag set's type: its greatest tag, of those that the filter wants."""
        self.seen_types.update(*page.tag_sets)
        wanted = set(self.wanted.scenario_types or self.seen_types)
        names = [max(wanted.intersection(tags), default=UNKNOWN_TYPE) for tags in page.tag_sets]
        return np.array([self.type_codes.setdefault(name, len(self.type_codes)) for name in names], np.int16)

    def _rows(self, seconds: float) -> int:
        return round(seconds / self.dataset.step_s)

    def _has_needs(self, page: Page, drive: np.ndarray, frame: np.ndarray, types: np.ndarray) -> np.ndarray:
        rows, needs = page.rows, self.needs
        before, after = (
            self._rows(needs.history_s),
            0 if self.dataset.short_targets else self._rows(needs.future_s),
        )
        lengths = np.diff(rows.offsets)
        if not needs.window:
            return (frame >= before) & (frame < (lengths - after)[drive])
        windows = [self.dataset.window(name) for name in self.type_codes]
        start_us = np.array([round(window.offset_s * 1e6) for window in windows])
        end_us = start_us + [round((window.duration_s or _SHORTEST_SIMULATION_S) * 1e6) for window in windows]
        first, last = rows.offsets[:-1], rows.offsets[1:] - 1
        too_early_us = rows.time_us[np.clip(first + before - 1, first, last)]
        latest_us = rows.time_us[np.maximum(last - after, first)] + round(self.dataset.step_s / 2 * 1e6)
        long_enough = (lengths > before + after)[drive]
        starts_in_time = rows.time_us + start_us[types] > too_early_us[drive]
        return long_enough & starts_in_time & (rows.time_us + end_us[types] <= latest_us[drive])


def _in_log_order(sifted: list[tuple[list[Drive | None], Anchors]]) -> tuple[list[Drive], Anchors]:
    """Joins the pages, whose order is that of indexing, into one table ordered by log path."""
    drives = [drive for page_drives, _ in sifted for drive in page_drives]
    counts = np.concatenate([np.bincount(a.drive, minlength=len(page_drives)) for page_drives, a in sifted])
    live = sorted(
        ((drive, index) for index, drive in enumerate(drives) if drive),
        key=lambda pair: (str(pair[0].entry.log.path), pair[0].ego),
    )
    offsets, rows = take_rows(
        np.append(0, np.cumsum(counts)), np.array([index for _, index in live], np.int64)
    )
    columns = [np.concatenate(column)[rows] for column in list(zip(*(a for _, a in sifted), strict=True))[1:]]
    return [drive for drive, _ in live], Anchors(owners(offsets).astype(np.int32), *columns)


def _meeting_conditions(selection: Selection, wanted: ScenarioFilter) -> Selection:
    dataset, failures = selection.dataset, dict(selection.failures)
    logs = {found.name: found for found in dataset.logs}
    tests = list(conditions(wanted, lambda scene: dataset.lane_map(logs[scene.log_name], scene.map_name)))
    if not tests:
        return selection
    passed = np.zeros(len(selection), np.int64)
    for drive, span in selection.by_drive():
        try:
            scene = dataset.read(drive.entry.log, drive.ego, np.empty(0, np.int64))
            for row in range(span.start, span.stop):
                scenario = selection[row]
                results = (test(scene, drive.token, scenario.frames) for _, test in tests)
                passed[row] = next((i for i, result in enumerate(results) if not result), len(tests))
        except InputError as error:
            failures[drive.entry.log.name] = describe(error)
    for index, (key, _) in enumerate(tests):
        _require_some(int((passed > index).sum()), f"scenario_filter.{key}")
    return replace(selection, anchors=selection.anchors.take(passed == len(tests)), failures=failures)
