"""Runs in the terminal: their tables, their worst scenarios, and how they differ."""

import sys
from collections.abc import Sequence

from planner.report.comparison import Comparison, comparisons
from planner.report.run_scores import RunScores
from planner.report.terminal_tables import score_table
from planner.runs.run import Run
from planner.support.console import PlainConsole
from planner.support.terminal import printable

_WORST_SHOWN = 3


def show_scores(runs: Sequence[Run]) -> None:
    PlainConsole(sys.stdout).print(score_table(runs))
    all_scores = [RunScores.of(run) for run in runs]
    for scores in all_scores:
        ranked = sorted(scores.scored.values(), key=lambda row: row["score"])
        if worst := [row for row in ranked[:_WORST_SHOWN] if row["score"] < 1]:
            print(f"Worst scenarios of {scores.planner}, {scores.challenge}:")
            for row in worst:
                print(f"  {row['scenario']}  {row['score']:.3f}  {row['reason']}")
    for pair in comparisons(all_scores):
        names = f"{pair.candidate.planner} against {pair.baseline.planner}, {pair.candidate.challenge}"
        print(printable(f"{names}: {_verdict(pair)}"))


def _verdict(pair: Comparison) -> str:
    if (change := pair.difference) is None:
        return f"not compared, as {pair.obstacle}."
    return (
        f"{change.mean:+.4f} ({change.interval_text('+.4f')}); better in {len(pair.better):,} "
        f"and worse in {len(pair.worse):,} of {len(pair.pairs):,} scenarios."
        + f" Failures count as 0, in {pair.failed:,}." * bool(pair.failed)
        + f" Left out: {pair.unpaired:,} that only one ran." * bool(pair.unpaired)
    )
