"""Dealing a simulation's work out to processes and GPUs."""

import logging
import math
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import groupby

from planner.evaluation.run_planner import LoadedPlanner
from planner.evaluation.stage import Stage, run_stage
from planner.evaluation.worker import Failures, PendingScenario, ScenarioWorker, Task
from planner.support.gpus import local_gpus, ray_gpus
from planner.support.ray_cluster import is_private
from planner.support.serving import MOST_SERVED, even_groups
from planner.support.workers import Workers

_SMALLEST_TASK = 4  # scenarios
_LARGEST_TASK = 64  # a worker reports progress only between tasks
_WORKERS_A_GPU = 4  # some build features while another runs its batch, and each holds a CUDA context

log = logging.getLogger(__name__)


def execute(worker: ScenarioWorker, pending: list[PendingScenario], workers: Workers) -> Failures:
    gpus = 0
    with_gpu_traffic = {
        run for run, writer in enumerate(worker.writers) if writer.traffic and _wants_gpu(worker.traffic)
    }
    if pending and (with_gpu_traffic or any(map(_wants_gpu, worker.planners.values()))):
        gpus = ray_gpus(workers.ray_address) if workers.executor == "ray" else local_gpus()
    planners = [worker.planners[writer.planner] for writer in worker.writers]
    failures: Failures = []
    for stage in plan_stages(pending, planners, workers, gpus, worker.settings.lockstep, with_gpu_traffic):
        if stage.gpus:
            count = stage.workers.size * (stage.served or 1)
            log.info("Device: cuda, %d GPU(s) for %d worker(s).", stage.gpus, count)
        if stage.served:
            from planner.evaluation.network_worker import NetworkWorker  # which imports torch

            with closing(NetworkWorker(**vars(worker), served=stage.served)) as server:
                failures += run_stage(stage, server)
        else:
            failures += run_stage(stage, worker)
    return failures


def _wants_gpu(planner: LoadedPlanner | None) -> bool:
    return str(getattr(planner and planner.instance, "device", None)) in ("auto", "cuda", "cuda:0")


def plan_stages(
    pending: list[PendingScenario],
    planners: Sequence[LoadedPlanner],
    workers: Workers,
    gpus: int,
    lockstep: int,
    with_gpu_traffic: Collection[int] = (),
) -> Iterator[Stage]:
    """The runs for the CPU, then those whose network is served, and then the others on GPUs. `planners` is by run."""

    def place(run: int, planner: LoadedPlanner) -> str:
        if gpus and run in with_gpu_traffic:
            return "gpu"
        return "cpu" if not (gpus and _wants_gpu(planner)) else "served" if planner.can_be_served else "gpu"

    for where in ("cpu", "served", "gpu"):
        runs = {run for run, planner in enumerate(planners) if place(run, planner) == where}
        own = [item._replace(runs=tuple(sorted(both))) for item in pending if (both := runs & set(item.runs))]
        if not own:
            continue
        smallest = lockstep if any(planners[run].is_batched for run in runs) else _SMALLEST_TASK
        if where == "cpu":
            yield _on_cores(own, workers, smallest)
        elif where == "served" and (stage := _served(own, workers, gpus, lockstep)).served > 1:
            yield stage
        else:
            yield _on_gpus(own, workers, gpus, smallest)


def _on_cores(pending: list[PendingScenario], workers: Workers, smallest: int) -> Stage:
    # Another process reports progress between tasks only, so even a single one gets several.
    tasks = cut_tasks(pending, 1 if workers.in_process else max(workers.size, 2), smallest)
    count = 1 if len(tasks) == 1 and workers.count is None else workers.size
    return Stage(tasks, replace(workers, count=count), 0)


def _on_gpus(pending: list[PendingScenario], workers: Workers, gpus: int, lockstep: int) -> Stage:
    """Each worker has a copy of the planner on its GPU."""
    tasks: list[Task] = [pending[start : start + lockstep] for start in range(0, len(pending), lockstep)]
    count = min(_count_for(workers, gpus, _WORKERS_A_GPU), len(tasks))
    return Stage(tasks, replace(workers, count=workers.count or count), min(gpus, count))


def _served(pending: list[PendingScenario], workers: Workers, gpus: int, lockstep: int) -> Stage:
    """One process holds each GPU. Its task is a group of scenarios for each of the workers that it serves."""
    count = _count_for(workers, gpus, MOST_SERVED)
    served = min(max(count // gpus, 1), math.ceil(len(pending) / (gpus * lockstep)))
    return Stage(even_groups(pending, gpus, served * lockstep), replace(workers, count=gpus), gpus, served)


def _count_for(workers: Workers, gpus: int, most_each: int) -> int:
    if workers.executor == "ray" and not is_private(workers.ray_address):  # its cores are not this machine's
        return workers.count or _WORKERS_A_GPU * gpus
    return workers.count or min(most_each * gpus, workers.size)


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
