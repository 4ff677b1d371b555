"""The figures of a run, from the rows of its scores. A failure counts as 0, so failing never raises one."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeGuard, TypeVar

from planner.scoring.aggregate import Estimate, estimate
from planner.scoring.rollout import Mode
from planner.scoring.rules import RULES
from planner.scoring.weights import metric_weights, points_lost
from planner.support.record import diff

Key = tuple[str, str]  # a scenario's log and token
Row = dict[str, Any]  # as in scores.parquet
Part = TypeVar("Part", str, int)

LENGTH, GROUP, DATA = "scenario_length_s", "overlap_group", "data_hash"  # columns
HARD_CASES = "hard cases"  # among the settings of a run of those: the code that made them
NOT_OFFICIAL = "neither nuPlan's score nor interPlan's"
OTHER_DATA = "made from other logs or maps, or by another reader"
OTHER_TRAFFIC = "made with other settings, code or weights of the traffic"


class Mean(NamedTuple):
    value: float
    scenarios: int  # those that have a value


@dataclass(frozen=True, eq=False, kw_only=True)
class Scores:
    mode: Mode
    rows: Sequence[Row]
    custom_metrics: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)  # empty for results of nuplan-devkit
    traffic: str | None = None  # the planner that drove it, unless it was logged or official

    @property
    def challenge(self) -> str:
        return challenge_of(self.mode, self.traffic, self.settings)

    @property
    def weights(self) -> dict[str, int | None]:
        return weights_of(self.mode, self.settings)

    @cached_property
    def asked(self) -> frozenset[Key]:
        return frozenset(map(key_of, self.rows))

    @cached_property
    def failed(self) -> list[Row]:
        return [row for row in self.rows if has_failed(row)]

    @cached_property
    def scored(self) -> dict[Key, Row]:
        return {key_of(row): row for row in self.rows if is_number(row["score"])}

    @cached_property
    def counted(self) -> dict[Key, Row]:
        """The scenarios that figures are the means of: those scored, and the failed with zeros."""
        zeros = dict.fromkeys(("score", *self.weights), 0.0)
        if not self.scored and len(self.failed) < len(self.rows):  # what ran has no official score
            return {}
        return self.scored | {key_of(row): row | zeros for row in self.failed}

    @cached_property
    def score(self) -> Estimate | None:
        return self._estimate(self.counted.values()) if self.counted else None

    @cached_property
    def means(self) -> dict[str, Mean]:
        """Of the score and of each metric that any scenario has."""
        return self._means([self.counted.get(key_of(row), row) for row in self.rows])

    @property
    def traffic_rules(self) -> list[str]:
        """The columns of those that any scenario met."""
        return [name for name in RULES if name in self.means]

    @cached_property
    def means_without_failures(self) -> dict[str, Mean]:
        """As nuplan-devkit gives them."""
        return self._means(self.rows)

    @cached_property
    def points_lost(self) -> dict[str, float]:
        """Each official metric's part of what the score lacks of 1, and under `failed` that of any failures."""
        if not self.counted:
            return {}
        lost = [points_lost(row) for row in self.scored.values()]
        totals = {name: math.fsum(one.get(name, 0.0) for one in lost) for name in self.weights}
        totals |= {"failed": len(self.failed)} if self.failed else {}
        return {name: total / len(self.counted) for name, total in totals.items()}

    @cached_property
    def by_type(self) -> dict[str, Estimate]:
        """The final score is the mean over scenarios, not over these."""
        return self._by(lambda row: row["scenario_type"])

    @cached_property
    def by_length(self) -> dict[int, Estimate]:
        """By whole seconds, for the scenarios whose length is known."""
        return self._by(lambda row: round(row[LENGTH]) if row.get(LENGTH) else None)

    @cached_property
    def lengths_s(self) -> tuple[int, int] | None:
        """Those of the shortest and the longest scenario."""
        lengths = [round(row[LENGTH]) for row in self.rows if row.get(LENGTH)]
        return (min(lengths), max(lengths)) if lengths else None

    @property
    def mixes_lengths(self) -> bool:
        """By more than the second that rounding can put between them."""
        return self.lengths_s is not None and self.lengths_s[1] - self.lengths_s[0] > 1

    def less(self, baseline: "Scores", seed: int = 0) -> "Scores":
        """The paired differences, over the scenarios that both count. See `obstacle_to_pairing` first."""
        names = "score", *self.weights
        rows = [
            row
            | {"error": None}
            | {
                n: row[n] - other[n] if is_number(row.get(n)) and is_number(other.get(n)) else None
                for n in names
            }
            for key, row in self.counted.items()
            if (other := baseline.counted.get(key))
        ]
        return Scores(mode=self.mode, rows=rows, settings={**self.settings, "seed": seed})

    def estimate_of(self, column: str) -> Estimate | None:
        rows = [row for row in self.counted.values() if is_number(row.get(column))]
        return self._estimate(rows, column) if rows else None

    def obstacle_to_pairing(self, other: "Scores") -> str | None:
        """Why the difference from another run would mean nothing."""
        if self.challenge != other.challenge:
            return f"one is {self.challenge} and the other {other.challenge}"
        if self.has_other_data(other):
            return f"one was {OTHER_DATA}"
        if self.has_other_traffic(other):
            return f"one was {OTHER_TRAFFIC}"
        if not (self.counted and other.counted):
            return "one has no score"
        return None if self.counted.keys() & other.counted.keys() else "they have no scenario in common"

    def has_other_data(self, other: "Scores") -> bool:
        """Whether a scenario that both ran is known to have been made from different data."""
        if self._data and other._data:
            return self._data != other._data and any(
                other._data.get(key, digest) != digest for key, digest in self._data.items()
            )
        # Runs of the first two releases have only hashes of all their logs and maps together.
        changed = diff(self.settings, other.settings, shared=True)
        return bool(changed.keys() & {"logs", "maps"}) and self._logs == other._logs

    def has_other_traffic(self, other: "Scores") -> bool:
        return bool(self.traffic) and self.settings["traffic"] != other.settings["traffic"]

    def is_of_other_release(self, other: "Scores") -> bool:
        """The first two kept no hash of each scenario's data, and outside nuPlan measured progress otherwise."""
        return bool(self.settings and other.settings) and bool(self._data) != bool(other._data)

    @cached_property
    def _logs(self) -> set[str]:
        return {log_name for log_name, _ in self.asked}

    @cached_property
    def _data(self) -> dict[tuple[str, ...], str]:
        """A hash of files says nothing about one of an episode in memory, so its kind is part of the key."""
        return {(*key_of(row), row[DATA].partition(":")[0]): row[DATA] for row in self.rows if row.get(DATA)}

    def _means(self, rows: Sequence[Row]) -> dict[str, Mean]:
        names = "score", *self.weights, *RULES, *self.custom_metrics
        values = {name: [row[name] for row in rows if is_number(row.get(name))] for name in names}
        return {name: Mean(math.fsum(some) / len(some), len(some)) for name, some in values.items() if some}

    def _estimate(self, rows: Iterable[Row], column: str = "score") -> Estimate:
        """The devkit's results do not tell which scenarios overlap, so there a log is a group."""
        values, groups = zip(*((row[column], row.get(GROUP) or row["log_name"]) for row in rows), strict=True)
        return estimate(values, self.settings.get("seed", 0), groups)

    def _by(self, part_of: Callable[[Row], Part | None]) -> dict[Part, Estimate]:
        parts = defaultdict(list)
        for row in self.counted.values():
            if (part := part_of(row)) is not None:
                parts[part].append(row)
        return {part: self._estimate(parts[part]) for part in sorted(parts)}


def challenge_of(mode: Mode, traffic: str | None, settings: Mapping[str, Any]) -> str:
    """What a score is of. Only scores of the same challenge are set side by side."""
    if HARD_CASES in settings:
        return "hard-cases"
    return f"{mode} with traffic={traffic}" if traffic else mode


def weights_of(mode: Mode, settings: Mapping[str, Any]) -> dict[str, int | None]:
    """The metrics that make the scores of a run."""
    return metric_weights(mode, HARD_CASES in settings)


def is_number(value: float | None) -> TypeGuard[float]:
    return value is not None and math.isfinite(value)


def has_failed(row: Row) -> bool:
    return row.get("error") is not None


def key_of(row: Row) -> Key:
    return row["log_name"], row["scenario"]


def length_text(shortest_s: int, longest_s: int) -> str:
    return f"{shortest_s} s" if shortest_s == longest_s else f"{shortest_s} to {longest_s} s"
