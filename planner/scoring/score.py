"""A scenario's official score, and the user's own metrics beside it."""

from collections.abc import Callable, Mapping

from planner.scoring.collisions import collisions
from planner.scoring.comfort import comfort
from planner.scoring.ego_track import EgoTrack
from planner.scoring.open_loop import open_loop
from planner.scoring.progress import driving_direction, progress
from planner.scoring.result import Metric, ScenarioScore
from planner.scoring.road import drivable_area, lane_changes, speed_limit
from planner.scoring.rollout import Rollout
from planner.scoring.weights import metric_weights, official_score
from planner.support.errors import describe

CustomMetric = Callable[[Rollout], float | Mapping[str, float]]


def score_rollout(rollout: Rollout, metrics: Mapping[str, CustomMetric] | None = None) -> ScenarioScore:
    """Scores one scenario. Each of `metrics` gives the column of its name, or `name/key` for each key."""
    computed = open_loop(rollout) if rollout.mode == "open_loop" else _closed_loop(rollout)
    results, weights = {metric.name: metric for metric in computed}, metric_weights(rollout.mode)
    score = official_score({name: results[name].score or 0.0 for name in weights}, rollout.mode)
    scored_first = {name: results[name] for name in weights} | results
    return ScenarioScore(score, scored_first, *_custom(rollout, metrics or {}))


def _closed_loop(rollout: Rollout) -> list[Metric]:
    ego_track = EgoTrack.of(rollout)
    return [
        *collisions(rollout, ego_track),
        *drivable_area(rollout, ego_track),
        driving_direction(rollout, ego_track),
        *progress(rollout, ego_track),
        speed_limit(rollout, ego_track),
        *comfort(rollout),
        lane_changes(rollout, ego_track),
    ]


def _custom(rollout: Rollout, metrics: Mapping[str, CustomMetric]) -> tuple[dict[str, float], dict[str, str]]:
    columns: dict[str, float] = {}
    errors = {}
    for name, metric in metrics.items():
        try:
            value = metric(rollout)
            if isinstance(value, Mapping):
                columns |= {f"{name}/{key}": float(number) for key, number in value.items()}
            else:
                columns[name] = float(value)
        except Exception as error:  # failing the scenario would change the official score
            errors[name] = describe(error)
    return columns, errors
