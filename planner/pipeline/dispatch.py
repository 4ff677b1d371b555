"""Dealing a simulation's work out to processes and GPUs, and making good the loss of a worker."""

import logging
import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

from planner.pipeline.tasks import Failures, Simulator, Task, Work, failure_of
from planner.simulation import Driver
from planner.support.errors import InputError, some_of
from planner.support.gpus import local_gpus, ray_gpus
from planner.support.processes import WorkerLost
from planner.support.ray_cluster import is_private
from planner.support.workers import Workers

_SMALLEST_TASK = 4  # scenarios
_LARGEST_TASK = 64  # a worker reports progress only between tasks
_WORKERS_A_GPU = 4  # some build features while another runs its batch, and each holds a CUDA context

log = logging.getLogger(__name__)


class Shift(NamedTuple):
    """Tasks, and the workers and GPUs that take them."""

    tasks: list[Task]
    workers: Workers
    gpus: int


def execute(simulator: Simulator, work: list[Work], workers: Workers) -> Failures:
    gpus = 0
    if work and any(map(_wants_gpu, simulator.drivers.values())):
        gpus = ray_gpus(workers.ray_address) if workers.executor == "ray" else local_gpus()
    drivers = [simulator.drivers[folder.planner] for folder in simulator.folders]
    failures: Failures = []
    for shift in plan_shifts(work, drivers, workers, gpus, simulator.lockstep):
        if shift.gpus:
            log.info("Device: cuda, %d GPU(s) for %d worker(s).", shift.gpus, shift.workers.size)
        try:
            failures += _work_through(shift, simulator)
        finally:
            simulator.sign_of_life.unlink(missing_ok=True)
    return failures


def _wants_gpu(driver: Driver) -> bool:
    return str(getattr(driver.planner, "device", None)) in ("auto", "cuda", "cuda:0")


def plan_shifts(
    work: list[Work], drivers: Sequence[Driver], workers: Workers, gpus: int, lockstep: int
) -> Iterator[Shift]:
    """The runs for the CPU on every core, and then those for GPUs on a few workers. `drivers` is by run."""
    for on_gpu in (False, True):
        runs = {run for run, driver in enumerate(drivers) if on_gpu == (gpus > 0 and _wants_gpu(driver))}
        own = [item._replace(runs=tuple(sorted(both))) for item in work if (both := runs & set(item.runs))]
        if not own:
            continue
        smallest = lockstep if any(drivers[run].is_batched for run in runs) else _SMALLEST_TASK
        if on_gpu:
            # A cluster's cores are not this machine's.
            is_remote = workers.executor == "ray" and not is_private(workers.ray_address)
            count = workers.count or min(_WORKERS_A_GPU * gpus, math.inf if is_remote else workers.size)
            tasks: list[Task] = [own[start : start + smallest] for start in range(0, len(own), smallest)]
            count = int(min(count, len(tasks)))
            yield Shift(tasks, replace(workers, count=workers.count or count), min(gpus, count))
        else:
            # Another process reports progress between tasks only, so even a single one gets several.
            shares = 1 if workers.in_process else max(workers.size, 2)
            tasks = cut_tasks(own, shares, smallest)
            count = 1 if len(tasks) == 1 and workers.count is None else workers.size
            yield Shift(tasks, replace(workers, count=count), 0)


def cut_tasks(work: Sequence[Work], workers: int, smallest: int) -> list[Task]:
    """Whole logs where they fit. Tasks shrink towards the end, so that the workers finish together."""
    if workers == 1:
        return [work] if work else []
    logs = deque(list(group) for _, group in groupby(work, lambda item: item.scenario.log))
    left, smallest = len(work), min(smallest, math.ceil(len(work) / workers))
    tasks: list[Task] = []
    while logs:
        size, task = max(smallest, min(_LARGEST_TASK, left // (2 * workers))), logs.popleft()
        if len(task) > size:
            logs.appendleft(task[size:])
            task = task[:size]
        while logs and len(task) + len(logs[0]) <= size:
            task += logs.popleft()
        tasks.append(task)
        left -= len(task)
    return tasks


def _work_through(shift: Shift, simulator: Simulator) -> Failures:
    failures: Failures = []

    def attempt(tasks: Sequence[Task]) -> list[tuple[Task, Any]]:
        lost = []
        for task, outcome in shift.workers.run(simulator, tasks, shift.gpus) if tasks else ():
            if isinstance(outcome, WorkerLost):
                if not simulator.sign_of_life.exists():
                    names = {simulator.folders[run].planner for item in task for run in item.runs}
                    raise InputError(
                        f"planner={some_of(sorted(names))}: cannot be built in a worker: {outcome}."
                    )
                lost.append((task, outcome))
            elif isinstance(outcome, Exception):
                raise outcome  # such as a full disk: no scenario's fault
            else:
                failures.extend(outcome)
                if simulator.advance and not shift.workers.in_process:
                    simulator.advance(sum(len(item.runs) for item in task))
        return lost

    def unsaved(lost: list[tuple[Task, Any]]) -> list[tuple[Work, Any]]:
        done = [folder.done() for folder in simulator.folders] if lost else []
        return [
            (item._replace(runs=(run,)), cause)
            for task, cause in lost
            for item in task
            for run in item.runs
            if (item.scenario.log.name, item.scenario.token) not in done[run]
        ]

    # What a dead worker left undone runs again one scenario at a time, which singles out the cause.
    if suspects := unsaved(attempt(shift.tasks)):
        log.warning("A worker was lost; running its %d unsaved scenarios one by one.", len(suspects))
    for item, cause in unsaved(attempt([[item] for item, _ in suspects])):
        reason = f"crashed, ran out of memory or was stuck past the time limit: {cause}"
        failures.append((item.runs[0], failure_of(item.scenario, reason)))
    return failures
