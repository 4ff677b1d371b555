"""Results of nuplan-devkit, as the report shows them beside our runs."""

from planner.devkit.agreement import TOLERANCE
from planner.devkit.read_results import DevkitResult
from planner.report.display_names import METRICS
from planner.report.run_scores import Note, RunScores
from planner.runs.scores import Row
from planner.scoring.weights import metric_weights, official_score, points_lost
from planner.support.errors import InputError


def devkit_scores(result: DevkitResult) -> RunScores:
    if result.scores.num_rows == 0:
        raise InputError(f"{result.path}: has final scores only, and a report needs each scenario's.")
    rows = [row | {"reason": _lost_on(row)} for row in result.scores.to_pylist()]
    own = [name for name in result.metrics if name not in metric_weights(result.mode)]
    notes = [Note("Scored by nuplan-devkit, so there are no rollouts to play")]
    if result.lacking:
        title = "Scenarios that ran have no official score, for want of official metrics"
        notes.append(Note(title, result.lacking, is_warning=True))
    if own and result.score is None:
        means = ", ".join(
            f"{name} {result.metrics[name]:.4g}" for name in own if result.metrics[name] is not None
        )
        notes.append(Note(f"Its own metrics: {means}", is_warning=True))
    scored = (row for row in rows if row["score"] is not None)
    if any(abs(row["score"] - official_score(row, result.mode)) > TOLERANCE for row in scored):
        notes.append(Note("Aggregated with other metrics or weights than the official ones", is_warning=True))
    return RunScores(
        planner=result.planner, mode=result.mode, path=result.path, rows=rows, custom_metrics=own, notes=notes
    )


def _lost_on(row: Row) -> str:
    """The devkit does not say when a point was lost, only on what."""
    lost = [name for name, points in points_lost(row).items() if points > 0]
    return (
        "lost points on " + ", ".join(METRICS[name].name.lower().removeprefix("score for ") for name in lost)
        if lost
        else ""
    )
