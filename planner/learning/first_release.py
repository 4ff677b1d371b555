"""Resuming a training of the first release, whose checkpoints record their samples but not their split."""

from collections.abc import Mapping, Sequence

import numpy as np

from planner.cache.contents import Contents
from planner.datasets.selection.splits import Split, draw, read_splitter, sides_of
from planner.learning.samples import CachedSamples, SampleRequest, Selected
from planner.learning.sampling import Sampling
from planner.learning.training_split import TrainingSplit, split_by_time


def recover_split(
    selected: Selected, request: SampleRequest, sampling: Sampling, digests: Sequence[str]
) -> TrainingSplit:
    """That release drew among the selected logs, by `seed`, and knew fewer of the folder names that hold logs out."""
    cache, rows, candidates = selected.cache, selected.rows, []
    hints = {name: cache.contents.log_splits[name] for name in cache.contents.logs_among(rows)}
    for unknown in ((), ("test",), ("val",), ("val", "test")):
        known = {name: None if hint in unknown else hint for name, hint in hints.items()}
        candidates.append(split := _first_split(cache.contents, rows, known, request.split, request.seed))
        if len(split.train) and len(split.val):
            used = sampling.subsets(split.train, split.val, request.seed)
            if [CachedSamples(cache, side).digest() for side in used] == digests:
                return split
    return candidates[0]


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
        train_rows, val_rows = split_by_time(contents, train_rows, None)
    return TrainingSplit(train_rows, val_rows, is_drawn)
