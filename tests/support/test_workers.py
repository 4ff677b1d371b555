import os
import signal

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
