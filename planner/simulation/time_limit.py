"""Interrupts Python code that runs for too long."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import event

from planner.simulation.plan import PlanError

Limited = Callable[..., Any]  # calls its first argument with the others


class _Overdue(BaseException):
    """Not an Exception, so that a planner's own handlers let it through."""


class _Alarm(event.Listener):
    """Does not count the time that Numba takes to compile or load kernels."""

    has_rung = False  # during the present call. A process has one timer, so this is the class's.

    def __init__(self, limit_s: float) -> None:
        self.limit_s, self.armed, self.compiling = limit_s, False, 0

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            try:
                self.armed = True
                self._wind_up()
                result = function(*arguments)
                if _Alarm.has_rung:  # a bare `except` caught it
                    raise _Overdue
                return result
            finally:
                self.armed = _Alarm.has_rung = False
        except _Overdue as overdue:
            self.armed = _Alarm.has_rung = False  # it may have rung just before the line above
            raise PlanError(f"the planner took longer than its limit of {self.limit_s:g} s") from overdue

    def ring(self, *_: object) -> None:
        if self.armed and not self.compiling:
            _Alarm.has_rung = True
            raise _Overdue

    def _wind_up(self) -> None:
        signal.setitimer(signal.ITIMER_REAL, self.limit_s, self.limit_s)

    def on_start(self, _: event.Event) -> None:
        self.compiling += 1

    def on_end(self, _: event.Event) -> None:
        self._wind_up()
        self.compiling -= 1


def is_overdue() -> bool:
    """Whether a call goes on although it has been interrupted."""
    return _Alarm.has_rung


@contextmanager
def time_limit(limit_s: float | None) -> Iterator[Limited]:
    """Gives a caller that raises PlanError when a call outlasts the limit.

    It relies on SIGALRM, so there is no limit on Windows or outside the main thread, and native code is
    interrupted only once it returns.
    """
    if not limit_s or not hasattr(signal, "SIGALRM") or threading.current_thread() != threading.main_thread():
        yield lambda function, *arguments: function(*arguments)
        return
    alarm = _Alarm(limit_s)
    timer = signal.setitimer(signal.ITIMER_REAL, 0)
    handler = signal.signal(signal.SIGALRM, alarm.ring)
    try:
        with event.install_listener("numba:compiler_lock", alarm):
            yield alarm.call
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler or signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, *timer)
