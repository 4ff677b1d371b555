"""A run's output folder. All processes call these methods together, and only rank 0 touches files."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

from planner.support.checkpoint_file import Checkpoint
from planner.support.errors import InputError
from planner.support.locks import claim_output_dir
from planner.support.record import SUMMARY, Record
from planner.trainer.checkpoints import LAST, CheckpointFolder
from planner.trainer.distributed import ProcessGroup
from planner.trainer.job import Job, RankCallbacks
from planner.trainer.loggers import Logger, MetricsLog
from planner.trainer.named_loggers import open_loggers, run_ids_of
from planner.trainer.resume import find_checkpoint, record_of


class OutputFolder(ExitStack):
    def __init__(self, job: Job, group: ProcessGroup) -> None:
        super().__init__()
        self.job, self.group = job, group
        self.checkpoints = CheckpointFolder(job.output_dir / "checkpoints", job.config)
        self._metrics_log: MetricsLog | None = None
        self._run_ids: dict[str, str] = {}
        self._record, self._unsaved_command = Record(), job.command
        self._named: dict[str, Logger] = {}
        self._frozen = [name for name, each in job.task.model.named_parameters() if not each.requires_grad]

    def find_checkpoint(
        self, settings: Mapping[str, Any], callbacks: RankCallbacks
    ) -> tuple[Path, Checkpoint] | None:
        """Claim the folder, and hand every process the checkpoint to continue from, if any."""
        found = None
        if self.group.is_main:
            self.enter_context(claim_output_dir(self.job.output_dir))
            if self.job.config.resume and not self.checkpoints.holds_a_run():
                callbacks.restore(self.checkpoints.folder / LAST)
            found = find_checkpoint(self.checkpoints, self.job, settings, self._frozen)
            self._record = record_of(self.job, settings, found[1] if found else None)
        return self.group.broadcast(found)

    def open(self, state: Mapping[str, Any] | None, step: int, settings: Mapping[str, Any]) -> None:
        """Bring the folder in line with the training state that the run starts from."""
        if self.group.is_main:
            self.checkpoints.recover(state["ranked"] if state else {})
            path, keep_bytes = self.job.output_dir / "metrics.jsonl", state["history_bytes"] if state else 0
            self._run_ids = state.get("run_ids", {}) if state else {}
            self._named = named = open_loggers(self.job, settings, self._run_ids, self)
            self._metrics_log = MetricsLog(path, [*self.job.loggers, *named.values()], keep_bytes, step)
            self.callback(self._metrics_log.close)

    def record(
        self, step: int, epoch: int, metrics: Mapping[str, float], timings: Mapping[str, float] | None = None
    ) -> None:
        if self._metrics_log:
            self._save_command()
            self._metrics_log.write(step, epoch, metrics, timings)

    def save(self, checkpoint: Checkpoint, compete: bool) -> Path | None:
        """Write `last.pt`, and return its path on rank 0."""
        if self._metrics_log:
            self._save_command()
            checkpoint["record"], state = asdict(self._record), checkpoint["training"]
            state |= {"history_bytes": self._metrics_log.mark(), "ranked": {}, "frozen": self._frozen}
            state["run_ids"] = self._run_ids | run_ids_of(self._named)  # a service may answer late
            # This first: were `last.pt` ahead of it, a kill between the two would lose a best checkpoint.
            if compete:
                self.checkpoints.offer(checkpoint)
            state["ranked"] = self.checkpoints.ranked
            self.checkpoints.save_last(checkpoint)
        self.group.barrier()  # nobody goes on as if it were saved before it is
        return self.checkpoints.folder / LAST if self._metrics_log else None

    def _save_command(self) -> None:
        """Before the first change to the results, so that a kill leaves neither a summary nor keys of the old."""
        command, self._unsaved_command = self._unsaved_command, None
        if command:
            (command.folder / SUMMARY).unlink(missing_ok=True)
            command.save()


def make_output_dir(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ".lock").touch()
    except OSError as error:
        raise InputError(f"output_dir={folder} cannot be written ({error.strerror}).") from error
    return folder
