"""A local worker process. Its end of one socket is its alone, so its death ends every wait for it."""

import faulthandler
import logging
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from planner.support.errors import InputError, describe
from planner.support.imports import import_and_freeze_gc
from planner.support.terminal import PlainStream

EXIT_S = 60.0  # how long exit handlers may take
_DEATH_S = 5.0  # from closing its socket to being gone

_parent_channel: list[Connection] = []


class WorkerLost(RuntimeError):
    """The process that ran a task died."""


class RemoteFailure(NamedTuple):
    """An error on its way from one process to another."""

    error: Exception
    trace: str

    @classmethod
    def of(cls, error: Exception, where: str) -> "RemoteFailure":
        trace = f"{where}:\n{''.join(traceback.format_exception(error))}"
        try:
            return cls(pickle.loads(pickle.dumps(error)), trace)
        except Exception:
            return cls(RuntimeError(f"{type(error).__name__}: {error}"), trace)

    def exception(self) -> Exception:
        if self.trace and not isinstance(self.error, InputError):
            self.error.add_note(self.trace)
        return self.error


class WorkerProcess:
    """Runs one task on item after item, so what the task loads (a model, a map) stays loaded."""

    def __init__(self, task: Callable[[Any], Any], env: Mapping[str, str], notice: Any, alone: bool) -> None:
        from loky.backend import get_context

        context = get_context()
        self.channel, theirs = multiprocessing.Pipe()
        self._packed = _Packed(task, theirs)
        sent = [task] if context.get_start_method() == "fork" else self._packed  # a fork pickles nothing
        level = logging.getLogger("planner").getEffectiveLevel()
        arguments = sent, theirs, os.getpid(), level, notice, alone
        self._process = context.Process(target=_serve, args=arguments, daemon=True)
        self._process.env = dict(env)

    @property
    def is_alive(self) -> bool:
        return bool(self._process.is_alive())

    def start(self) -> None:
        with self._packed.channel, _holding_ctrl_c():
            self._process.start()

    def send_task(self) -> None:
        if packed := self._packed.take():
            self._send(packed)

    def submit(self, item: Any) -> None:
        self._send(_dumps(item))

    def result(self) -> Any:
        try:
            message = self.channel.recv_bytes()
        except (EOFError, OSError):
            self.end(_DEATH_S)
            return WorkerLost(f"the worker died (it {how_it_ended(self._process.exitcode or 0)})")
        try:
            return pickle.loads(message)
        except Exception as error:
            return _lost("the worker's result cannot be read", error)

    def dismiss(self) -> None:
        self._send(b"")

    def end(self, patience_s: float = EXIT_S) -> None:
        """Waits for the process to exit, and kills it if it does not."""
        deadline = time.monotonic() + patience_s
        while self._process.is_alive() and time.monotonic() < deadline:
            self._process.join(0.05)
        if self._process.is_alive():
            from loky.backend.utils import kill_process_tree

            kill_process_tree(self._process)
        self.channel.close()

    def _send(self, message: bytes) -> None:
        with suppress(OSError):  # it has died, as `result` will say
            self.channel.send_bytes(message)


def to_parent() -> Connection:
    """In a worker, its end of the socket."""
    return _parent_channel[0]


def how_it_ended(exit_code: int) -> str:
    return f"was killed by signal {-exit_code}" if exit_code < 0 else f"exited with status {exit_code}"


def attempt(task: Callable[[Any], Any], item: Any) -> Any:
    try:
        return task(item)
    except Exception as error:
        return error


def exit_with_parent(parent_pid: int) -> None:
    """Ends this process soon after its parent ends, even if that was by SIGKILL."""

    def watch() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _holding_ctrl_c() -> Iterator[None]:
    """Puts off Ctrl-C: here until a worker has started, and there until it can end without a traceback."""
    from multiprocessing import resource_tracker

    from loky.backend import resource_tracker as loky_tracker

    for tracker in (resource_tracker, loky_tracker):
        tracker.ensure_running()  # starting one resets the mask
    heard: list[int] = []
    handler = signal.getsignal(signal.SIGINT)
    can_handle = callable(handler) and threading.current_thread() is threading.main_thread()
    if can_handle:  # the mask is this thread's, and another may take the signal
        signal.signal(signal.SIGINT, lambda number, _: heard.append(number))
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if can_handle:
            signal.signal(signal.SIGINT, handler)
        if heard:
            signal.raise_signal(signal.SIGINT)


class _Packed:
    """A task that is pickled as its worker starts, since only then can a queue be, and is sent afterwards.

    Starting a process waits until it has read its arguments: for ever, if they are large and it dies first.
    """

    def __init__(self, task: Callable[[Any], Any], channel: Connection) -> None:
        self.task, self.channel, self._pickled = task, channel, b""

    def __reduce__(self) -> tuple:
        self._pickled = _dumps(self.task)
        return _unpack, (str(getattr(getattr(self.task, "func", self.task), "__module__", "")), self.channel)

    def take(self) -> bytes:
        pickled, self._pickled = self._pickled, b""
        return pickled


def _unpack(home: str, channel: Connection) -> list:
    """Runs as the worker reads its arguments, when loky stops a module that starts workers on import."""
    _die_quietly_of_ctrl_c()
    try:
        pickled = channel.recv_bytes()
        if home.startswith("planner."):
            import_and_freeze_gc(home)
        return [pickle.loads(pickled)]
    except Exception as error:
        lost = _lost("the worker could not load its task", error)
        return [lambda _: lost]


def _die_quietly_of_ctrl_c() -> None:
    if callable(signal.getsignal(signal.SIGINT)):
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])


def _serve(sent: list, channel: Connection, parent: int, log_level: int, notice: Any, alone: bool) -> None:
    _die_quietly_of_ctrl_c()
    exit_with_parent(parent)
    _parent_channel[:] = [channel]
    task = sent.pop()  # the arguments live to the end, and would keep the files of the task's module open
    # The task may start processes, which must not keep the socket open after this one has died.
    multiprocessing.current_process().daemon = False
    os.set_inheritable(channel.fileno(), False)
    os.register_at_fork(after_in_child=channel.close)
    with suppress(OSError):  # the command may have been started with these closed
        faulthandler.enable(2)
        if alone:  # for breakpoint()
            sys.stdin = open(0, closefd=False)  # noqa: SIM115
    logging.basicConfig(format="%(message)s", stream=PlainStream(sys.stderr))
    logging.getLogger("planner").setLevel(log_level)
    logging.getLogger("planner.support.kernels").addFilter(lambda _: notice.acquire(False))
    with suppress(EOFError, ConnectionError):  # the parent has gone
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
