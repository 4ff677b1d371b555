"""Code that runs between two steps of a training, while its processes stay up."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Protocol

from planner.trainer.distributed import ProcessGroup


@dataclass(frozen=True)
class Pause:
    """What a hook is told. Once `should_stop()` is true it may return early, and is called again on resuming."""

    step: int
    should_stop: Callable[[], bool]
    group: ProcessGroup


class Hook(Protocol):
    """Runs in every process as the run starts or resumes, and after each of `steps`, once that is saved.

    It may change what the training `Samples` give, but not their number.
    """

    @property
    def steps(self) -> Collection[int]: ...

    def __call__(self, pause: Pause) -> None: ...
