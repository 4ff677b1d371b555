"""Starting a run's processes on this machine, and seeing that they all end together."""

import logging
import os
import pickle
import signal
import tempfile
import time
from collections.abc import Callable
from functools import partial
from logging.handlers import QueueHandler
from multiprocessing.connection import wait
from types import SimpleNamespace
from typing import Any, TypeVar

import torch

from planner.support.errors import InputError
from planner.support.launcher import Launch
from planner.support.processes import Child, RemoteFailure, Supervisor
from planner.support.ray_cluster import LOOPBACK_INTERFACE
from planner.support.signals import admit_stop_signals, stop_requests
from planner.trainer.distributed import PeerError, ProcessGroup, join_group
from planner.trainer.job import Job, RankCallbacks

T = TypeVar("T")
Work = Callable[[Job, ProcessGroup, RankCallbacks], T]

_GRACE_S = 2.0  # after one failure, how long to listen for the one that caused it


def launch(work: Work[T], job: Job) -> T:
    """Run `work` in `devices` new processes and return rank 0's result, or raise the first error."""
    # Plain pickle: multiprocessing's would put the weights in memory that all ranks share.
    try:
        payload = pickle.dumps((work, job))
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise InputError(
            f"trainer.devices={job.config.devices} needs a task, data and loggers that pickle ({error})."
        ) from error

    size, level = job.config.devices, logging.getLogger("planner.trainer").getEffectiveLevel()
    threads = max(1, torch.get_num_threads() // size)
    with (
        tempfile.TemporaryDirectory(prefix="planner-ranks-") as scratch,
        stop_requests() as should_stop,
        Supervisor[Child]() as supervisor,
    ):
        places = (Launch(rank, size, rank, f"file://{scratch}/store") for rank in range(size))
        ranks = supervisor.start(
            Child(_run_rank, place, threads, level, work=payload, method="spawn") for place in places
        )
        return _result_of(ranks, should_stop)


def _result_of(ranks: list[Child], should_stop: Callable[[], bool]) -> Any:
    running: dict[Any, int] = {child.channel: rank for rank, child in enumerate(ranks)}
    ends: dict[int, Any] = {}  # by rank, in order of arrival: its result or its RemoteFailure
    deadline, forwarded = float("inf"), False
    while running and time.monotonic() < deadline:
        if should_stop() and not forwarded:
            forwarded = True
            for child in ranks:
                child.send_signal(signal.SIGTERM)
        for channel in wait(list(running), timeout=0.1):
            rank = running[channel]
            try:
                message = pickle.loads(ranks[rank].receive())
            except EOFError:
                message = RemoteFailure(ChildProcessError(f"Rank {rank} {ranks[rank].cause_of_death()}."), "")
            if isinstance(message, logging.LogRecord):
                logging.getLogger(message.name).handle(message)
                continue
            ends[running.pop(channel)] = message
            if isinstance(message, RemoteFailure):
                deadline = min(deadline, time.monotonic() + _GRACE_S)

    if failures := [end for end in ends.values() if isinstance(end, RemoteFailure)]:
        # A death or an error of a rank's own explains the others' lost connections.
        raise min(failures, key=lambda end: (bool(end.trace), isinstance(end.error, PeerError))).exception()
    return ends[0]


def _run_rank(pipe: Any, place: Launch, threads: int, level: int) -> None:
    rank = place.rank
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(place.size))
    os.environ.setdefault("GLOO_SOCKET_IFNAME", LOOPBACK_INTERFACE)
    os.environ.setdefault("NCCL_SOCKET_IFNAME", LOOPBACK_INTERFACE)
    torch.set_num_threads(threads)
    to_parent: Any = SimpleNamespace(put_nowait=pipe.send)
    handler = QueueHandler(to_parent)
    logging.basicConfig(handlers=[handler], level=logging.WARNING, format="%(message)s", force=True)
    os.register_at_fork(after_in_child=partial(logging.root.removeHandler, handler))  # a fork has no pipe
    logging.getLogger("planner").setLevel(level)
    with stop_requests() as should_stop:
        admit_stop_signals()
        try:
            work, job = pickle.loads(pipe.recv_bytes())
            with join_group(job.config, place) as group:
                try:
                    end = work(job, group, RankCallbacks(should_stop))
                except Exception as error:
                    # At once, since telling the other ranks may wait.
                    pipe.send(RemoteFailure.of(error, f"On rank {rank}"))
                    raise
        except Exception as error:
            end = RemoteFailure.of(error, f"On rank {rank}")
        pipe.send(end)
