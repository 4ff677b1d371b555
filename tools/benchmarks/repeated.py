"""Readers that take links to a few logs for as many drives, so that a large dataset needs no disk."""

import numpy as np

from planner import Argoverse, NuPlan
from planner.datasets.dataset import Dataset, Frames, Log
from planner.support.hashing import short_hash


class _ByName(Dataset):
    def marks(self, log: Log, frames: Frames) -> np.ndarray:
        return super().marks(log, frames) ^ np.uint64(int(short_hash(log.name), 16))


class RepeatedNuPlan(_ByName, NuPlan):
    pass


class RepeatedArgoverse(_ByName, Argoverse):
    pass
