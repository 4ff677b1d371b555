"""A local process that runs a task for `Workers`."""

import logging
import pickle
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from planner.support.errors import describe
from planner.support.imports import import_and_freeze_gc
from planner.support.processes import Child, WorkerLost
from planner.support.signals import admit_stop_signals
from planner.support.terminal import PlainStream

_parent_channel: list[Connection] = []


class WorkerProcess(Child):
    """Runs one task on item after item, so what the task loads (a model, a map) stays loaded."""

    def __init__(self, task: Callable[[Any], Any], env: Mapping[str, str], notice: Any, alone: bool) -> None:
        level = logging.getLogger("planner").getEffectiveLevel()
        super().__init__(_serve, _Packed(task, self), level, notice, alone, env=env)

    def submit(self, item: Any) -> None:
        self.send(_dumps(item))

    def result(self) -> Any:
        try:
            message = self.receive()
        except EOFError:
            return WorkerLost(f"the worker died (it {self.cause_of_death()})")
        try:
            return pickle.loads(message)
        except Exception as error:
            return _lost("the worker's result cannot be read", error)


def attempt(task: Callable[[Any], Any], item: Any) -> Any:
    try:
        return task(item)
    except Exception as error:
        return error


def compile_notice() -> Any:
    """For workers to share, so that only the first to compile says so."""
    from loky.backend import get_context

    return get_context().Semaphore(1)


def to_parent() -> Connection:
    """In a worker, its end of the socket."""
    return _parent_channel[0]


class _Packed:
    """A task that is pickled as its worker starts, since only then can a queue be, and is sent as its work."""

    def __init__(self, task: Callable[[Any], Any], worker: Any = None) -> None:
        self.task, self.worker = task, worker

    def __reduce__(self) -> tuple:
        self.worker.work = _dumps(task := self.task)
        return _unpack, (str(getattr(getattr(task, "func", task), "__module__", "")), self.worker.far_end)


def _unpack(home: str, channel: Connection) -> _Packed:
    """Runs as the worker reads its arguments, when loky stops a module that starts workers on import."""
    _die_quietly_when_stopped()
    try:
        pickled = channel.recv_bytes()
        if home.startswith("planner."):
            import_and_freeze_gc(home)
        return _Packed(pickle.loads(pickled))
    except Exception as error:
        lost = _lost("the worker could not load its task", error)
        return _Packed(lambda _: lost)


def _die_quietly_when_stopped() -> None:
    if callable(signal.getsignal(signal.SIGINT)):
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    admit_stop_signals()


def _serve(channel: Connection, sent: _Packed, log_level: int, notice: Any, alone: bool) -> None:
    _die_quietly_when_stopped()
    _parent_channel[:] = [channel]
    task = sent.task
    del sent.task  # the arguments live to the end, and would keep the files of the task's module open
    if alone:  # for breakpoint()
        with suppress(OSError):  # the command may have been started with it closed
            sys.stdin = open(0, closefd=False)  # noqa: SIM115
    logging.basicConfig(format="%(message)s", stream=PlainStream(sys.stderr))
    logging.getLogger("planner").setLevel(log_level)
    logging.getLogger("planner.support.kernels").addFilter(lambda _: notice.acquire(False))
    while message := channel.recv_bytes():
        try:
            reply = _dumps(attempt(task, pickle.loads(message)))
        except Exception as error:
            reply = _dumps(_lost("the worker could not load its item or send its result", error))
        channel.send_bytes(reply)


def _dumps(value: Any) -> bytes:
    from loky.backend.reduction import dumps

    return bytes(dumps(value))


def _lost(what: str, error: Exception) -> WorkerLost:
    return WorkerLost(" ".join(f"{what} ({describe(error)})".split()))
