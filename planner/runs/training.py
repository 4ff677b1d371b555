"""The folders of trainings: finding them among runs, what each says of itself, and which made a run's model."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from planner.datasets.find_files import name_left_out, walk
from planner.runs.run import HISTORY, MANIFEST, Run, baselines_first
from planner.support.errors import InputError
from planner.support.files import read_json
from planner.support.hashing import file_digest
from planner.support.record import CONFIG, SUMMARY

FINE_TUNED = "fine_tuned"  # inside the folder of a training, that of its second stage
UNFINISHED = "unfinished at step"  # among the inputs of the training's record in a run


def results_in(path: Path) -> list[Path]:
    """The runs and the training folders, at any depth."""
    closed: list[str] = []
    folders = walk(path, closed, {"simulation_log"}) if path.is_dir() else ()
    found = {
        folder.resolve(): folder
        for folder, names in reversed(list(folders))
        if {MANIFEST, HISTORY} & set(names)
    }
    name_left_out(closed, "they cannot be opened")
    return sorted(found.values(), key=baselines_first)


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


def training_of(run: Run) -> Path | None:
    """The folder that still holds the very checkpoint that a run used."""
    if (named := run.checkpoint) is None:
        return None
    # The path may be relative to another working folder, or both folders may have been moved.
    for path in (named, *(parent.joinpath(*named.parts[-3:]) for parent in run.path.absolute().parents)):
        training = path.absolute().parent.parent
        is_there = is_training(training) and path.is_file()
        if is_there and run.settings.get("checkpoint") == {"file": file_digest(path)}:
            return training
    return None


def has_unfinished_weights(run: Run) -> bool:
    """As the run recorded it, unless the training still holds those weights and so knows better."""
    if folder := training_of(run):
        return is_unfinished(folder)
    return bool(run.training_record and UNFINISHED in run.training_record.inputs)
