"""Dealing a simulation's work out to processes and GPUs, and making good the loss of a worker."""

import logging
import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

from planner.evaluation.run_planner import LoadedPlanner
from planner.evaluation.worker import Failures, PendingScenario, ScenarioWorker, Task
from planner.runs.failures import ScenarioFailure
from planner.support.errors import InputError, some_of
from planner.support.gpus import local_gpus, ray_gpus
from planner.support.processes import WorkerLost
from planner.support.ray_cluster import is_private
from planner.support.workers import Workers

_SMALLEST_TASK = 4  # scenarios
_LARGEST_TASK = 64  # a worker reports progress only between tasks
_WORKERS_A_GPU = 4  # some build features while another runs its batch, and each holds a CUDA context

log = logging.getLogger(__name__)


class Stage(NamedTuple):
    """Tasks, and the workers and GPUs that take them."""

    tasks: list[Task]
    workers: Workers
    gpus: int


def execute(worker: ScenarioWorker, pending: list[PendingScenario], workers: Workers) -> Failures:
    gpus = 0
    if pending and any(map(_wants_gpu, worker.planners.values())):
        gpus = ray_gpus(workers.ray_address) if workers.executor == "ray" else local_gpus()
    planners = [worker.planners[writer.planner] for writer in worker.writers]
    failures: Failures = []
    for stage in plan_stages(pending, planners, workers, gpus, worker.settings.lockstep):
        if stage.gpus:
            log.info("Device: cuda, %d GPU(s) for %d worker(s).", stage.gpus, stage.workers.size)
        try:
            failures += _run_stage(stage, worker)
        finally:
            worker.sign_of_life.unlink(missing_ok=True)
    return failures


def _wants_gpu(planner: LoadedPlanner) -> bool:
    return str(getattr(planner.instance, "device", None)) in ("auto", "cuda", "cuda:0")


def plan_stages(
    pending: list[PendingScenario],
    planners: Sequence[LoadedPlanner],
    workers: Workers,
    gpus: int,
    lockstep: int,
) -> Iterator[Stage]:
    """The runs for the CPU on every core, and then those for GPUs on a few workers. `planners` is by run."""
    for on_gpu in (False, True):
        runs = {run for run, planner in enumerate(planners) if on_gpu == (gpus > 0 and _wants_gpu(planner))}
        own = [item._replace(runs=tuple(sorted(both))) for item in pending if (both := runs & set(item.runs))]
        if not own:
            continue
        smallest = lockstep if any(planners[run].is_batched for run in runs) else _SMALLEST_TASK
        if on_gpu:
            # A cluster's cores are not this machine's.
            is_remote = workers.executor == "ray" and not is_private(workers.ray_address)
            count = workers.count or min(_WORKERS_A_GPU * gpus, math.inf if is_remote else workers.size)
            tasks: list[Task] = [own[start : start + smallest] for start in range(0, len(own), smallest)]
            count = int(min(count, len(tasks)))
            yield Stage(tasks, replace(workers, count=workers.count or count), min(gpus, count))
        else:
            # Another process reports progress between tasks only, so even a single one gets several.
            shares = 1 if workers.in_process else max(workers.size, 2)
            tasks = cut_tasks(own, shares, smallest)
            count = 1 if len(tasks) == 1 and workers.count is None else workers.size
            yield Stage(tasks, replace(workers, count=count), 0)


def cut_tasks(pending: Sequence[PendingScenario], workers: int, smallest: int) -> list[Task]:
    """Whole logs where they fit. Tasks shrink towards the end, so that the workers finish together."""
    if workers == 1:
        return [pending] if pending else []
    logs = deque(list(group) for _, group in groupby(pending, lambda item: item.scenario.log))
    left, smallest = len(pending), min(smallest, math.ceil(len(pending) / workers))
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


def _run_stage(stage: Stage, worker: ScenarioWorker) -> Failures:
    failures: Failures = []

    def attempt(tasks: Sequence[Task]) -> list[tuple[Task, Any]]:
        lost = []
        for task, outcome in stage.workers.run(worker, tasks, stage.gpus) if tasks else ():
            if isinstance(outcome, WorkerLost):
                if not worker.sign_of_life.exists():
                    names = {worker.writers[run].planner for item in task for run in item.runs}
                    raise InputError(
                        f"planner={some_of(sorted(names))}: cannot be built in a worker: {outcome}."
                    )
                lost.append((task, outcome))
            elif isinstance(outcome, Exception):
                raise outcome  # such as a full disk: no scenario's fault
            else:
                failures.extend(outcome)
                if worker.advance and not stage.workers.in_process:
                    worker.advance(sum(len(item.runs) for item in task))
        return lost

    def unsaved(lost: list[tuple[Task, Any]]) -> list[tuple[PendingScenario, Any]]:
        done = [writer.done() for writer in worker.writers] if lost else []
        return [
            (item._replace(runs=(run,)), cause)
            for task, cause in lost
            for item in task
            for run in item.runs
            if (item.scenario.log.name, item.scenario.token) not in done[run]
        ]

    # What a dead worker left undone runs again one scenario at a time, which singles out the cause.
    if suspects := unsaved(attempt(stage.tasks)):
        log.warning("A worker was lost; running its %d unsaved scenarios one by one.", len(suspects))
    for item, cause in unsaved(attempt([[item] for item, _ in suspects])):
        reason = f"crashed, ran out of memory or was stuck past the time limit: {cause}"
        failures.append((item.runs[0], ScenarioFailure.of(item.scenario, reason)))
    return failures
