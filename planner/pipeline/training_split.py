"""Which of a cache's samples train, and which validate."""

import logging
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from planner.cache.reader import Contents
from planner.datasets.splits import Side, Split, draw, read_splitter, sides_of
from planner.pipeline.sampling import logs_among
from planner.support.errors import InputError, some_of

_TRAIN_SHARE_OF_ONE_LOG = 0.8
_METHODS = {"splitter": "a splitter file", "layout": "the dataset's own layout", "draw": "a draw"}

log = logging.getLogger(__name__)


class TrainingSplit(NamedTuple):
    train: np.ndarray  # rows of the cache; neither is empty
    val: np.ndarray
    is_drawn: bool  # so the training logs may hold those of a benchmark


def split_rows(
    contents: Contents,
    rows: np.ndarray,
    sides: Mapping[str, Side],
    split: Split,
    named: Collection[str],
    learnt: Collection[str],
    span_s: float,
) -> TrainingSplit:
    """`named` are the logs that the filter lists, and `learnt` those that the model has been trained on before.

    `span_s` is a sample's history plus its future.
    """
    logs = logs_among(contents, rows)
    train, val = ({name for name in logs if sides[name].name == side} for side in ("train", "val"))
    methods = {_METHODS[sides[name].by] for name in logs}
    if split.name in ("val", "test") or (not train and set(logs) <= set(named) and not split.splitter):
        train, val = set(logs), set()  # held out, but asked for by name
    if not train:
        raise InputError(
            f"Every selected log is held out by {' and '.join(sorted(methods))} ({some_of(logs, 3)}). Select "
            "others too. To train on these all the same, name their side, as in data.split=val."
        )
    if seen := val & set(learnt):
        log.info(
            "%d validation logs are left out, as the model of start_from was trained on them.", len(seen)
        )
    if not (val := val - set(learnt)):
        if split.splitter and split.name not in ("val", "test") and not seen:
            raise InputError(
                f"{split.splitter}: lists none of the selected logs ({some_of(logs, 3)}) under `val`."
            )
        if not (unseen := train - set(learnt)):
            raise InputError("start_from: its model was trained on every selected log, so none can validate.")
        val = draw(unseen, split.seed or 0, spare=int(unseen == train))
        train -= val
        methods.add("a draw among the training logs" if val else "time, as there is only one log")

    train_rows, val_rows = (rows[contents.in_logs(side)[rows]] for side in (train, val))
    if not val:
        train_rows, val_rows = _by_time(contents, train_rows, span_s)
    unused = len(rows) - len(train_rows) - len(val_rows)
    log.info(
        f"Training on {len(train_rows):,} samples and validating on {len(val_rows):,}, split by %s"
        + (f"; {unused:,} are held out or kept between the two." if unused else "."),
        " and ".join(sorted(methods)),
    )
    return TrainingSplit(train_rows, val_rows, any(sides[name].by == "draw" for name in train))


def _by_time(contents: Contents, rows: np.ndarray, gap_s: float | None) -> tuple[np.ndarray, np.ndarray]:
    """The last fifth validates. With the gap, no frame is part of a sample on both sides."""
    time_us = contents.samples.time_us
    in_time = rows[np.argsort(time_us[rows], kind="stable")]
    train, val = np.split(in_time, [min(max(int(len(rows) * _TRAIN_SHARE_OF_ONE_LOG), 1), len(rows) - 1)])
    if gap_s is not None:
        train = train[time_us[train] < time_us[val[0]] - gap_s * 1e6]
    if not len(train):
        raise InputError(
            f"The {len(rows):,} selected samples are of one log, and too close in time to train on some and "
            f"validate on others {gap_s:g} s later. Select more."
        )
    return np.sort(train), np.sort(val)


def first_release_splits(
    contents: Contents, rows: np.ndarray, split: Split, seed: int
) -> list[TrainingSplit]:
    """The splits that the first release may have made: among the selected logs, by `seed`.

    There are several, as it did not know all the folder names that now hold logs out.
    """
    hints = {name: contents.log_splits[name] for name in logs_among(contents, rows)}
    return [
        _first_split(
            contents,
            rows,
            {name: None if hint in unknown else hint for name, hint in hints.items()},
            split,
            seed,
        )
        for unknown in ((), ("test",), ("val",), ("val", "test"))
    ]


def _first_split(
    contents: Contents, rows: np.ndarray, hints: Mapping[str, str | None], split: Split, seed: int
) -> TrainingSplit:
    sides, is_drawn = sides_of(hints, split), False
    train, val = ({name for name in hints if sides[name].name == side} for side in ("train", "val"))
    if split.splitter:
        val = read_splitter(split.splitter)["val"]
    elif not train or "val" not in hints.values():
        pool = {name for name, hint in hints.items() if hint != "test"} or set(hints)
        val, is_drawn = draw(pool, seed), True
        train = pool - val
    train_rows, val_rows = (rows[contents.in_logs(side)[rows]] for side in (train, val))
    if not val and len(train_rows) > 1:
        train_rows, val_rows = _by_time(contents, train_rows, None)
    return TrainingSplit(train_rows, val_rows, is_drawn)
