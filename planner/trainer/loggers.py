"""Where metrics go: JSON lines, TensorBoard, and loggers of the user's own."""

import json
import logging
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Protocol

from planner.support.errors import InputError

log = logging.getLogger(__name__)

_SPLITS = ("train", "train_epoch", "val", "test")


class Logger(Protocol):
    """A receiver of metrics, called on rank 0."""

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        """Take one record, under flat names such as `val/loss`. A step may have several records."""


class MetricsLog:
    """Writes records to a JSON lines file and every logger.

    Opening it at a checkpoint's mark forgets whatever was logged after that.
    """

    def __init__(self, path: Path, loggers: Sequence[Logger], keep_bytes: int | None, step: int) -> None:
        """`keep_bytes=None` keeps everything."""
        if keep_bytes == 0:
            _require_ours(path)
        self._file = path.open("ab")
        self._board = _TensorBoard(path.parent / "tensorboard", None if keep_bytes is None else step + 1)
        self._loggers = [self._board, *loggers]
        if keep_bytes is not None and self._file.tell() > keep_bytes:
            self._file.truncate(keep_bytes)
            self._file.seek(keep_bytes)
        elif keep_bytes is not None and self._file.tell() < keep_bytes:
            log.warning("%s is shorter than when the checkpoint was saved; some records are lost.", path)

    def write(
        self, step: int, epoch: int, metrics: Mapping[str, float], timings: Mapping[str, float] | None = None
    ) -> None:
        """`timings` differ from run to run, so they stay out of the file."""
        record = json.dumps({"step": step, "epoch": epoch, **metrics}, ensure_ascii=False)
        with _naming(self._file):
            self._file.write(record.encode() + b"\n")
            self._file.flush()
        for logger in self._loggers:
            logger.log(step, {**(timings or {}), **metrics})

    def mark(self) -> int:
        """Make the records so far durable, and return the `keep_bytes` that leads back here."""
        with _naming(self._file):
            os.fsync(self._file.fileno())
        return self._file.tell()

    def close(self) -> None:
        with self._board, _naming(self._file):
            self._file.close()


def _require_ours(path: Path) -> None:
    """A new run replaces only the records of one that was killed before its first checkpoint."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        if (start := file.read(64)) and not re.match(rb'{"step": \d+, "epoch": \d+[,}]', start):
            raise InputError(f"{path}: not a training's, and would be replaced. Choose another output_dir.")


class _TensorBoard(ExitStack):
    """Makes the split a run and the rest of the name a tag, so `train/loss` and `val/loss` share a graph.

    It writes the events itself: `SummaryWriter` does so on a thread, which dies of a full disk with a traceback.
    """

    def __init__(self, folder: Path, purge_step: int | None) -> None:
        super().__init__()
        self.folder = folder
        self.files: dict[str, IO[bytes]] = {}
        if purge_step is not None:
            for run in {events.parent.name for events in folder.glob("*/events.out.*")}:
                self._write(run, step=purge_step, session_log={"status": "START"})

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            parts = name.split("/")
            run = "-".join(part for part in parts if part in _SPLITS)
            tag = "/".join(part for part in parts if part not in _SPLITS)
            self._write(run, step=step, summary={"value": [{"tag": tag or name, "simple_value": value}]})

    def _write(self, run: str, **event: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        if run not in self.files:
            (self.folder / run).mkdir(parents=True, exist_ok=True)
            # TensorBoard reads files in the order of their names.
            seconds, rest = divmod(time.time_ns(), 10**9)
            self.files[run] = (self.folder / run / f"events.out.tfevents.{seconds}.{rest:09d}").open("ab")
            self.callback(_close, self.files[run])
            self._write(run, file_version="brain.Event:2")
        with _naming(file := self.files[run]):
            RecordWriter(file).write(Event(wall_time=time.time(), **event).SerializeToString())
            file.flush()


def _close(file: IO[bytes]) -> None:
    with _naming(file):
        file.close()


@contextmanager
def _naming(file: IO[bytes]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        error.filename = file.name
        raise
