"""All that one process needs to take part in a run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from planner.trainer.config import TrainerConfig
from planner.trainer.distributed import ProcessGroup
from planner.trainer.feeds import Feed, Split, make_feed
from planner.trainer.hook import Hook
from planner.trainer.loading import Loader, load_locally
from planner.trainer.loggers import Logger
from planner.trainer.task import Data, Task


@dataclass(frozen=True)
class Host:
    """What a process's surroundings add to a run; Ray Train replaces the defaults.

    `report` takes the metrics and, on rank 0, the checkpoint just saved. `restore` may put a checkpoint
    at the given path when the output folder has none.
    """

    should_stop: Callable[[], bool]
    load: Loader = load_locally
    report: Callable[[Mapping[str, float], Path | None], None] = lambda _metrics, _checkpoint: None
    restore: Callable[[Path], None] = lambda _last: None


@dataclass(frozen=True)
class Job:
    config: TrainerConfig
    output_dir: Path
    seed: int
    loggers: Sequence[Logger]
    task: Task
    data: Mapping[Split, Data]
    until_step: int | None = None
    hook: Hook | None = None

    def feed(self, split: Split, group: ProcessGroup, host: Host) -> Feed:
        return make_feed(self.data[split], split, self.config, group, self.seed, host.load)
