"""One run against another, scenario by scenario."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from planner.report.run_scores import Row, RunScores, is_number, key_of
from planner.scoring.aggregate import Estimate, by_type, estimate
from planner.scoring.weights import metric_weights

TIE = 5e-4  # a smaller change would print as 0.000


class Pair(NamedTuple):
    before: Row
    after: Row

    @property
    def change(self) -> float:
        return float(self.after["score"] - self.before["score"])


@dataclass(frozen=True)
class Comparison:
    """`candidate` less `baseline`, over the scenarios that both scored."""

    baseline: RunScores
    candidate: RunScores

    @cached_property
    def pairs(self) -> list[Pair]:
        """From the greatest loss to the greatest gain."""
        before = self.baseline.scored
        pairs = [Pair(before[key], row) for key, row in self.candidate.scored.items() if key in before]
        return sorted(pairs, key=lambda pair: pair.change)

    @property
    def worse(self) -> list[Pair]:
        return [pair for pair in self.pairs if pair.change <= -TIE]

    @property
    def better(self) -> list[Pair]:
        return [pair for pair in reversed(self.pairs) if pair.change >= TIE]

    @property
    def unpaired(self) -> int:
        return len(self.baseline.scored.keys() ^ self.candidate.scored.keys())

    @cached_property
    def difference(self) -> Estimate | None:
        return self._difference_in("score")

    @cached_property
    def by_metric(self) -> dict[str, Estimate]:
        found = {name: self._difference_in(name) for name in metric_weights(self.candidate.mode)}
        return {name: difference for name, difference in found.items() if difference}

    @cached_property
    def by_type(self) -> dict[str, Estimate]:
        types = (pair.after["scenario_type"] for pair in self.pairs)
        differences = by_type(types, [pair.change for pair in self.pairs], groups=self._groups(self.pairs))
        return dict(sorted(differences.items(), key=lambda item: -abs(item[1].mean)))

    def _difference_in(self, column: str) -> Estimate | None:
        pairs = [pair for pair in self.pairs if all(is_number(row.get(column)) for row in pair)]
        changes = [after[column] - before[column] for before, after in pairs]
        return estimate(changes, groups=self._groups(pairs)) if changes else None

    def _groups(self, pairs: list[Pair]) -> list[Hashable]:
        return self.candidate.groups(key_of(pair.after) for pair in pairs)


def comparisons(runs: list[RunScores]) -> list[Comparison]:
    """Each run against the first of its mode. Scores of different modes measure different things."""
    first = {run.mode: run for run in reversed(runs)}
    return [Comparison(first[run.mode], run) for run in runs if run is not first[run.mode]]
