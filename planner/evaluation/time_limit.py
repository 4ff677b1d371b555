"""The limit on how long one call of a planner may take."""

import faulthandler
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import event

from planner.simulation.plan import PlanError

Limited = Callable[..., Any]  # calls its first argument with the others
_GRACE_S = 5.0
_STDERR = 2
_alarms: list["_Alarm"] = []  # those that are set


@contextmanager
def time_limit(limit_s: float | None, *, may_exit: bool = False) -> Iterator[Limited]:
    """Gives a caller that raises PlanError when a call outlasts the limit.

    It relies on SIGALRM, so there is no limit outside the main thread. A signal cannot stop native code, nor code
    under a bare `except`. With `may_exit`, the process then prints its stack and exits, after twice the limit.
    """
    if not limit_s or threading.current_thread() != threading.main_thread():
        yield lambda function, *arguments: function(*arguments)
        return
    alarm = _Alarm(limit_s, may_exit)
    timer = signal.setitimer(signal.ITIMER_REAL, 0)
    handler = signal.signal(signal.SIGALRM, alarm.ring)
    _alarms.append(alarm)
    try:
        alarm.restart(in_call=False)
        with event.install_listener("numba:compiler_lock", alarm):
            yield alarm.call
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        _alarms.remove(alarm)
        if may_exit:
            faulthandler.cancel_dump_traceback_later()
        signal.signal(signal.SIGALRM, handler or signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, *timer)


def uncounted(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function with the clock stopped, for a wait that another process limits."""
    for alarm in _alarms:
        alarm.on_start(None)
    try:
        return function(*arguments)
    finally:
        for alarm in _alarms:
            alarm.on_end(None)


class _Overdue(BaseException):
    """Not an Exception, so that a planner's own handlers let it through."""


class _Alarm(event.Listener):
    """Rings when a call is overdue, and otherwise to show that Python still runs.

    It does not count the time that Numba takes to compile or load kernels.
    """

    def __init__(self, limit_s: float, may_exit: bool) -> None:
        self.limit_s, self.may_exit, self.postponed_at = limit_s, may_exit, -math.inf
        self.in_call, self.has_rung, self.pauses = False, False, 0

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self.has_rung = False
        self.restart(in_call=True)
        try:
            try:
                self.in_call = True
                result = function(*arguments)
                if self.has_rung:  # a bare `except` caught it
                    raise _Overdue
                return result
            finally:
                self.in_call = False
        except _Overdue as overdue:
            self.in_call = False  # it may have rung just before the line above
            raise PlanError(f"the planner took longer than its limit of {self.limit_s:g} s") from overdue

    def ring(self, *_: object) -> None:
        if self.in_call and not self.pauses:
            self.has_rung = True
            raise _Overdue
        self.restart(self.in_call)

    def restart(self, in_call: bool) -> None:
        period_s = self.limit_s if in_call else min(self.limit_s, 1.0)
        signal.setitimer(signal.ITIMER_REAL, period_s, period_s)
        # This timer needs no interpreter lock. Setting it starts a thread, so not at every call.
        if self.may_exit and (now := time.monotonic()) - self.postponed_at > 0.5:
            self.postponed_at = now
            faulthandler.dump_traceback_later(2 * self.limit_s + _GRACE_S, file=_STDERR, exit=True)

    def on_start(self, _: event.Event | None) -> None:
        self.pauses += 1

    def on_end(self, _: event.Event | None) -> None:
        self.restart(self.in_call)
        self.pauses -= 1
