"""Runs independent tasks here, on local processes or on Ray. A task that fails costs only itself."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from multiprocessing.connection import wait
from typing import Any, Literal, TypeVar

from planner.support.gpus import showing_only
from planner.support.processes import Supervisor, WorkerLost
from planner.support.ray_cluster import ray_session
from planner.support.validation import PositiveInt, check
from planner.support.worker_process import WorkerProcess, attempt, compile_notice

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each worker gets one core, so numerical libraries must not start a thread for every core in each.
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Workers:
    """Where tasks run. `count` None means one for each core; 1 runs them in this process.

    With `isolate`, they never run in this process, which then outlives a task that crashes.
    """

    count: int | None = 1
    executor: Literal["local", "ray"] = "local"
    ray_address: str | None = None
    isolate: bool = False

    def __post_init__(self) -> None:
        check(PositiveInt | None, "workers", self.count)

    @property
    def size(self) -> int:
        return self.count or usable_cores()

    @property
    def in_process(self) -> bool:
        return self.executor == "local" and self.size == 1 and not self.isolate

    def run(
        self, task: Callable[[Item], Result], items: Iterable[Item], gpus: int = 0
    ) -> Iterator[tuple[Item, Result | Exception]]:
        """Yields each item with its result, or with the error that it ended in, as they finish.

        The workers take turns at the first `gpus` GPUs, and each sees its own alone.
        """
        items = list(items)
        if self.executor == "ray":
            return _on_ray(task, items, self, gpus)
        if self.in_process or (len(items) <= 1 and self.count is None and not self.isolate):
            return ((item, attempt(task, item)) for item in items)
        return _on_processes(task, items, min(self.size, len(items)), gpus)

    def close(self) -> None:
        """Ends any processes that are kept between runs."""


def usable_cores() -> int:
    """The cores that this process may use, container limits included."""
    import loky

    return int(loky.cpu_count())


def _on_processes(
    task: Callable[[Item], Result], items: list[Item], size: int, gpus: int
) -> Iterator[tuple[Item, Result | Exception]]:
    waiting = iter(items)
    running: dict[Any, tuple[Item, int]] = {}  # by channel, with the worker's place
    notice = compile_notice()

    def worker_for(place: int) -> WorkerProcess:
        env = ONE_THREAD | (showing_only(place % gpus) if gpus else {})
        return WorkerProcess(task, env, notice, alone=size == 1)

    def submit_next(place: int) -> None:
        for item in islice(waiting, 1):
            if workers[place].channel.closed:
                [workers[place]] = supervisor.start([worker_for(place)])
            workers[place].submit(item)
            running[workers[place].channel] = item, place

    with Supervisor[WorkerProcess]() as supervisor:
        workers = supervisor.start(map(worker_for, range(size)))
        for place in range(size):
            submit_next(place)
        while running:
            for channel in wait(list(running)):
                item, place = running.pop(channel)
                result = workers[place].result()
                submit_next(place)
                try:
                    yield item, result
                except GeneratorExit:
                    if running:  # else the caller has all the results, and the workers may exit in peace
                        raise


def _on_ray(
    task: Callable[[Item], Result], items: list[Item], workers: Workers, gpus: int
) -> Iterator[tuple[Item, Result | Exception]]:
    with ray_session(workers.ray_address, workers.size):
        import ray

        shared_task, waiting = ray.put(task), iter(items)
        running: dict[Any, tuple[Item, Any]] = {}
        remote: Any = ray.remote(attempt)
        size = min(workers.size, len(items)) if gpus else len(items)

        def submit_next(actor: Any) -> None:
            for item in islice(waiting, 1):
                if gpus and actor is None:
                    # An actor keeps its GPU. Ray fills one before the next, so the share decides the spread.
                    share = 1 / math.ceil(size / gpus)
                    actor = ray.remote(_RayActor).options(num_cpus=1, num_gpus=share).remote()
                running[(actor.attempt if gpus else remote).remote(shared_task, item)] = item, actor
                return
            if actor is not None:
                ray.kill(actor)  # another may be waiting for its place

        for _ in range(size):
            submit_next(None)
        while running:
            (finished,), _ = ray.wait(list(running))
            item, actor = running.pop(finished)
            try:
                result = ray.get(finished)
            except ray.exceptions.RayError as error:
                cause = str(error).strip().splitlines()[-1]
                result, actor = WorkerLost(f"the Ray worker died ({type(error).__name__}: {cause})"), None
            submit_next(actor)
            yield item, result


class _RayActor:
    def attempt(self, task: Callable[[Item], Result], item: Item) -> Result | Exception:
        return attempt(task, item)
