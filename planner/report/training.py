"""Training curves."""

import json
import logging
import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from planner.runs.run import HISTORY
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
