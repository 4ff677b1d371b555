"""What workers, ranks and loaders all rely on."""

import signal
import time

import pytest

from planner.support.processes import Child, Supervisor
from planner.support.signals import admit_stop_signals, stop_requests

pytestmark = pytest.mark.slow


def tell_if_stopped(channel):
    channel.recv_bytes()
    with stop_requests() as should_stop:
        admit_stop_signals()
        channel.send(should_stop())


@pytest.mark.parametrize("method", [None, "fork", "spawn"])
def test_a_signal_to_a_child_that_is_starting_waits_for_its_handler(method):
    with Supervisor() as supervisor:
        [child] = supervisor.start([Child(tell_if_stopped, method=method)])
        child.send_signal(signal.SIGTERM)
        child.send(b"go")
        assert child.channel.recv() is True
    assert child.cause_of_death() == "exited with status 0"


def test_a_child_that_does_not_exit_in_time_is_killed():
    supervisor = Supervisor()
    [child] = supervisor.start([Child(lambda _: time.sleep(600))])
    supervisor.end(patience_s=0.1)
    assert child.cause_of_death() == "was killed by signal 9"
