"""Leaving out what does not fit its map. That takes reading logs and maps, so the verdicts are stored."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from planner.datasets.dataset import Dataset, Scenario
from planner.datasets.fit import drive_fault, start_fault
from planner.datasets.selection.index import Entry, Page, map_digests
from planner.scene.lane_map import is_own_map
from planner.support.errors import InputError, some_of
from planner.support.fingerprint import fingerprint
from planner.support.hashing import Remembered, file_stamp, short_hash
from planner.support.progress import progress
from planner.support.workers import Workers

_FEW_LOGS, _MANY_LOGS, _EGOS_A_LOG = 3, 25, 8
_LOGS_WORTH_WORKERS = 32

Item = TypeVar("Item")


class Question(NamedTuple):
    entry: Entry
    ego: int
    frame: int | None = None  # a simulation's first; None asks about the whole drive


class MapFit:
    def __init__(self, dataset: Dataset, pages: Sequence[Page], workers: Workers) -> None:
        self.dataset, self.workers = dataset, workers
        self.egos: dict[str, list[int]] = defaultdict(list)
        self.entries: dict[str, Entry] = {}
        for page in pages:
            for index, ego in zip(page.rows.log.tolist(), page.rows.ego.tolist(), strict=True):
                if entry := page.entries[index]:
                    self.entries[entry.log.name] = entry
                    self.egos[entry.log.name].append(ego)
        code = (
            dataset.code_of("read"),
            dataset.code_of("parse_map"),
            dataset.settings_code(),
            fingerprint(_answers),
        )
        self.known = Remembered("fits", code, list(map(str, dataset.roots)))
        self.asked: set[Entry] = set()

    def refused_logs(self, wanted: Iterable[Entry]) -> dict[str, str]:
        """Why, for each log on a map of `wanted` that most drives do not fit.

        One drive may well be off the map. So logs that have a map each stand or fall together.
        """
        on_map = defaultdict(list)
        for _, entry in sorted(self.entries.items()):
            on_map[_shared_map(entry)].append(entry)
        doubted = {name: on_map[name] for name in dict.fromkeys(map(_shared_map, wanted))}
        for logs, tolerated in ((_FEW_LOGS, 0.25), (_MANY_LOGS, 0.5)):
            asked = {name: self._drives(_spread(entries, logs)) for name, entries in doubted.items()}
            faults = self._ask([question for some in asked.values() for question in some])
            found = {name: [one for one in some if one in faults] for name, some in asked.items()}
            misfits = {name: [one for one in some if faults[one]] for name, some in found.items()}
            doubted = {
                name: doubted[name] for name in doubted if len(misfits[name]) > tolerated * len(found[name])
            }
        refused: dict[str, str] = {}
        for name, entries in doubted.items():
            ((cause, _),) = Counter(faults[one] for one in misfits[name]).most_common(1)
            log, map_name, *_ = next(one.entry for one in misfits[name] if faults[one] == cause)
            reason = (
                f"{some_of(self.dataset.map_files(log, map_name))}: the map {map_name} does not fit the logs. "
                f"For {len(misfits[name])} of the {len(found[name])} drives tried, as in {log.name}, {cause}."
            )
            refused |= {entry.log.name: reason for entry in entries}
        return refused

    def start_faults(self, scenarios: Sequence[Scenario]) -> list[str]:
        """For each, why no planner could drive it, or nothing."""
        questions = [Question(self.entries[one.log.name], one.ego, one.frames.start) for one in scenarios]
        faults = self._ask(questions)
        return [faults.get(question, "") for question in questions]

    def _drives(self, entries: list[Entry]) -> list[Question]:
        return [
            Question(entry, ego)
            for entry in entries
            for ego in _spread(self.egos[entry.log.name], _EGOS_A_LOG)
        ]

    def _ask(self, questions: list[Question]) -> dict[Question, str]:
        """What cannot be read has no answer. It fails when it is used, and says why."""
        keys, pending = {}, defaultdict(list)
        for question in questions:
            with suppress(InputError):
                keys[question] = self._key(question)
                if keys[question] not in self.known:
                    pending[question.entry.log.name].append(question)
        self.asked |= {question.entry for question in questions}
        if pending:
            # It refuses two maps of one name, of which only one would be read.
            map_digests(self.dataset, self.asked)
            workers = self.workers if len(pending) >= _LOGS_WORTH_WORKERS else Workers(1)
            with progress("Checking logs against their maps", len(pending)) as advance:
                for some, answers in workers.run(partial(_answers, self.dataset), pending.values()):
                    if not isinstance(answers, Exception):
                        self.known |= zip(map(keys.__getitem__, some), answers, strict=True)
                    advance(1)
            self.known.save(self.known)
        return {question: self.known[key] for question, key in keys.items() if key in self.known}

    def _key(self, question: Question) -> str:
        log, map_name = question.entry.log, question.entry.map_name
        files = [*self.dataset.files(log), *self.dataset.map_files(log, map_name)]
        return short_hash(
            log.name, [(str(path), file_stamp(path)) for path in files], question.ego, question.frame
        )


def _answers(dataset: Dataset, questions: list[Question]) -> list[str]:
    answers = []
    for entry, ego, frame in questions:
        scene = dataset.read(entry.log, ego, np.empty(0, np.int64))
        lane_map = dataset.lane_map(entry.log, scene.map_name)
        answers.append(
            drive_fault(lane_map, scene, dataset.derives_routes)
            if frame is None
            else start_fault(lane_map, scene, frame)
        )
    return answers


def _shared_map(entry: Entry) -> str | None:
    return None if is_own_map(entry.map_name, entry.log.name) else entry.map_name


def _spread(items: list[Item], count: int) -> list[Item]:
    """At most `count`, evenly spaced."""
    return items if len(items) <= count else [items[len(items) * step // count] for step in range(count)]
