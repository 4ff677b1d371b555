"""Child processes. Workers, ranks and loaders are all started, watched and ended here."""

import faulthandler
import multiprocessing
import os
import pickle
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from typing import Any, Generic, Literal, NamedTuple, Self, TypeVar

from planner.support.errors import InputError
from planner.support.signals import deferring_stop_signals

EXIT_S = 60.0  # how long exit handlers may take, such as a logger's last upload
_DEATH_S = 5.0  # from closing its socket to being gone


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


class Child:
    """A process that runs `main(channel, *arguments)`, and does not outlive its parent.

    Its end of the socket is its alone, so its death ends every wait for it. Stop signals do not reach it
    until `main` calls `admit_stop_signals`.

    What is large goes in `work`, its first message: starting a process waits until it has read its arguments,
    for ever if it dies first. Without a `method`, loky starts it, and does not import the user's script again.
    """

    def __init__(
        self,
        main: Callable[..., None],
        *arguments: Any,
        work: bytes = b"",
        method: Literal["fork", "spawn"] | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        from loky.backend import get_context

        self.work = work
        self.channel, self.far_end = multiprocessing.Pipe()
        context: Any = multiprocessing.get_context(method) if method else get_context()
        self._method = context.get_start_method()
        self._process = context.Process(
            target=_run, args=(os.getpid(), main, self.far_end, *arguments), daemon=True
        )
        self._process.env = dict(env or {})  # loky's alone reads it

    @property
    def is_alive(self) -> bool:
        return bool(self._process.is_alive())

    def send(self, message: bytes) -> None:
        with suppress(OSError):  # it has died, as reading will show
            self.channel.send_bytes(message)

    def receive(self) -> bytes:
        """Raises EOFError if it has died."""
        try:
            return self.channel.recv_bytes()
        except OSError as error:  # in the middle of a message, or with one of ours unread
            raise EOFError from error

    def send_signal(self, number: int) -> None:
        if self.is_alive:
            os.kill(self._process.pid, number)

    def cause_of_death(self) -> str:
        """For one whose socket has closed."""
        self._end(time.monotonic() + _DEATH_S)
        code = self._process.exitcode or 0
        return f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"

    def _start(self) -> None:
        from loky.backend import resource_tracker as loky_tracker

        # First, since starting a tracker resets the mask.
        if self._method != "fork":
            resource_tracker.ensure_running()
        if self._method.startswith("loky"):
            loky_tracker.ensure_running()
        with self.far_end, deferring_stop_signals():
            self._process.start()

    def _end(self, deadline: float) -> None:
        while self.is_alive and time.monotonic() < deadline:
            self._process.join(0.05)
        if self.is_alive:
            from loky.backend.utils import kill_process_tree

            kill_process_tree(self._process)
        self.channel.close()


C = TypeVar("C", bound=Child)


class Supervisor(Generic[C]):
    """Children that start side by side and end together: after an error in its block, at once."""

    def __init__(self) -> None:
        self.children: list[C] = []

    def start(self, children: Iterable[C]) -> list[C]:
        """Give a generator, so that no fork inherits the socket of a later child."""
        self.children = [child for child in self.children if child.is_alive]  # the dead hold files open
        first = len(self.children)
        for child in children:
            self.children.append(child)
            child._start()
        for child in self.children[first:]:
            if child.work:
                child.send(child.work)
                child.work = b""
        return self.children[first:]

    def end(self, patience_s: float = EXIT_S) -> None:
        """Tells each to exit, by an empty message, and kills those that have not in time."""
        deadline = time.monotonic() + patience_s
        for child in self.children if patience_s else ():
            child.send(b"")
        while self.children:
            self.children.pop()._end(deadline)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self.end(0 if kind else EXIT_S)


def exit_with_parent(
    parent_pid: int, number: int = signal.SIGKILL, is_over: Callable[[], bool] = lambda: False
) -> None:
    """Sends this process a signal soon after its parent ends, even if that was by SIGKILL, or once `is_over`."""

    def watch() -> None:
        while os.getppid() == parent_pid and not is_over():
            time.sleep(0.1)
        os.kill(os.getpid(), number)

    threading.Thread(target=watch, daemon=True).start()


def _run(parent_pid: int, main: Callable[..., None], channel: Connection, *arguments: Any) -> None:
    exit_with_parent(parent_pid)
    # It may start processes, which must not keep the socket open after this one has died.
    multiprocessing.current_process().daemon = False
    os.set_inheritable(channel.fileno(), False)
    os.register_at_fork(after_in_child=channel.close)
    with suppress(OSError):  # the command may have been started with it closed
        faulthandler.enable(2)
    with suppress(EOFError, ConnectionError):  # the parent has gone
        main(channel, *arguments)
