"""Runs independent tasks here, on local processes or on Ray. A task that fails costs only itself."""

import logging
import math
import os
import pickle
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal, TypeVar

from planner.support.errors import InputError, describe
from planner.support.gpus import showing_only
from planner.support.imports import import_for_good
from planner.support.ray_cluster import ray_session

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each worker gets one core, so numerical libraries must not start a thread for every core in each.
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


class WorkerLost(RuntimeError):
    """The process that ran a task died."""


@dataclass(frozen=True)
class Workers:
    """Where tasks run. `count` None means one for each core; 1 runs them in this process."""

    count: int | None = 1
    executor: Literal["local", "ray"] = "local"
    ray_address: str | None = None

    def __post_init__(self) -> None:
        if self.count is not None and self.count < 1:
            raise InputError(f"workers={self.count}: must be at least 1.")

    @property
    def size(self) -> int:
        return self.count or usable_cores()

    def run(
        self, task: Callable[[Item], Result], items: Iterable[Item], gpus: int = 0
    ) -> Iterator[tuple[Item, Result | Exception]]:
        """Yields each item with its result, or with the error that it ended in, as they finish.

        The workers take turns at the first `gpus` GPUs, and each sees its own alone.
        """
        items = list(items)
        if self.executor == "ray":
            return _on_ray(task, items, self, gpus)
        if self.size == 1 or (len(items) <= 1 and self.count is None):
            return ((item, _attempt(task, item)) for item in items)
        return _on_processes(task, items, min(self.size, len(items)), gpus)


def usable_cores() -> int:
    """The cores that this process may use, container limits included."""
    import loky

    return int(loky.cpu_count())


def exit_with_parent(parent_pid: int) -> None:
    """Ends this process soon after its parent ends, even if that was by SIGKILL."""

    def watch() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _attempt(task: Callable[[Item], Result], item: Item) -> Result | Exception:
    try:
        return task(item)
    except Exception as error:
        return error


@dataclass(frozen=True)
class _Packed:
    """A task that its worker reads whole before unpickling it, at the price of a passing copy on each side.

    Starting a worker waits until it has read its arguments. Were it to unpickle a large task as it reads,
    the next worker would wait for all its imports, and for ever if it died of one.
    """

    task: Callable[[Any], Any]

    def __reduce__(self) -> tuple:
        from loky.backend.reduction import dumps

        home = str(getattr(getattr(self.task, "func", self.task), "__module__", ""))
        return _unpack, (home, bytes(dumps(self.task)))  # only as a worker starts can a queue be pickled


def _unpack(home: str, packed: bytes) -> Any:
    """Runs as the worker reads its arguments, when loky stops a module that starts workers on import."""
    if home.startswith("planner."):
        import_for_good(home)
    try:
        return pickle.loads(packed)
    except Exception as error:
        lost = WorkerLost(" ".join(f"the worker could not load its task ({describe(error)})".split()))
        return lambda _: lost


_resident_task: Any = None


def _start_worker(task: Callable[[Any], Any], parent: int, log_level: int, compile_notice: Any) -> None:
    global _resident_task
    _resident_task = task  # sent once, so what it loads (a model, a map) stays loaded
    logging.basicConfig(format="%(message)s")
    logging.getLogger("planner").setLevel(log_level)
    logging.getLogger("planner.support.kernels").addFilter(lambda _: compile_notice.acquire(False))
    exit_with_parent(parent)


def _run_resident(item: Any) -> Any:
    return _attempt(_resident_task, item)


def _on_processes(
    task: Callable[[Item], Result], items: list[Item], size: int, gpus: int
) -> Iterator[tuple[Item, Result | Exception]]:
    import loky
    from loky.backend import get_context

    waiting = iter(items)
    running: dict[Future, tuple[Item, int, Any]] = {}
    pools = []
    context = get_context()
    compile_notice = context.Semaphore(1)  # all may compile, and the first that does says so
    sent = task if context.get_start_method() == "fork" else _Packed(task)  # a fork pickles nothing
    setup = (sent, os.getpid(), logging.getLogger("planner").getEffectiveLevel(), compile_notice)

    def submit_next(place: int, pool: Any) -> None:
        for item in islice(waiting, 1):
            if pool is None:
                # A pool for each process: when one dies, the others' tasks go on.
                env = _ONE_THREAD | (showing_only(place % gpus) if gpus else {})
                pool = loky.ProcessPoolExecutor(1, initializer=_start_worker, initargs=setup, env=env)
                pools.append(pool)
            running[pool.submit(_run_resident, item)] = item, place, pool

    try:
        for place in range(size):
            submit_next(place, None)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                item, place, pool = running.pop(future)
                if future.exception() is None:
                    submit_next(place, pool)
                    yield item, future.result()
                else:
                    pool.shutdown(kill_workers=True)
                    submit_next(place, None)
                    yield item, WorkerLost(" ".join(f"the worker died ({future.exception()})".split()))
    except BaseException:
        for pool in pools:
            pool.shutdown(kill_workers=bool(running))
        raise
    _shut_down_together(pools)


def _shut_down_together(pools: list[Any]) -> None:
    """An interpreter is slow to exit. A pool of threads would hold up Ctrl-C until the last one has."""
    threads = [threading.Thread(target=pool.shutdown, daemon=True) for pool in pools]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def _on_ray(
    task: Callable[[Item], Result], items: list[Item], workers: Workers, gpus: int
) -> Iterator[tuple[Item, Result | Exception]]:
    with ray_session(workers.ray_address, workers.size):
        import ray

        shared_task, waiting = ray.put(task), iter(items)
        running: dict[Any, tuple[Item, Any]] = {}
        remote: Any = ray.remote(_attempt)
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
        return _attempt(task, item)
