"""Real processes in one process group, forked from a server that has already imported torch."""

import multiprocessing
import os
import pickle
import socket
import subprocess
import time
from contextlib import contextmanager

import torch

from planner.support.ray_cluster import LOOPBACK_INTERFACE

PATIENCE_S = 240

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        "pytest",
        "sklearn.metrics",
        "torch.profiler",
        "torch._dynamo",
        "tensorboard.compat.proto.event_pb2",
        "torchmetrics",
        "planner.trainer.trainer",
    ]
)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _main(rank, size, port, pipe, call):
    os.setpgid(0, 0)
    torch.set_num_threads(1)
    if size > 1:
        os.environ.update(
            RANK=str(rank), WORLD_SIZE=str(size), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port)
        )
        os.environ["GLOO_SOCKET_IFNAME"] = LOOPBACK_INTERFACE
    function, arguments = pickle.loads(call)
    try:
        result = function(*arguments)
    except Exception as error:
        result = error
    pipe.send_bytes(pickle.dumps(result))


class Ranks:
    def __init__(self, size, function, arguments):
        port, call = free_port(), pickle.dumps((function, arguments))
        self.processes, self.pipes = [], []
        for rank in range(size):
            ours, theirs = _context.Pipe()
            self.processes.append(_context.Process(target=_main, args=(rank, size, port, theirs, call)))
            self.processes[-1].start()
            self.pipes.append(ours)
            theirs.close()

    def outcomes(self):
        """What each rank returned or raised."""
        assert all(pipe.poll(PATIENCE_S) for pipe in self.pipes), "a rank hangs"
        return [pickle.loads(pipe.recv_bytes()) for pipe in self.pipes]


@contextmanager
def started(size, function, *arguments):
    """Run `function` on `size` ranks, and SIGKILL whichever are left at the end."""
    ranks = Ranks(size, function, arguments)
    try:
        yield ranks
    finally:
        for process in ranks.processes:
            process.kill()
        for process in ranks.processes:
            process.join()


def run_on(size, function, *arguments):
    """Each rank's result. A rank's error is raised."""
    with started(size, function, *arguments) as ranks:
        outcomes = ranks.outcomes()
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    return outcomes


def wait_until(condition, patience_s=PATIENCE_S):
    deadline = time.monotonic() + patience_s
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(patience_s / 100_000)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")
