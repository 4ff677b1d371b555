"""What a run's summary.json must hold, so that a damaged one is refused before anything reads it."""

from pathlib import Path
from typing import Any

from planner.scoring.rollout import Mode
from planner.scoring.weights import metric_weights
from planner.support.errors import InputError
from planner.support.files import read_json

# A shape is a type, a list of any length, or a table. The key `str` stands for any key.
_NUMBER = int | float
_TIMES = dict.fromkeys(("median", "p95", "max", "first_call_max"), _NUMBER)
_TRAFFIC = {
    "planner": str,
    "vehicles": int,
    "collision_rate": _NUMBER | None,
    "off_road_rate": _NUMBER | None,
}
_BENCHMARK = {"name": str, "whole": bool, "split": str, "credit": str, "published_score": _NUMBER | None}
_HARD_CASES = {"cases": {str: int}, "dropped": {str: int}}
_SHAPE = {
    **dict.fromkeys(("planner", "mode"), str),
    **dict.fromkeys(("scenarios", "scored", "failed", "skipped"), int),
    **{key: [str] for key in ("missing_tokens", "missing_logs", "training_logs")},
    "score_failures_as_zero": _NUMBER,
    "custom_metrics": {str: _NUMBER | None},
    "scenario_types": {str: {"scored": int, "score": _NUMBER}},
    "partial": bool,
    "sees_future": bool,
    "failed_logs": {str: str},
    "notes": {str: {"scenarios": int, "count": int}},
    "log_repairs": {str: {str: int}},
    "map_repairs": {str: [str]},
}


def read_summary(path: Path, mode: Mode) -> dict[str, Any]:
    summary = read_json(path)
    if not isinstance(summary, dict):
        raise InputError(f"{path}: not a run's summary.")
    score = {"score": _NUMBER if summary.get("scored") else type(None)}
    shapes = _SHAPE | score | {"metrics": dict.fromkeys(metric_weights(mode), _NUMBER | None)}
    if summary.setdefault("planner_time_s", None) is not None:  # older runs lack it
        shapes["planner_time_s"] = _TIMES
    if summary.setdefault("traffic", None) is not None:
        shapes["traffic"] = _TRAFFIC
    if summary.setdefault("benchmark", None) is not None:
        is_made = isinstance(summary["benchmark"], dict) and "cases" in summary["benchmark"]
        shapes["benchmark"] = _BENCHMARK | (_HARD_CASES if is_made else {})
    summary.setdefault("sees_future", summary.get("planner") == "log_future")  # older runs lack it
    for key, shape in shapes.items():
        if not _fits(summary, {key: shape}):
            raise InputError(
                f"{path}: damaged; its `{key}` is missing or of the wrong kind. "
                f"Simulating into {path.parent} rebuilds it."
            )
    return summary


def _fits(value: Any, shape: Any) -> bool:
    if isinstance(shape, dict):
        if not isinstance(value, dict):
            return False
        keys = dict.fromkeys(value, shape[str]) if str in shape else shape
        return all(key in value and _fits(value[key], part) for key, part in keys.items())
    if isinstance(shape, list):
        return isinstance(value, list) and all(_fits(item, shape[0]) for item in value)
    return isinstance(value, shape)
