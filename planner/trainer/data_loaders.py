"""The trainer's data loaders: one for samples, which can seek, and one for streams, which cannot."""

import inspect
import logging
import math
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, Literal, TypeGuard

from planner.support.errors import InputError
from planner.trainer.config import TrainerConfig
from planner.trainer.distributed import ProcessGroup
from planner.trainer.loading import StepBuilder, Steps
from planner.trainer.sampling import BatchPlan, draw_epoch, per_sample
from planner.trainer.task import Samples

log = logging.getLogger(__name__)

Split = Literal["train", "val", "test"]

_MOST_WORKERS = 8  # by default; more would mostly wait, with a batch in memory each


def loader_workers(config: TrainerConfig, group: ProcessGroup) -> int:
    """For this process. On a CPU, workers would take their cores from the model. All processes call this together."""
    if config.loader_workers is not None or group.device.type != "cuda":
        return config.loader_workers or 0
    return min(max(group.own_cores() - 1, 1), _MOST_WORKERS)


class SampleLoader:
    """`Samples`, sharded over the processes with no padding and no dropping."""

    def __init__(
        self,
        samples: Samples,
        split: Split,
        config: TrainerConfig,
        group: ProcessGroup,
        seed: int,
        load: StepBuilder,
    ) -> None:
        self.samples, self.split, self.config, self.group = samples, split, config, group
        self.seed, self.load = seed, load
        self.training, self.workers = split == "train", loader_workers(config, group)
        if not len(samples):
            raise InputError(f"The {split} data holds no samples.")
        self.sizes = per_sample(samples, "sizes")
        self.weights = per_sample(samples, "weights") if self.training else None
        if config.max_batch_weight and self.sizes is None and self.training:
            raise InputError("trainer.max_batch_weight needs data that gives its samples' `sizes`.")

        batch = config.batch_size * group.size
        self.step_size = batch * (config.accumulate_batches if self.training else 1)
        limit = getattr(config, f"limit_{split}_batches")
        wanted = limit * batch if isinstance(limit, int) else max(1, round(limit * len(samples)))
        self.length = min(wanted, len(samples))
        if self.training and config.drop_last:
            self._drop_last()

    def _drop_last(self) -> None:
        if self.length < self.step_size:
            raise InputError(
                f"trainer.drop_last=true leaves nothing: a step takes {self.step_size} samples, "
                f"and there are {self.length}."
            )
        if (dropped := self.length % self.step_size) and self.group.is_main:
            log.info("trainer.drop_last leaves out %d of %d samples each epoch.", dropped, self.length)
        self.length -= dropped

    def count_steps(self, start: int = 0) -> int:
        return math.ceil((self.length - start) / self.step_size)

    def steps(self, epoch: int = 0, start: int = 0) -> Steps:
        """The epoch's steps, from its `start`-th sample on."""
        config, group = self.config, self.group
        shuffle = self.training and config.shuffle
        indices, seeds = draw_epoch(len(self.samples), self.seed, epoch, shuffle, self.weights)
        if not self.training:  # a limit keeps samples from all over the data, not only from its first logs
            indices = indices[: self.length] * len(indices) // self.length
        plan = BatchPlan(
            samples=self.samples,
            indices=indices[start : self.length],
            seeds=seeds[start : self.length],
            sizes=self.sizes,
            step_size=self.step_size,
            batch_size=config.batch_size,
            max_batch_weight=config.max_batch_weight,
            rank=group.rank,
            processes=group.size,
        )
        return self.load(plan, self.workers, group.device)


class StreamLoader:
    """This process's own stream of batches. Nothing here asks for its length."""

    def __init__(self, stream: Any, split: Split, config: TrainerConfig, group: ProcessGroup) -> None:
        self.stream, self.split, self.config, self.group = stream, split, config, group
        self.batches_a_step = config.accumulate_batches if split == "train" else 1
        limit = getattr(config, f"limit_{split}_batches")
        if isinstance(limit, float) and limit < 1:
            raise InputError(
                f"trainer.limit_{split}_batches={limit} is a share, but a stream has no length. Give a count."
            )
        self.limit = limit if isinstance(limit, int) else None
        if not isinstance(stream, Iterable):
            _check_stream_function(stream, split)
        elif isinstance(stream, Iterator) and split == "val":
            if group.is_main:
                log.info("The validation stream can be read only once, so its batches are kept in memory.")
            self.stream = list(islice(stream, self.limit))

    def count_steps(self, start: int = 0) -> None:
        return None

    def steps(self, epoch: int = 0, start: int = 0) -> Steps:
        stream = self.stream
        if not isinstance(stream, Iterable):
            stream = stream(self.group.rank, self.group.size)
        # Without this, PyTorch's DistributedSampler repeats one order in every epoch.
        if set_epoch := getattr(getattr(stream, "sampler", stream), "set_epoch", None):
            set_epoch(epoch)
        batches = islice(stream, self.limit)
        while step := list(islice(batches, self.batches_a_step)):
            yield step


Loader = SampleLoader | StreamLoader


def is_samples(data: object) -> TypeGuard[Samples]:
    """Some streams have `__len__` and a `batch` method of another meaning, so look at its arguments."""
    return isinstance(data, Samples) and (
        not isinstance(data, Iterable) or "seeds" in inspect.signature(data.batch).parameters
    )


def _check_stream_function(function: Any, split: Split) -> None:
    try:
        inspect.signature(function).bind(0, 1)
    except TypeError:
        raise InputError(
            f"The {split} data ({type(function).__name__}) must be Samples, an iterable of batches, "
            "or a function from (rank, process count) to such an iterable."
        ) from None
