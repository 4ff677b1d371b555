"""What a training's folder says of it."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from planner.runs.run import HISTORY
from planner.support.errors import InputError
from planner.support.files import read_json
from planner.support.record import CONFIG, SUMMARY

UNFINISHED = "unfinished at step"  # among the inputs of the training's record in a run


def is_training(folder: Path) -> bool:
    return (folder / HISTORY).is_file()


def summary_of(training: Path) -> dict[str, Any]:
    """Empty until `planner train` has returned."""
    with suppress(InputError):
        if isinstance(summary := read_json(training / SUMMARY), dict):
            return summary
    return {}


def is_unfinished(training: Path) -> bool:
    """Of a training by a command; one from Python does not say."""
    return (training / CONFIG).exists() and summary_of(training).get("stopped_by", "signal") == "signal"
