"""The CUDA tests and the `cuda` section within a time limit, as one table for a report."""

import re
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import torch

from benchmarks.bench import Bench
from benchmarks.cuda import parts
from benchmarks.meters import kill_descendants
from benchmarks.recipe_runs import HERE
from benchmarks.table import Failure, Row, figure
from planner.support.workers import usable_cores

T = TypeVar("T")

_UNTIMED_SHARE = 0.65  # of the time limit
_CORES_A_JOB = 4
_LONGEST_CAUSE = 200
_OUT_OF_TIME = "stopped at the time limit, which --minutes raises"


def gpu_check(bench: Bench) -> Iterator[Row]:
    """Tests and all compiling run side by side. Then each timing has the machine to itself."""
    started, limit_s = time.monotonic(), 60 * bench.minutes
    rows, jobs = list(_machine(bench)), max(usable_cores() // _CORES_A_JOB, 1)
    print(f"Testing, compiling and timing, for up to {bench.minutes:g} minutes.", file=sys.stderr)
    with _time_limit(started + _UNTIMED_SHARE * limit_s) as late, ThreadPoolExecutor(1 + jobs) as pool:
        tests = pool.submit(_tests, min(jobs, 4), late)
        found = _attempt("generating and caching the data", partial(parts, bench), late)
        named = {} if isinstance(found, Failure) else found
        prepared = {name: pool.submit(_attempt, name, prepare, late) for name, prepare in named.items()}
    rows += tests.result()
    if isinstance(found, Failure):
        rows.append(found)
    with _time_limit(started + limit_s) as late:
        for name, future in prepared.items():
            measure = future.result()
            outcome = measure if isinstance(measure, Failure) else _attempt(name, measure, late)
            rows += [outcome] if isinstance(outcome, Failure) else outcome
    yield from rows  # only now, so that no traceback comes between two of them
    yield Row("the whole check", figure(time.monotonic() - started, "s"))


def _machine(bench: Bench) -> Iterator[Row]:
    if bench.device == "cuda":
        yield Row("GPU", f"{torch.cuda.get_device_name()}, 1 of {torch.cuda.device_count()}")
        yield Row("driver", _first_line("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"))
    else:
        yield Row("GPU", "none: this ran on the CPU")
    yield Row("CPU cores", str(usable_cores()))
    yield Row("torch", torch.__version__)
    yield Row("commit", _first_line("git", "describe", "--always", "--dirty", "--exclude=*"))
    yield Row("data", "the given logs" if bench.logs else "generated")


def _first_line(*command: str) -> str:
    try:
        return subprocess.check_output(command, cwd=HERE, stderr=subprocess.DEVNULL, text=True).split("\n")[0]
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def _tests(processes: int, late: threading.Event) -> list[Row]:
    """It reads pytest's line for each test, since one that is killed leaves no other report."""
    command = sys.executable, "-m", "pytest", "-m", "cuda", "-v", "--color=no", f"--numprocesses={processes}"
    done = subprocess.run(command, cwd=HERE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    outcomes = re.findall(r"^\[gw\d+\] \[ *\d+%\] (\w+) (.*?) *$", done.stdout, re.MULTILINE)
    passed, skipped = (sum(outcome == kind for outcome, _ in outcomes) for kind in ("PASSED", "SKIPPED"))
    failed = [name for outcome, name in outcomes if outcome in ("FAILED", "ERROR")]
    counts = f"{passed} passed, {len(failed)} failed, {skipped} skipped"
    if passed and not done.returncode:
        return [Row("CUDA tests", counts)]
    print(done.stdout, file=sys.stderr)
    cause = _OUT_OF_TIME if late.is_set() else f"pytest exited with {done.returncode}"
    return [Failure("CUDA tests", f"{counts}; {cause}"), *(Failure(f"`{name}`", "failed") for name in failed)]


def _attempt(name: str, work: Callable[[], T], late: threading.Event) -> T | Failure:
    cause = ""
    if not late.is_set():
        try:
            return work()
        except Exception as error:
            traceback.print_exception(error)
            cause = _last_error(f"{type(error).__name__}: {error}")
    return Failure(name, _OUT_OF_TIME if late.is_set() else f"failed: {cause[:_LONGEST_CAUSE]}")


def _last_error(text: str) -> str:
    """A command's output may go on after its traceback, with advice or warnings."""
    _, *printed = lines = text.strip().splitlines()
    return [*lines, *(line for line in printed if re.match(r"[\w.]+(Error|Exception): ", line))][-1]


@contextmanager
def _time_limit(deadline: float) -> Iterator[threading.Event]:
    """From the deadline on, the event is set, and every command that this process started is killed."""
    late, over = threading.Event(), threading.Event()

    def watch() -> None:
        while not over.wait(max(deadline - time.monotonic(), 0.5)):
            late.set()
            kill_descendants()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield late
    finally:
        over.set()
