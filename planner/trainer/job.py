"""What each rank is given: the job to run, and callbacks from whatever started it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from planner.support.record import Command, running_command
from planner.trainer.config import TrainerConfig
from planner.trainer.data_loaders import Loader, SampleLoader, Split, StreamLoader, is_samples
from planner.trainer.distributed import ProcessGroup
from planner.trainer.loading import StepBuilder, load_locally
from planner.trainer.loggers import Logger
from planner.trainer.task import Data, Hook, Task


@dataclass(frozen=True)
class RankCallbacks:
    """Callbacks from whatever started this rank. Ray Train replaces the defaults.

    `report` takes the metrics and, on rank 0, the checkpoint just saved. `restore` may put a checkpoint
    at the given path when the output folder has none.
    """

    should_stop: Callable[[], bool]
    load: StepBuilder = load_locally
    report: Callable[[Mapping[str, float], Path | None], None] = lambda _metrics, _checkpoint: None
    restore: Callable[[Path], None] = lambda _last: None


@dataclass(frozen=True)
class Job:
    """The arguments of one `fit` or `test`, pickled for every rank that the trainer starts."""

    config: TrainerConfig
    output_dir: Path
    seed: int
    loggers: Sequence[Logger]
    task: Task
    data: Mapping[Split, Data]
    until_step: int | None = None
    hook: Hook | None = None
    command: Command | None = field(default_factory=running_command)

    def loader(self, split: Split, group: ProcessGroup, callbacks: RankCallbacks) -> Loader:
        if is_samples(data := self.data[split]):
            return SampleLoader(data, split, self.config, group, self.seed, callbacks.load)
        return StreamLoader(data, split, self.config, group)
