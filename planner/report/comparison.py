"""One run against another, scenario by scenario."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from planner.report.run_scores import FAILED_IN_A_SEED, RunScores
from planner.runs.scores import Row, Scores, has_failed
from planner.scoring.aggregate import Estimate

TIE = 5e-4  # a smaller change would print as 0.000
_MOST_BASELINES = 8  # each costs a comparison with every other run


class Pair(NamedTuple):
    before: Row
    after: Row

    @property
    def change(self) -> float:
        return float(self.after["score"] - self.before["score"])


@dataclass(frozen=True)
class Comparison:
    """`candidate` less `baseline`, over the scenarios that both ran. A failed one counts as 0."""

    baseline: RunScores
    candidate: RunScores

    @cached_property
    def obstacle(self) -> str | None:
        return self.candidate.obstacle_to_pairing(self.baseline)

    @cached_property
    def pairs(self) -> list[Pair]:
        """From the greatest loss to the greatest gain."""
        before, after = self.baseline.counted, self.candidate.counted
        pairs = [Pair(before[key], after[key]) for key in self._changes.counted]
        return sorted(pairs, key=lambda pair: pair.change)

    @property
    def worse(self) -> list[Pair]:
        return [pair for pair in self.pairs if pair.change <= -TIE]

    @property
    def better(self) -> list[Pair]:
        return [pair for pair in reversed(self.pairs) if pair.change >= TIE]

    @property
    def unpaired(self) -> int:
        return len(self.baseline.counted.keys() ^ self.candidate.counted.keys())

    @property
    def failed(self) -> int:
        """The pairs of which either failed."""
        return sum(any(has_failed(row) or row.get(FAILED_IN_A_SEED) for row in pair) for pair in self.pairs)

    @property
    def difference(self) -> Estimate | None:
        return None if self.obstacle else self._changes.score

    @cached_property
    def by_metric(self) -> dict[str, Estimate]:
        found = {name: self._changes.estimate_of(name) for name in self.candidate.weights}
        return {name: difference for name, difference in found.items() if difference}

    @cached_property
    def by_type(self) -> dict[str, Estimate]:
        return dict(sorted(self._changes.by_type.items(), key=lambda item: -abs(item[1].mean)))

    @cached_property
    def _changes(self) -> Scores:
        return self.candidate.less(self.baseline)


def baselines_among(runs: list[RunScores]) -> list[RunScores]:
    """The first that has a score, and then the best of the others."""
    first, *others = [run for run in runs if run.scored] or runs[:1]
    others.sort(key=lambda run: -run.means["score"].value)
    return [first, *others][:_MOST_BASELINES]


def comparisons(runs: list[RunScores]) -> list[Comparison]:
    """Each run against the baseline of its challenge. Scores of different ones measure different things."""
    baselines = {
        run.challenge: baselines_among([other for other in runs if other.challenge == run.challenge])[0]
        for run in runs
    }
    return [Comparison(baselines[run.challenge], run) for run in runs if run is not baselines[run.challenge]]
