"""Where metrics go: JSON lines, TensorBoard, and loggers of the user's own."""

import json
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

log = logging.getLogger(__name__)

_SPLITS = ("train", "train_epoch", "val", "test")


class Logger(Protocol):
    """A receiver of metrics, called on rank 0."""

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        """Take one record, under flat names such as `val/loss`. A step may have several records."""


class History:
    """A run's records. Opening it at a checkpoint's mark forgets whatever was logged after that."""

    def __init__(self, path: Path, loggers: Sequence[Logger], keep_bytes: int | None, step: int) -> None:
        """`keep_bytes=None` keeps everything."""
        self._file = path.open("ab")
        self._board = _TensorBoard(path.parent / "tensorboard", None if keep_bytes is None else step + 1)
        self._loggers = [self._board, *loggers]
        if keep_bytes is not None and self._file.tell() > keep_bytes:
            self._file.truncate(keep_bytes)
            self._file.seek(keep_bytes)
        elif keep_bytes is not None and self._file.tell() < keep_bytes:
            log.warning("%s is shorter than when the checkpoint was saved; some records are lost.", path)

    def write(self, step: int, epoch: int, metrics: Mapping[str, float]) -> None:
        record = json.dumps({"step": step, "epoch": epoch, **metrics}, ensure_ascii=False)
        with self._naming_the_file():
            self._file.write(record.encode() + b"\n")
            self._file.flush()
        for logger in self._loggers:
            logger.log(step, dict(metrics))

    def mark(self) -> int:
        """Make the records so far durable, and return the `keep_bytes` that leads back here."""
        os.fsync(self._file.fileno())
        for writer in self._board.writers.values():
            writer.flush()
        return self._file.tell()

    def close(self) -> None:
        for writer in self._board.writers.values():
            writer.close()
        with self._naming_the_file():
            self._file.close()

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            error.filename = self._file.name
            raise


class _TensorBoard:
    """Makes the split a run and the rest of the name a tag, so `train/loss` and `val/loss` share a graph."""

    def __init__(self, folder: Path, purge_step: int | None) -> None:
        self.folder = folder
        self.writers: dict[str, Any] = {}
        if purge_step is not None:
            for run in {events.parent.name for events in folder.glob("*/events.out.*")}:
                self._open(run, purge_step)

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            parts = name.split("/")
            run = "-".join(part for part in parts if part in _SPLITS)
            tag = "/".join(part for part in parts if part not in _SPLITS)
            if run not in self.writers:
                self._open(run, None)
            self.writers[run].add_scalar(tag or name, value, step)

    def _open(self, run: str, purge_step: int | None) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self.writers[run] = SummaryWriter(str(self.folder / run), purge_step=purge_step)
