import atexit
import multiprocessing
import os
import signal
import time

import pytest

from planner import Workers
from planner.support.workers import WorkerLost


def test_a_task_that_raises_or_kills_its_process_costs_only_itself():
    def task(number):
        if number == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        return 12 // number

    results = dict(Workers(2).run(task, range(5)))
    assert isinstance(results.pop(0), ZeroDivisionError)
    assert isinstance(results.pop(2), WorkerLost)
    assert results == {1: 12, 3: 4, 4: 3}


def meet(folder, name, expected):
    """Waits for the other workers to get as far. It gives up if they only come once this one has gone on."""
    (folder / f"{name}-{os.getpid()}").touch()
    deadline = time.monotonic() + 20
    while len(list(folder.glob(f"{name}-*"))) < expected:
        if time.monotonic() > deadline:
            (folder / f"alone-at-{name}").touch()
            return
        time.sleep(0.01)


class Unpacked:
    """Calls a function in the worker that unpickles it, as importing the module of a model does."""

    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call[0], self.call[1:]


def with_weights(first):
    """A task that does not fit into a pipe."""
    cargo = first, bytes(1 << 20)
    return lambda number: number + len(cargo)


def test_workers_start_side_by_side_even_with_a_large_task(tmp_path):
    task = with_weights(Unpacked(meet, tmp_path, "start", 3))
    assert dict(Workers(3).run(task, range(3))) == {0: 2, 1: 3, 2: 4}
    assert [path.name.split("-")[0] for path in tmp_path.iterdir()] == ["start"] * 3


def test_workers_end_side_by_side_and_before_the_run_does(tmp_path):
    list(Workers(3).run(lambda _: bool(atexit.register(meet, tmp_path, "end", 3)), range(3)))
    assert [path.name.split("-")[0] for path in tmp_path.iterdir()] == ["end"] * 3


@pytest.mark.parametrize("fault", [(os._exit, 1), (int, "no number")])
def test_a_worker_that_dies_while_it_loads_a_large_task_is_reported(fault):
    results = dict(Workers(2).run(with_weights(Unpacked(*fault)), range(2)))
    assert [type(results[number]) for number in range(2)] == [WorkerLost] * 2


def test_a_task_may_hold_a_queue_of_the_callers():
    queue = multiprocessing.get_context("spawn").Queue()
    assert dict(Workers(2).run(queue.put, range(2))) == {0: None, 1: None}
    assert {queue.get(timeout=20) for _ in range(2)} == {0, 1}
