"""Choosing scenarios from a dataset."""

import logging
from collections import Counter
from collections.abc import Callable, Container, Iterator, Set
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from planner.datasets.dataset import Dataset, Scenario
from planner.datasets.marks import Marks
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.filter_by_content import conditions
from planner.datasets.selection.filter_by_count import apply_limits
from planner.datasets.selection.filter_by_fit import MapFit
from planner.datasets.selection.filter_by_index import (
    AnchorFilter,
    Candidates,
    EgoFrames,
    Needs,
    require_some,
)
from planner.datasets.selection.index import with_digests
from planner.datasets.selection.logs import Stored, choose_logs
from planner.datasets.selection.splits import Split, SplitName, as_split, learnt_logs
from planner.datasets.selection.tokens import token_numbers, token_text
from planner.scene.ragged import offsets_of
from planner.scene.scene import STEP_S
from planner.support.errors import InputError, describe, some_of
from planner.support.workers import Workers

_DAY_US = 86_400_000_000

log = logging.getLogger(__name__)


class Anchors(NamedTuple):
    """A row a scenario, ordered by ego and time."""

    offsets: np.ndarray  # int64 [drives + 1]: the rows of each of `Selection.drives`
    frame: np.ndarray  # int32
    type: np.ndarray  # int16

    def take(self, rows: np.ndarray | slice) -> "Anchors":
        """They stay in order."""
        kept = np.arange(len(self.frame))[rows]
        return Anchors(kept.searchsorted(self.offsets), self.frame[kept], self.type[kept])

    def drive(self, row: int) -> int:
        return int(self.offsets.searchsorted(range(len(self.frame))[row], "right")) - 1


@dataclass(frozen=True)
class Selection:
    """The chosen scenarios, and an account of what was asked for and is not among them."""

    dataset: Dataset
    drives: list[EgoFrames]
    anchors: Anchors
    type_names: list[str]
    skipped: int  # anchors that lack the history or future needed
    missing_tokens: tuple[str, ...]
    missing_logs: tuple[str, ...]
    failures: dict[str, str]  # why each unreadable log is so
    marks: Marks  # of its logs, and of those that they were compared with
    undrivable: dict[str, str] = field(default_factory=dict)  # by token, what the ego does or lacks

    def __len__(self) -> int:
        return len(self.anchors.frame)

    def __iter__(self) -> Iterator[Scenario]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, row: int) -> Scenario:
        drive, anchor = self.drives[self.anchors.drive(row)], int(self.anchors.frame[row])
        name = self.type_names[self.anchors.type[row]]
        duration_s, offset_s = self.dataset.window(name)
        start_us = int(drive.time_us[anchor] + offset_s * 1e6)
        end_us = drive.time_us[-1] if duration_s is None else int(start_us + duration_s * 1e6)
        first, stop = drive.time_us.searchsorted([start_us, end_us + 1]).tolist()
        frames = range(first, stop, round(STEP_S / self.dataset.step_s))
        return Scenario(drive.entry.log, drive.ego, token_text(drive.token[anchor]), name, anchor, frames)

    def tokens(self) -> np.ndarray:
        return np.concatenate([drive.token[self.anchors.frame[span]] for drive, span in self.by_drive()])

    def require_maps(self, key: str) -> None:
        if not self.dataset.has_maps:
            raise InputError(
                f"{key}: closed loop needs maps, as its score is for staying on the road. Leave out data.maps=none."
            )

    def by_drive(self) -> Iterator[tuple[EgoFrames, slice]]:
        """The frames of each ego that has scenarios, with the rows of those."""
        edges = self.anchors.offsets.tolist()
        for drive, start, stop in zip(self.drives, edges, edges[1:], strict=False):
            if stop > start:
                yield drive, slice(start, stop)


