"""Time and memory. Both sides are measured with these, so they use the standard library alone."""

import os
import resource
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_POLL_S = 0.2


def cpu_seconds(work: Callable[[], object]) -> float:
    """User and system time, with that of the child processes that end meanwhile."""
    start = time.process_time() + _children_cpu_s()
    work()
    return time.process_time() + _children_cpu_s() - start


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def wall_seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def warm_median(work: Callable[[], object], repeats: int, meter: Callable = cpu_seconds) -> float:
    """The first call, which loads and allocates, is not counted."""
    work()
    return float(statistics.median(meter(work) for _ in range(repeats)))


def step_cost(step: Callable[[], object], repeats: int, meter: Callable = cpu_seconds) -> dict[str, float]:
    """The seconds of a step, and how far steps raise a fresh process's resident memory."""
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = _megabytes(Path("/proc/self/status"), "VmRSS")
    seconds = warm_median(step, repeats, meter)
    return {"seconds": seconds, "megabytes": _megabytes(Path("/proc/self/status"), "VmHWM") - before}


def _megabytes(path: Path, *keys: str) -> float:
    lines = (line.split() for line in path.read_text().splitlines())
    return sum(int(words[1]) for words in lines if words[0].removesuffix(":") in keys) * 1024 / 1e6


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


class Usage(NamedTuple):
    """Of a command and its child processes together. A page that several share counts once."""

    cpu_s: float
    wall_s: float
    allocated_mb: float  # the peak of what the system cannot take back
    mapped_mb: float  # the peak of resident pages of files, which the system drops when it needs room
    pss_mb: float  # the peak of both together


def run(command: Iterable[object], env: Mapping[str, str] | None = None, *, memory: bool = False) -> Usage:
    """Runs a command to its end. `memory` samples it five times a second, which costs some precision in time."""
    words, peaks = list(map(str, command)), [0.0, 0.0, 0.0]
    with tempfile.TemporaryFile("w+") as output:
        cpu_s, wall_s = _children_cpu_s(), time.perf_counter()
        with subprocess.Popen(words, stdout=output, stderr=output, env=os.environ | dict(env or {})) as child:
            while memory and child.poll() is None:
                with suppress(OSError):  # a process ended while it was being read
                    files = [Path(f"/proc/{pid}/smaps_rollup") for pid in _family(child.pid)]
                    for i, keys in enumerate((("Pss_Anon", "Pss_Shmem"), ("Pss_File",), ("Pss",))):
                        peaks[i] = max(peaks[i], sum(_megabytes(file, *keys) for file in files))
                time.sleep(_POLL_S)
        if child.returncode:
            output.seek(0)
            raise RuntimeError(f"{' '.join(words)} failed:\n{output.read()[-4000:]}")
    return Usage(_children_cpu_s() - cpu_s, time.perf_counter() - wall_s, *peaks)


def kill_descendants() -> None:
    for pid in _family(os.getpid())[1:]:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def _family(pid: int) -> list[int]:
    children = []
    with suppress(OSError):  # it, or one of its threads, has just ended
        for path in Path(f"/proc/{pid}/task").glob("*/children"):
            children += path.read_text().split()
    return [pid, *(member for child in children for member in _family(int(child)))]
