"""Which samples each process sees at each step: a pure function of the seed and the epoch."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from planner.support.errors import InputError
from planner.trainer.task import Samples


@dataclass(frozen=True)
class BatchPlan:
    """One process's part in the rest of an epoch. Item `i` is its batches for the `i`-th step.

    Each step takes the next `step_size` samples of the epoch, whatever their sizes and the process
    count, so those two change where a sample is run but never which gradient it belongs to.
    """

    samples: Samples
    indices: np.ndarray
    seeds: np.ndarray
    sizes: np.ndarray | None
    step_size: int
    batch_size: int
    max_batch_weight: float | None
    rank: int
    processes: int

    def __len__(self) -> int:
        return -(-len(self.indices) // self.step_size)

    def __getitem__(self, step: int) -> list[Any]:
        return [self.samples.batch(self.indices[part], self.seeds[part]) for part in self.places(step)]

    def places(self, step: int) -> list[np.ndarray]:
        """For each of this process's batches at a step, its samples' places in `indices`."""
        places = np.arange(step * self.step_size, min((step + 1) * self.step_size, len(self.indices)))
        if self.sizes is None:
            own = places[self.rank :: self.processes]
        else:
            own = places[_balanced_ranks(self.sizes[self.indices[places]], self.processes) == self.rank]
        batches = [own[start : start + self.batch_size] for start in range(0, len(own), self.batch_size)]
        if self.sizes is None or self.max_batch_weight is None:
            return batches
        return [
            part
            for batch in batches
            for part in np.split(batch, _cuts(self.sizes[self.indices[batch]], self.max_batch_weight))
        ]


def _balanced_ranks(sizes: np.ndarray, processes: int) -> np.ndarray:
    """Deal the samples from largest to smallest, there and back: 0 1 2 2 1 0 0 1 ..."""
    turn = np.empty(len(sizes), dtype=np.int64)
    turn[np.argsort(-sizes, kind="stable")] = np.arange(len(sizes)) % (2 * processes)
    return np.minimum(turn, 2 * processes - 1 - turn)


def _cuts(sizes: np.ndarray, limit: float) -> list[int]:
    """Where to cut so that no part weighs more than `limit`, unless it is a single sample."""
    cuts, load = [], 0.0
    for place, size in enumerate(sizes.tolist()):
        if place and load + size > limit:
            cuts.append(place)
            load = 0.0
        load += size
    return cuts


def draw_epoch(
    count: int, seed: int, epoch: int, shuffle: bool, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The samples' indices in an epoch's order, and a seed for each place."""
    generator = np.random.default_rng([seed, epoch])
    seeds = generator.integers(np.iinfo(np.int64).max, size=count)
    if weights is not None:
        # Sorted draws search the cumulative weights in cache order, several times faster.
        cumulative = np.cumsum(weights / weights.max())
        drawn = np.searchsorted(cumulative, np.sort(generator.random(count)) * cumulative[-1], side="right")
        return generator.permutation(drawn), seeds
    return generator.permutation(count) if shuffle else np.arange(count), seeds


def per_sample(samples: Samples, name: str) -> np.ndarray | None:
    """The optional `sizes` or `weights`, checked."""
    if (given := getattr(samples, name, None)) is None:
        return None
    values = np.asarray(given, dtype=np.float64)
    label = f"{type(samples).__name__}.{name}"
    if values.shape != (len(samples),):
        raise InputError(f"{label} has shape {values.shape}, but there are {len(samples)} samples.")
    if not (np.isfinite(values) & (values >= 0)).all():
        raise InputError(f"{label} must be finite and not negative.")
    if name == "weights" and not values.any():
        raise InputError(f"{label} are all zero, so no sample can be drawn.")
    return values