def select(
    dataset: Dataset,
    scenario_filter: ScenarioFilter | None = None,
    needs: Needs | None = None,
    *,
    split: Split | SplitName | None = None,
    seed: int = 0,
    workers: Workers | None = None,
    stored: Stored | None = None,
    learnt: Set[str] = frozenset(),
    hashed: bool = True,
    check_starts: bool = True,
) -> Selection:
    """Applies a filter. If nothing is left, raises an InputError that names the step that emptied the set.

    `stored` is what a cache remembers of logs. `learnt` are the training logs of the models to be scored.
    A caller that stores no result turns `hashed` off, so that large logs are not read through for their digests.
    One that leaves out undrivable scenarios as it reads them turns `check_starts` off.
    """
    needs, split, workers = needs or Needs(), as_split(split), workers or Workers()
    dataset.logs_found_by(workers)
    hints = dataset.layout
    wanted = (scenario_filter or ScenarioFilter()).resolved(hints, split.splitter)
    if wanted.expand_scenarios and needs.window:
        raise InputError("scenario_filter.expand_scenarios: a single frame cannot be simulated. Turn it off.")
    asked = [name.removesuffix(".db") for name in wanted.log_names or ()]
    names, index, marks = choose_logs(dataset, split, asked, stored, workers)
    learnt = names & (set() if split.keeps_training_logs else learnt_logs(learnt, dataset.groups, marks))
    if not wanted.scenario_tokens:
        names = unseen(names, learnt)

    pages, failures = index.of(names)
    anchor_filter = AnchorFilter(dataset, wanted, needs)
    passed = [one for page in pages for one in anchor_filter.apply(page)]
    anchor_filter.require_some()
    require_unseen({one.source.entry.log.name for one in passed if len(one.frame)}, learnt)
    passed.sort(key=lambda one: (str(one.source.entry.log.path), one.source.ego, one.source.entry.log.part))
    missing = _missing_tokens(wanted, passed), tuple(name for name in asked if name not in hints)
    choice = _Choice(passed, dataset, wanted, seed)
    drives, types = [one.source for one in passed], list(anchor_filter.type_codes)
    selection = Selection(
        dataset, drives, choice.anchors(choice.rows), types, anchor_filter.skipped, *missing, failures, marks
    )
    if dataset.has_maps:
        fit = MapFit(dataset, pages, workers)
        selection = _on_fitting_maps(selection, choice, fit)
        if needs.window and dataset.derives_routes and check_starts:
            selection = _drivable(selection, choice, fit, wanted)
    selection = _meeting_conditions(selection, wanted)
    return _hashed(selection, workers) if hashed else selection


def _hashed(selection: Selection, workers: Workers) -> Selection:
    entries = with_digests(selection.dataset, (drive.entry for drive, _ in selection.by_drive()), workers)
    drives = [
        drive._replace(entry=entry) if (entry := entries.get(drive.entry.log.name)) else drive
        for drive in selection.drives
    ]
    return replace(selection, drives=drives)


def unseen(logs: set[str], learnt: Set[str]) -> set[str]:
    """The logs that a model can fairly be scored on."""
    if logs <= learnt:
        raise InputError(
            f"The model was trained on every selected log ({some_of(sorted(logs), 3)}). "
            "Choose others, or score it on these with data.split=all."
        )
    if seen := logs & learnt:
        log.info("Leaving out %d logs that the model was trained on; data.split=all keeps them.", len(seen))
    return logs - learnt


def require_unseen(logs_of_tokens: set[str], learnt: Set[str]) -> None:
    """Scenarios that were asked for one by one are never left out."""
    if seen := logs_of_tokens & learnt:
        raise InputError(
            f"scenario_filter: lists tokens of logs that the model was trained on ({some_of(sorted(seen), 3)}). "
            "Take those out, or score it on them with data.split=all."
        )


def _missing_tokens(wanted: ScenarioFilter, passed: list[Candidates]) -> tuple[str, ...]:
    if not wanted.scenario_tokens:
        return ()
    found = np.concatenate([one.source.token[one.frame] for one in passed])
    absent = ~np.isin(token_numbers(wanted.scenario_tokens), found)
    return tuple(np.array(wanted.scenario_tokens)[absent].tolist())


