"""Progress with rate and time left: a bar on a terminal, occasional plain lines elsewhere."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Protocol

from rich.progress import BarColumn, Progress, TextColumn

from planner.support.console import PlainConsole
from planner.support.terminal import printable

PLAIN_LINE_EVERY_S = 10.0
_BURST_S, _SETTLED_S = 1.0, 60.0


class Advance(Protocol):
    def __call__(self, count: int = 1, note: str = "") -> None: ...


class _Meter:
    def __init__(self, total: int | None) -> None:
        self.total = total
        self.done = 0
        self.note = ""
        self.started = time.monotonic()
        self.first: tuple[float, int] | None = None  # the time and the count of the first burst of work

    def __str__(self) -> str:
        # The rate leaves out start-up, such as compiling, though not at once: work may arrive in bursts.
        now, (since, before) = time.monotonic(), self.first or (self.started, 0)
        if now - since < _SETTLED_S or self.done == before:
            since, before = self.started, 0
        rate = (self.done - before) / max(now - since, 1e-9)
        parts = [f"{self.done:,}" + (f"/{self.total:,}" if self.total else ""), f"{rate:,.1f}/s"]
        if self.total and 0 < self.done < self.total:
            parts.append(f"{timedelta(seconds=round((self.total - self.done) / rate))} left")
        return "  ".join([*parts, self.note]).rstrip()


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Advance]:
    """Yields `advance(count, note)`. `total` is None when the amount of work is unknown."""
    meter = _Meter(total)
    on_terminal = sys.stderr.isatty()
    columns = TextColumn("{task.description}", markup=False), BarColumn()
    status = TextColumn("{task.fields[meter]}", markup=False)
    bar = Progress(
        *columns, status, console=PlainConsole(sys.stderr), transient=True, disable=not on_terminal
    )
    task = bar.add_task(label, total=total, meter=meter)
    last_line = meter.started

    def advance(count: int = 1, note: str = "") -> None:
        nonlocal last_line
        meter.done += count
        first_at = meter.first[0] if meter.first else time.monotonic()
        if time.monotonic() - first_at < _BURST_S:
            meter.first = first_at, meter.done
        meter.note = note or meter.note
        if on_terminal:
            bar.advance(task, count)
        elif time.monotonic() - last_line > PLAIN_LINE_EVERY_S:
            last_line = time.monotonic()
            print(printable(f"{label}  {meter}"), file=sys.stderr, flush=True)

    if on_terminal:
        with bar:
            yield advance
    else:
        yield advance
