"""Turning Ctrl-C, SIGTERM and a scheduler's warning into a request to stop."""

import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

_ALWAYS = (signal.SIGINT, signal.SIGTERM)
STOP_SIGNALS = (*_ALWAYS, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)

_holders: list[ExitStack] = []


@contextmanager
def holding_stop_requests() -> Iterator[None]:
    """A block of `stop_requests` within lasts to the end of this one, which can so record how the work ended.

    A job often hears two signals in a row: one that goes to its whole group, and one from whoever started it.
    """
    with ExitStack() as holder:
        _holders.append(holder)
        holder.callback(_holders.pop)
        yield


@contextmanager
def stop_requests(
    on_request: Callable[[], None] = lambda: None, signals: Iterable[int] = STOP_SIGNALS
) -> Iterator[Callable[[], bool]]:
    """Yield a function that tells whether a stop signal has come. A second Ctrl-C does not wait.

    `on_request` is called at the first. submitit gets its warning after the block, and only then requeues the job.
    """
    with ExitStack() as own:
        yield (_holders[-1] if _holders else own).enter_context(_handling(on_request, signals))


@contextmanager
def _handling(on_request: Callable[[], None], signals: Iterable[int]) -> Iterator[Callable[[], bool]]:
    received: list[int] = []

    def note(number: int, _frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)
        if len(received) == 1:
            on_request()

    can_handle = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, note) for number in signals if can_handle and _means_stop(number)}
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
    for number in set(received) - set(_ALWAYS):
        if callable(before[number]):
            signal.raise_signal(number)


def _means_stop(number: int) -> bool:
    """Not if it is ignored, as under nohup, or if the program has a use of its own for it."""
    handler = signal.getsignal(number)
    is_submitits = callable(handler) and "SUBMITIT_FOLDER" in os.environ
    return number in _ALWAYS or handler == signal.SIG_DFL or is_submitits


@contextmanager
def deferring_stop_signals() -> Iterator[None]:
    """Puts them off: here to the end of the block, and in a process started within until it is ready for them."""
    heard: list[int] = []
    handler = signal.getsignal(signal.SIGINT)
    can_handle = callable(handler) and threading.current_thread() is threading.main_thread()
    if can_handle:  # the mask is this thread's, and another may take the signal
        signal.signal(signal.SIGINT, lambda number, _: heard.append(number))
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if can_handle:
            signal.signal(signal.SIGINT, handler)
        if heard:
            signal.raise_signal(signal.SIGINT)


def admit_stop_signals() -> None:
    """For such a process, once its handlers are set."""
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
