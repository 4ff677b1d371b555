"""How fast a training goes: samples a second, and the share of its time that is lost to the loader."""

import itertools
import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch

from planner.trainer.distributed import ProcessGroup

log = logging.getLogger(__name__)

T = TypeVar("T")

SAMPLES_PER_S, LOADER_WAIT = "train/samples_per_s", "train/loader_wait"

_LONG_WAIT_SHARE, _LONG_WAIT_S = 0.25, 2.0


@dataclass
class _Totals:
    samples: float = 0
    seconds: float = 0.0
    waited_s: float = 0.0

    def means(self) -> dict[str, float]:
        if not self.samples:
            return {}
        return {SAMPLES_PER_S: self.samples / self.seconds, LOADER_WAIT: min(self.waited_s / self.seconds, 1)}


class Throughput:
    """Times the steps since the run started or resumed, but for the first `warm_up_steps`.

    `workers` is how many build this process's batches, or None if more would make no difference.
    """

    def __init__(self, group: ProcessGroup, warm_up_steps: int, workers: int | None) -> None:
        self.group, self._warm_up_steps, self._workers = group, warm_up_steps, workers
        self._spare_cores = group.own_cores() - 1
        self._recent, self._whole = _Totals(), _Totals()
        self._running_since: float | None = None
        self._waits: list[tuple[Any, Any]] = []
        self._starts_epoch: list[bool] = []
        self._waited_within_epochs_s = 0.0

    def timed(self, steps: Iterator[T]) -> Iterator[T]:
        """An epoch's steps. Asking for one starts the clock, if it stands."""
        for place in itertools.count():
            self.start()
            before = self._stamp()
            step = next(steps)
            if not self._warm_up_steps:
                self._waits.append((before, self._stamp()))
                self._starts_epoch.append(place == 0)
            yield step

    def start(self) -> None:
        if self._running_since is None and not self._warm_up_steps:
            self._running_since = time.perf_counter()

    def count(self, samples: float) -> None:
        if self._running_since is not None:
            self._recent.samples += samples
        self._warm_up_steps = max(self._warm_up_steps - 1, 0)

    def pause(self) -> None:
        """Call it once the device has caught up, or its last steps would take no time."""
        if self._running_since is not None:
            self._recent.seconds += time.perf_counter() - self._running_since
        self._running_since = None

    def take_recent(self) -> dict[str, float]:
        """The means since the last call. All processes call this together, once the device has caught up."""
        if self._running_since is not None:
            self.pause()
            self._running_since = time.perf_counter()
        own = [_seconds_between(*stamps) for stamps in self._waits]
        waits = np.max(self.group.all_gather(own), axis=0)  # in each step, all wait for the slowest
        recent, self._recent = self._recent, _Totals()
        recent.waited_s = float(waits.sum())
        self._whole.samples += recent.samples
        self._whole.seconds += recent.seconds
        self._whole.waited_s += recent.waited_s
        self._waited_within_epochs_s += float(waits.sum(where=~np.array(self._starts_epoch, bool)))
        self._waits, self._starts_epoch = [], []
        self._hint()
        return recent.means()

    def overall(self) -> dict[str, float]:
        self.take_recent()
        return self._whole.means()

    def _stamp(self) -> Any:
        """A GPU stamps an event when it gets there, so a wait counts only once it has run out of work."""
        if self.group.device.type != "cuda":
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def _hint(self) -> None:
        """Workers start anew with each epoch, so more of them do not shorten the wait for its first step."""
        is_long = self._waited_within_epochs_s > max(_LONG_WAIT_SHARE * self._whole.seconds, _LONG_WAIT_S)
        if self._workers is None or not is_long or not self.group.is_main:
            return
        workers, self._workers = self._workers, None
        advice = f"Raise trainer.loader_workers from {workers}: there are cores for {self._spare_cores}."
        log.warning(
            f"Training waits for batches {self._whole.means()[LOADER_WAIT]:.0%} of the time. "
            + (advice if workers < self._spare_cores else "Give each process more CPU cores.")
        )


def _seconds_between(before: Any, after: Any) -> float:
    if isinstance(before, float):
        return after - before
    after.synchronize()  # over already, unless the step had no samples
    return before.elapsed_time(after) / 1000
