import atexit
import multiprocessing
import os
import signal
import subprocess
import sys
import time

import pytest

from planner import Workers
from planner.support.processes import WorkerLost


def test_a_task_that_raises_or_kills_its_process_costs_only_itself():
    def task(number):
        if number == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        return 12 // number

    results = dict(Workers(2).run(task, range(5)))
    assert isinstance(results.pop(0), ZeroDivisionError)
    assert isinstance(results.pop(2), WorkerLost)
    assert results == {1: 12, 3: 4, 4: 3}


def test_dead_workers_leave_no_files_open():
    results = Workers(isolate=True).run(os._exit, range(6))
    counts = [len(os.listdir("/dev/fd")) for _ in results]  # noqa: PTH208
    assert max(counts) <= counts[0]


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


def run_job(folder, source):
    (folder / "job.py").write_text(source)
    command = sys.executable, "-c", "import job"
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)


UNGUARDED = """
import os
from planner import Workers

depth = int(os.environ.get("DEPTH", 0))
os.environ["DEPTH"] = str(depth + 1)
open(f"depth-{depth}", "w").close()

def task(number):
    return number

if depth < 2:  # a brake, should workers start workers
    results = [result for _, result in Workers(2).run(task, range(2))]
    print(results[0], [type(result).__name__ for result in results])
"""


def test_a_module_that_starts_workers_on_import_does_not_start_them_in_its_workers(tmp_path):
    done = run_job(tmp_path, UNGUARDED)
    assert sorted(path.name for path in tmp_path.glob("depth-*")) == ["depth-0", "depth-1"]
    assert "if __name__ == '__main__':" in done.stdout
    assert done.stdout.endswith("['WorkerLost', 'WorkerLost']\n")


INTERRUPTED_AT_THE_END = """
import atexit, os, signal, time
from pathlib import Path
from planner import Workers

def start_lingering(number, parent=os.getpid()):
    def linger():
        if number == 0:
            os.kill(parent, signal.SIGINT)
        deadline = time.monotonic() + 20
        while not Path("heard").exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        Path(f"ended-{number}").touch()

    atexit.register(linger)

start_lingering.__module__ = "__main__"  # sent by value, so that no worker imports this file
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    list(Workers(2).run(start_lingering, range(2)))
except KeyboardInterrupt:
    print("ended:", len(list(Path().glob("ended-*"))))
    Path("heard").touch()
"""


def test_ctrl_c_is_heard_while_workers_are_slow_to_exit(tmp_path):
    done = run_job(tmp_path, INTERRUPTED_AT_THE_END)
    assert done.stdout == "ended: 0\n", done.stderr


OUTLIVES_THE_MAIN_THREAD = """
import threading
from planner import Workers

def finish(results):
    threading.main_thread().join()
    print(len(list(results)))

results = Workers(2).run(abs, range(2))
next(results)
threading.Thread(target=finish, args=[results]).start()
"""


def test_a_thread_may_take_the_last_results_after_the_main_thread_has_ended(tmp_path):
    done = run_job(tmp_path, OUTLIVES_THE_MAIN_THREAD)
    assert (done.stdout, done.stderr) == ("1\n", "")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_the_caller_may_choose_how_loky_starts_processes(tmp_path, method):
    choice = f"from loky.backend.context import set_start_method; set_start_method({method!r})"
    done = run_job(
        tmp_path, f"{choice}\nimport planner\nprint(sorted(planner.Workers(2).run(abs, [-1, -2])))"
    )
    assert done.stdout == "[(-2, 2), (-1, 1)]\n", done.stderr


def test_a_worker_that_is_killed_before_it_reads_its_large_task_is_reported(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\nif '--pipe' in sys.orig_argv: os.kill(os.getpid(), 9)"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    job = "from functools import partial\nfrom planner import Workers\nbig = bytes(1 << 20)\n"
    done = run_job(tmp_path, f"{job}print(*[r for _, r in Workers(2).run(partial(max, big), [big] * 3)])")
    assert done.stdout.count("the worker died (it was killed by signal 9)") == 3, done.stderr


def test_a_dead_worker_is_noticed_while_its_child_lives_on(tmp_path):
    def task(_):
        if not os.fork():
            meet(tmp_path, "noticed", 2)
            os._exit(0)
        os._exit(0)

    ((_, result),) = Workers(isolate=True).run(task, [0])
    meet(tmp_path, "noticed", 2)
    assert str(result) == "the worker died (it exited with status 0)"
    assert not (tmp_path / "alone-at-noticed").exists()


def test_a_task_may_start_processes():
    def task(_):
        child = multiprocessing.get_context("fork").Process(target=os._exit, args=[7])
        child.start()
        child.join()
        return child.exitcode

    assert dict(Workers(isolate=True).run(task, [0])) == {0: 7}


def test_ctrl_c_while_workers_start_gives_no_traceback(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\nif '--pipe' in sys.orig_argv: os.killpg(0, 2)"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    job = """
import os, signal, sys, time
from planner import Workers
from planner.cli import guarded

os.setsid()
signal.signal(signal.SIGINT, signal.default_int_handler)
status = guarded(lambda: list(Workers(2).run(time.sleep, [20, 20])))
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.exit(status)
"""
    done = run_job(tmp_path, job)
    assert (done.returncode, done.stdout) == (130, "")
    assert done.stderr == "Interrupted. What was finished before is kept.\n"


def test_a_program_ends_though_it_left_results_untaken(tmp_path):
    job = "from planner import Workers\nresults = Workers(2).run(abs, range(9))\nnext(results)"
    done = run_job(tmp_path, job)
    assert (done.returncode, done.stderr) == (0, "")
