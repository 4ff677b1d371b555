"""Training curves, and the way from a run to the training that made its model."""

import json
import logging
import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from planner.runs.run import HISTORY, Run
from planner.runs.training import UNFINISHED, is_training, is_unfinished
from planner.support.hashing import file_digest
from planner.support.text import read_text

_MAX_POINTS = 400
_FIRST_CHARTS = ("loss", "ade", "fde")

log = logging.getLogger(__name__)


def read_history(folder: Path) -> dict[str, list[tuple[int, float]]]:
    """Each metric's finite values by step. A line cut short, as by a kill, is left out and counted."""
    history, unreadable = defaultdict(list), 0
    for line in filter(None, read_text(folder / HISTORY).split("\n")):
        try:
            record = json.loads(line)
            step = int(record["step"])
        except (ValueError, TypeError, KeyError, OverflowError):
            unreadable += 1
            continue
        for name, value in record.items():
            if "/" in name and isinstance(value, int | float) and math.isfinite(value):
                history[name].append((step, value))
    if unreadable:
        log.warning("%s: left out lines that are not records (%d).", folder / HISTORY, unreadable)
    return dict(history)


def charts(folder: Path) -> list[dict[str, Any]]:
    """A chart a metric, in which training and validation are a line each."""
    lines = defaultdict(list)
    for name, points in read_history(folder).items():
        split, _, metric = name.partition("/")
        if split in ("train", "val") and (metric != "skipped_steps" or points[-1][1]):
            groups = np.array_split(np.array(points), min(len(points), _MAX_POINTS))
            steps, values = np.array([group.mean(axis=0) for group in groups]).T.tolist()
            lines[metric].append({"name": split, "x": steps, "y": values})
    order = dict.fromkeys([*(name for name in _FIRST_CHARTS if name in lines), *sorted(lines)])
    return [{"title": metric, "lines": lines[metric]} for metric in order]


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
