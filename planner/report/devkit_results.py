"""Results of nuplan-devkit, as the report shows them beside our runs."""

from planner.devkit.read_results import DevkitResult
from planner.report.display_names import METRICS
from planner.report.run_scores import Note, Row, RunScores
from planner.scoring.weights import points_lost
from planner.support.errors import InputError


def devkit_scores(result: DevkitResult) -> RunScores:
    if result.scores.num_rows == 0:
        raise InputError(f"{result.path}: has final scores only, and a report needs each scenario's.")
    rows = [row | {"reason": _lost_on(row)} for row in result.scores.to_pylist()]
    for row in rows:
        if row["score"] is None and not row["error"]:
            row["error"] = "it ran, but has too few metrics for a score"
    notes = [Note("Scored by nuplan-devkit, so there are no rollouts to play")]
    if result.lacking:
        means = [
            f"{METRICS[key].name}: {mean:.3f}" for key, mean in result.metrics.items() if mean is not None
        ]
        title = "Not aggregated. Scenarios that ran have no score, for want of"
        notes.append(Note(title, result.lacking, is_warning=True))
        notes.append(Note("Means of the metrics that there are", means))
    return RunScores(planner=result.planner, mode=result.mode, path=result.path, rows=rows, notes=notes)


def _lost_on(row: Row) -> str:
    """The devkit does not say when a point was lost, only on what."""
    lost = [name for name in points_lost(row) if row.get(name) is not None and row[name] < 1]
    return (
        "lost points on " + ", ".join(METRICS[name].name.lower().removeprefix("score for ") for name in lost)
        if lost
        else ""
    )
