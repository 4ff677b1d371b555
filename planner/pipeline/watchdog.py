"""Ends a worker that is stuck where the time limit cannot reach it: in native code, or under a bare `except`."""

import _thread
import faulthandler
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from planner.simulation.time_limit import is_overdue

_PING_EVERY_S = 1.0
_STDERR = 2


@contextmanager
def exit_when_stuck(limit_s: float | None) -> Iterator[None]:
    """Prints the stack and exits the process after `limit_s` with no Python run, or in an overdue call."""
    if (
        limit_s is None
        or not hasattr(signal, "SIGUSR1")
        or threading.current_thread() != threading.main_thread()
    ):
        yield
        return
    done = threading.Event()

    def wind_up(*_: object) -> None:
        # faulthandler's timer needs no interpreter lock, so it fires whatever the main thread holds.
        faulthandler.dump_traceback_later(limit_s, file=_STDERR, exit=True)

    def ping() -> None:
        while not done.wait(_PING_EVERY_S):
            if not is_overdue():
                _thread.interrupt_main(signal.SIGUSR1)

    handler, pinger = signal.signal(signal.SIGUSR1, wind_up), threading.Thread(target=ping, daemon=True)
    wind_up()
    pinger.start()
    try:
        yield
    finally:
        done.set()
        pinger.join()
        signal.signal(signal.SIGUSR1, handler or signal.SIG_DFL)
        faulthandler.cancel_dump_traceback_later()