class _Choice:
    """The candidates of all egos as one table, and the `rows` of it that the limits keep."""

    def __init__(self, passed: list[Candidates], dataset: Dataset, wanted: ScenarioFilter, seed: int) -> None:
        self.passed, self.offsets = passed, offsets_of([len(one.frame) for one in passed])
        self.types = np.concatenate([one.type for one in passed])

        def clock_us(ego: int, frames: np.ndarray) -> np.ndarray:
            """Tracked egos share no clock with other logs, and those of one log drive at the same time."""
            times = passed[ego].source.time_us
            return times[frames] + (ego * _DAY_US - times[0] if dataset.one_simulation_per_ego else 0)

        token = partial(self._column, np.uint64, lambda ego, frames: passed[ego].source.token[frames])
        self.rows = apply_limits(
            wanted, seed, token, partial(self._column, np.int64, clock_us), self.types, 0
        )

    def _column(
        self, dtype: type, of: Callable[[int, np.ndarray], ArrayLike], rows: np.ndarray
    ) -> np.ndarray:
        """Made only for some ascending rows, as there may be tens of millions."""
        values: np.ndarray = np.empty(len(rows), dtype)
        edges = self._edges(rows)
        for ego in np.flatnonzero(np.diff(edges)).tolist():
            span = slice(edges[ego], edges[ego + 1])
            values[span] = of(ego, self.passed[ego].frame[rows[span] - self.offsets[ego]])
        return values

    def _edges(self, rows: np.ndarray) -> np.ndarray:
        return rows.searchsorted(self.offsets.astype(rows.dtype))

    def anchors(self, rows: np.ndarray) -> Anchors:
        return Anchors(
            self._edges(rows), self._column(np.int32, lambda _, frames: frames, rows), self.types[rows]
        )

    def rows_outside(self, logs: Container[str]) -> np.ndarray:
        is_outside = np.array([one.source.entry.log.name not in logs for one in self.passed])
        return np.flatnonzero(is_outside.repeat(np.diff(self.offsets)))


def _on_fitting_maps(selection: Selection, choice: _Choice, fit: MapFit) -> Selection:
    """The logs of a map that does not fit them fail."""
    if not (refused := fit.refused_logs(drive.entry for drive, _ in selection.by_drive())):
        return selection
    choice.rows = np.intersect1d(choice.rows, choice.rows_outside(refused), assume_unique=True)
    if not len(choice.rows):
        raise InputError(some_of(dict.fromkeys(refused.values()), 2))
    return replace(selection, anchors=choice.anchors(choice.rows), failures=selection.failures | refused)


def _drivable(selection: Selection, choice: _Choice, fit: MapFit, wanted: ScenarioFilter) -> Selection:
    """Without the scenarios that every planner must fail. Under a limit, each gives way to the next candidate."""
    rows, kept, undrivable = choice.rows, [], {}
    spare = (
        rows[:0] if wanted.scenario_tokens else np.setdiff1d(choice.rows_outside(selection.failures), rows)
    )
    while len(rows):
        scenarios, stand_ins = list(replace(selection, anchors=choice.anchors(rows))), []
        for row, scenario, fault in zip(rows.tolist(), scenarios, fit.start_faults(scenarios), strict=True):
            if not fault:
                kept.append(row)
                continue
            undrivable[scenario.token] = fault
            alike = (
                spare[choice.types[spare] == choice.types[row]] if wanted.num_scenarios_per_type else spare
            )
            if len(alike):
                stand_ins.append(alike[alike.searchsorted(row) % len(alike)])
                spare = spare[spare != stand_ins[-1]]
        rows = np.sort(np.array(stand_ins, np.int64))
    if not undrivable:
        return selection
    causes = " and ".join(
        f"{count:,} whose ego {fault}" for fault, count in Counter(undrivable.values()).items()
    )
    require_some(len(kept), "no scenario", f"can be driven; there are {causes}")
    log.warning("Left out scenarios that no planner could drive, %s: %s.", causes, some_of(undrivable, 3))
    missing = (*selection.missing_tokens, *(undrivable if wanted.scenario_tokens else ()))
    return replace(
        selection, anchors=choice.anchors(np.sort(kept)), undrivable=undrivable, missing_tokens=missing
    )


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
        require_some(int((passed > index).sum()), f"scenario_filter.{key}")
    return replace(selection, anchors=selection.anchors.take(passed == len(tests)), failures=failures)
