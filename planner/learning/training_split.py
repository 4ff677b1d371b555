"""Which of a cache's samples train, and which validate."""

import logging
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from planner.cache.contents import Contents
from planner.datasets.selection.splits import apart_from, draw, held_out, learnt_logs
from planner.learning.samples import SampleRequest, Selected
from planner.support.errors import InputError, some_of

_TRAIN_SHARE_OF_ONE_LOG = 0.8
_METHODS = {
    "splitter": "a splitter file",
    "official": "nuPlan's official split",
    "layout": "the dataset's own layout",
    "draw": "a draw",
}

log = logging.getLogger(__name__)


class TrainingSplit(NamedTuple):
    train: np.ndarray  # rows of the cache; only at weight 0 is either empty
    val: np.ndarray
    is_drawn: bool  # so the training logs may hold those of a benchmark


def split_rows(
    selected: Selected, request: SampleRequest, learnt: Collection[str], label: str
) -> TrainingSplit:
    """`learnt` are the logs that the model has been trained on before, and `label` is the dataset's name."""
    (cache, rows, sides, _), split, wanted = selected, request.split, request.scenario_filter
    contents = cache.contents
    groups, learnt = contents.groups, learnt_logs(learnt, contents.groups, contents.marks)
    named = [name.removesuffix(".db") for name in (wanted and wanted.log_names) or ()]
    logs = contents.logs_among(rows)
    train, val = ({name for name in logs if sides[name].name == side} for side in ("train", "val"))
    methods = {_METHODS[sides[name].by] for name in logs}
    if not request.weight:
        return _for_validation(
            contents, rows, (set(logs) if split.name in ("val", "test") else val) - learnt, label
        )
    if split.name in ("val", "test") or (not train and set(logs) <= set(named) and not split.file):
        train, val = set(logs), set()  # held out, but asked for by name
    else:
        train = apart_from(train, held_out(contents.sides | sides), contents.marks)
    if not train:
        raise InputError(
            f"Every selected log is held out by {' and '.join(sorted(methods))}, or overlaps one that is "
            f"({some_of(logs, 3)}). Select others too. To train on held-out logs all the same, name their split, "
            "as in data.split=val."
        )
    if seen := val & set(learnt):
        log.info(
            "%d validation logs are left out, as start_from or rollouts.teacher learnt from them.", len(seen)
        )
    if not (val := val - set(learnt)):
        if split.file and split.name not in ("val", "test") and not seen:
            raise InputError(
                f"{split.splitter}: lists none of the selected logs ({some_of(logs, 3)}) under `val`."
            )
        if not (unseen := train - set(learnt)):
            raise InputError(
                "start_from or rollouts.teacher was trained on every selected log, so none can validate."
            )
        drawn = draw({groups.get(name, name) for name in unseen}, split.seed or 0, spare=int(unseen == train))
        val = {name for name in unseen if groups.get(name, name) in drawn}
        train = apart_from(train - val, val, contents.marks)
        if not train or (not val and len(train) > 1):
            raise InputError(
                f"The selected logs ({some_of(logs, 3)}) all overlap, so none can validate. Select more."
            )
        methods.add("a draw among the training logs" if val else "time, as there is only one log")

    train_rows, val_rows = _rows_of(selected, train, val)
    of_label = f" of {label}" if label else ""
    unused = len(rows) - len(train_rows) - len(val_rows)
    log.info(
        f"Training on {len(train_rows):,} samples{of_label} and validating on {len(val_rows):,}, split by %s"
        + (f"; {unused:,} are held out or kept between the two." if unused else "."),
        " and ".join(sorted(methods)),
    )
    return TrainingSplit(train_rows, val_rows, any(sides[name].by == "draw" for name in train))


def split_as_named(selected: Selected, named: Collection[str]) -> TrainingSplit:
    """The named logs train. Of the others, those for testing validate only if there are no more."""
    sides, logs = selected.sides, set(selected.cache.contents.logs_among(selected.rows))
    train, others = logs.intersection(named), logs.difference(named)
    if not train:
        raise InputError(f"None of the logs that this training began on is selected: {some_of(named, 3)}.")
    val = {name for name in others if sides[name].name in ("train", "val")} or others
    return TrainingSplit(*_rows_of(selected, train, val), any(sides[name].by == "draw" for name in train))


def _for_validation(contents: Contents, rows: np.ndarray, logs: set[str], label: str) -> TrainingSplit:
    if not logs:
        raise InputError(
            "has the weight 0, and no selected log to validate on that the model has not learnt from."
        )
    val = rows[contents.in_logs(logs)[rows]]
    log.info(f"Validating on {len(val):,} samples of %s.", label)
    return TrainingSplit(rows[:0], val, False)


def _rows_of(selected: Selected, train: set[str], val: set[str]) -> tuple[np.ndarray, np.ndarray]:
    cache, rows = selected.cache, selected.rows
    train_rows, val_rows = (rows[cache.contents.in_logs(logs)[rows]] for logs in (train, val))
    if val:
        return train_rows, val_rows
    return _split_by_time(cache.contents, train_rows, cache.features.lookback_s + cache.features.future_s)


def _split_by_time(contents: Contents, rows: np.ndarray, gap_s: float) -> tuple[np.ndarray, np.ndarray]:
    """The last fifth validates. With the gap, no frame is part of a sample on both sides."""
    time_us = contents.column("time_us", rows)
    in_time = np.argsort(time_us, kind="stable")
    train, val = np.split(in_time, [min(max(int(len(rows) * _TRAIN_SHARE_OF_ONE_LOG), 1), len(rows) - 1)])
    train = train[time_us[train] < time_us[val[0]] - gap_s * 1e6]
    if not len(train):
        raise InputError(
            f"The {len(rows):,} selected samples are of one log, and too close in time to train on some and "
            f"validate on others {gap_s:g} s later. Select more."
        )
    return np.sort(rows[train]), np.sort(rows[val])
