"""A logger on a thread of its own, so that a service that is slow or down holds up no training."""

import logging
import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from planner.support.errors import describe
from planner.trainer.loggers import Logger

T = TypeVar("T")

START_S, END_S = 10.0, 30.0  # the longest that a training waits for a logger
_LONGEST_PAUSE_S = 60.0  # between tries

log = logging.getLogger(__name__)


class BackgroundLogger:
    """Its thread builds the logger, hands it the records in order, and closes it. They wait out an outage."""

    def __init__(self, name: str, build: Callable[[ExitStack], Logger]) -> None:
        self._name, self._build = name, build
        self._logger: Logger | None = None
        self._records: SimpleQueue[tuple[int, dict[str, float]] | None] = SimpleQueue()
        self._given = self._taken = 0
        self._tried, self._ending = threading.Event(), threading.Event()
        self._failure: BaseException | None = None
        self._has_warned = False
        self._training_error: tuple[Any, ...] = ()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    @property
    def run_id(self) -> Any:
        return getattr(self._logger, "run_id", None)

    def __enter__(self) -> "BackgroundLogger":
        """Raises what the logger raises in `START_S`, other than an outage: the user can mend that."""
        self._thread.start()
        self._tried.wait(START_S)
        self._tried.set()
        if self._failure:
            raise self._failure
        return self

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        self._given += 1
        if self._thread.is_alive():
            self._records.put((step, dict(metrics)))

    def __exit__(self, *error: Any) -> None:
        self._training_error = error
        self._ending.set()
        self._records.put(None)
        self._thread.join(END_S)
        if missing := self._given - self._taken:
            log.warning(
                "%s lacks %d of %d records. The output folder has them all.", self._name, missing, self._given
            )
        elif self._thread.is_alive():
            log.warning("%s has not closed in %.0f s, and is left behind.", self._name, END_S)

    def _run(self) -> None:
        try:
            with ExitStack() as stack:
                self._logger = self._patiently(partial(self._build, stack))
                self._tried.set()
                while record := self._records.get():
                    try:
                        self._patiently(partial(self._logger.log, *record))
                        self._taken += 1
                    except Exception as error:
                        self._warn(error)
                stack.__exit__(*self._training_error)
        except BaseException as error:
            if self._tried.is_set():
                self._has_warned &= _is_outage(error)
                self._warn(error)
            else:
                self._failure = error
                self._tried.set()

    def _patiently(self, call: Callable[[], T]) -> T:
        pause_s = 1.0
        while True:
            try:
                return call()
            except Exception as error:
                if self._ending.is_set() or not _is_outage(error):
                    raise
                self._warn(error)
                self._tried.set()
            self._ending.wait(pause_s)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    def _warn(self, error: BaseException) -> None:
        if not self._has_warned:
            log.warning("%s failed, and the training goes on (%s).", self._name, describe(error))
        self._has_warned = True


def _is_outage(error: BaseException | None) -> bool:
    """HTTP clients wrap the socket's error in their own."""
    while error and not isinstance(error, ConnectionError | TimeoutError | socket.gaierror):
        error = error.__cause__ or error.__context__
    return error is not None
