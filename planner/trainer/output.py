"""A run's output folder. All processes call these methods together, and only rank 0 touches files."""

import errno
import fcntl
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from planner.support.errors import InputError
from planner.trainer.checkpoints import LAST, Checkpoint, CheckpointFolder
from planner.trainer.distributed import Team
from planner.trainer.job import Host, Job
from planner.trainer.loggers import History
from planner.trainer.resume import find_checkpoint


class Output(ExitStack):
    def __init__(self, job: Job, team: Team) -> None:
        super().__init__()
        self.job, self.team = job, team
        self.checkpoints = CheckpointFolder(job.output_dir / "checkpoints", job.config)
        self._history: History | None = None
        self._frozen = [name for name, each in job.task.model.named_parameters() if not each.requires_grad]

    def find_checkpoint(
        self, settings: Mapping[str, Any], metadata: Mapping[str, Any], host: Host
    ) -> tuple[Path, Checkpoint] | None:
        """Claim the folder, and hand every process the checkpoint to continue from, if any."""
        found = None
        if self.team.is_main:
            self._claim()
            if self.job.config.resume and not self.checkpoints.holds_a_run():
                host.restore(self.checkpoints.folder / LAST)
            found = find_checkpoint(self.checkpoints, settings, metadata, self._frozen)
        return self.team.from_main(found)

    def open(self, state: Mapping[str, Any] | None, step: int) -> None:
        """Bring the folder in line with the training state that the run starts from."""
        if self.team.is_main:
            self.checkpoints.recover(state["ranked"] if state else {})
            path, keep_bytes = self.job.output_dir / "metrics.jsonl", state["history_bytes"] if state else 0
            self._history = self.enter_context(closing(History(path, self.job.loggers, keep_bytes, step)))

    def record(self, step: int, epoch: int, metrics: Mapping[str, float]) -> None:
        if self._history:
            self._history.write(step, epoch, metrics)

    def save(self, checkpoint: Checkpoint, compete: bool) -> Path | None:
        """Write `last.pt`, and return its path on rank 0."""
        if self._history:
            state = checkpoint["training"]
            state |= {"history_bytes": self._history.mark(), "ranked": {}, "frozen": self._frozen}
            # This first: were `last.pt` ahead of it, a kill between the two would lose a best checkpoint.
            if compete:
                self.checkpoints.offer(checkpoint)
            state["ranked"] = self.checkpoints.ranked
            self.checkpoints.save_last(checkpoint)
        self.team.tally()  # nobody goes on as if it were saved before it is
        return self.checkpoints.folder / LAST if self._history else None

    def _claim(self) -> None:
        folder = make_output_dir(self.job.output_dir)
        lock = self.enter_context((folder / ".lock").open("w"))
        try:
            # Unlike flock, this lock is not inherited by loader workers, so it ends with this process.
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):  # anything else: a file system without locks
                raise InputError(f"output_dir={folder} is in use by another training run.") from error


def make_output_dir(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ".lock").touch()
    except OSError as error:
        raise InputError(f"output_dir={folder} cannot be written ({error.strerror}).") from error
    return folder
