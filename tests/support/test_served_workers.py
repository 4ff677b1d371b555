"""Real workers that put requests to the test's process."""

import os
import signal
import time
from contextlib import closing

import numpy as np
import pytest

from planner.support.processes import WorkerLost
from planner.support.serving import ServedWorkers, ask, even_groups
from tests.trainer.ranks import is_running, wait_until


def chat(item):
    """Each request is larger than the last, and some workers are slow."""
    name, requests, pause_s = item
    replies = []
    for step in range(requests):
        time.sleep(pause_s)
        if name == "doomed" and step == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        replies.append(ask((name, np.ones(0), np.ones(3, bool), np.arange(100**step))))
    return os.getpid(), replies


def served(count, teams=1):
    met = []

    def serve(requests):
        met.append("".join(name[0] for name, *_ in requests))
        return [(name, sum(int(array.sum()) for array in arrays)) for name, *arrays in requests]

    return closing(ServedWorkers(count, serve=serve, teams=teams)), met


def expected(name, requests):
    return [(name, 3 + sum(range(100**step))) for step in range(requests)]


def test_which_requests_meet_does_not_depend_on_timing_and_workers_stay_until_closed():
    opened, met = served(3, teams=2)
    with opened as workers:
        pids = set()
        for slow in "ac":
            items = [(name, n, 0.1 * (name == slow)) for name, n in zip("abcd", (1, 2, 3, 1), strict=True)]
            for (name, requests, _), (pid, replies) in workers.run(chat, items):
                assert replies == expected(name, requests)
                pids.add(pid)
        assert met == ["ac", "b", "c", "b", "c", "d"] * 2
        assert len(pids) == 3
    assert not any(map(is_running, pids))


def test_a_dead_worker_costs_its_own_item_and_is_replaced():
    with served(2)[0] as workers:
        results = [result for _, result in workers.run(chat, [(name, 3, 0) for name in ("doomed", *"abc")])]
        assert isinstance(results.pop(0), WorkerLost)
        assert [replies for _, replies in results] == [expected(name, 3) for name in "abc"]
        os.kill(idle := results[0][0], signal.SIGKILL)
        wait_until(lambda: not is_running(idle))
        time.sleep(0.2)  # its other threads end a moment later
        assert [one[1] for _, one in workers.run(chat, [("a", 1, 0)] * 2)] == [expected("a", 1)] * 2


def pid_and_wait(_):
    return ask(os.getpid())


def test_an_error_of_the_server_leaves_no_worker_waiting():
    def serve(pids):
        raise LookupError(pids)

    with pytest.raises(LookupError) as raised:
        list(ServedWorkers(2, serve=serve).run(pid_and_wait, range(2)))
    assert [is_running(pid) for pid in raised.value.args[0]] == [False, False]


@pytest.mark.parametrize(
    ("items", "workers", "sizes"), [(0, 2, []), (3, 4, [1] * 3), (8, 2, [4, 4]), (9, 2, [2, 2, 2, 3])]
)
def test_every_worker_gets_as_many_groups_of_nearly_one_size(items, workers, sizes):
    groups = even_groups(range(items), workers, most=4)
    assert [len(group) for group in groups] == sizes
    assert [item for group in groups for item in group] == list(range(items))
