"""Starting a run's processes on this machine, and seeing that they all end together."""

import logging
import multiprocessing
import os
import pickle
import signal
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from logging.handlers import QueueHandler
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

import torch

from planner.support.errors import InputError
from planner.support.launcher import Launch
from planner.support.processes import RemoteFailure, exit_with_parent, how_it_ended
from planner.support.ray_cluster import LOOPBACK_INTERFACE
from planner.trainer.distributed import PeerError, ProcessGroup, join_group
from planner.trainer.job import Job, RankCallbacks
from planner.trainer.signals import STOP_SIGNALS, stop_requests

T = TypeVar("T")
Work = Callable[[Job, ProcessGroup, RankCallbacks], T]

_GRACE_S = 2.0  # after one failure, how long to listen for the one that caused it
_EXIT_S = 60.0  # after success, how long exit handlers may take, such as a logger's last upload


def launch(work: Work[T], job: Job) -> T:
    """Run `work` in `devices` new processes and return rank 0's result, or raise the first error."""
    # Plain pickle: multiprocessing's would put the weights in memory that all ranks share.
    try:
        payload = pickle.dumps((work, job))
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise InputError(
            f"trainer.devices={job.config.devices} needs a task, data and loggers that pickle ({error})."
        ) from error

    processes: list[BaseProcess] = []
    pipes: list[Connection] = []
    with tempfile.TemporaryDirectory(prefix="planner-ranks-") as scratch, stop_requests() as should_stop:
        try:
            for rank in range(job.config.devices):
                pipes.append(_start(rank, job.config.devices, f"file://{scratch}/store", processes))
            for pipe in pipes:
                with suppress(ConnectionError):  # it died on start-up, which is reported below
                    pipe.send_bytes(payload)
            result = _supervise(processes, pipes, should_stop)
            for process in processes:
                process.join(_EXIT_S)
            return result
        finally:
            for process in processes:
                process.kill()
                process.join()
            for pipe in pipes:
                pipe.close()


def _start(rank: int, size: int, store: str, processes: list[BaseProcess]) -> Connection:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    threads = max(1, torch.get_num_threads() // size)
    level = logging.getLogger("planner.trainer").getEffectiveLevel()
    process = context.Process(target=_run_rank, args=(rank, size, store, theirs, threads, level, os.getpid()))
    # The child inherits this mask, so a signal that comes during its imports waits for its handler.
    resource_tracker.ensure_running()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        process.start()
        processes.append(process)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    theirs.close()
    return ours


def _supervise(processes: list[BaseProcess], pipes: list[Connection], should_stop: Callable[[], bool]) -> Any:
    ends: dict[int, Any] = {}  # by rank, in order of arrival: its result or its RemoteFailure
    deadline, forwarded = float("inf"), False
    while len(ends) < len(processes) and time.monotonic() < deadline:
        if should_stop() and not forwarded:
            forwarded = True
            for process in processes:
                process.terminate()
        running = [rank for rank in range(len(processes)) if rank not in ends]
        wait([pipes[rank] for rank in running], timeout=0.1)
        for rank in running:
            exit_code = processes[rank].exitcode  # read first, so that no last message is missed
            with suppress(EOFError, ConnectionError):
                while rank not in ends and pipes[rank].poll():
                    message = pipes[rank].recv()
                    if isinstance(message, logging.LogRecord):
                        logging.getLogger(message.name).handle(message)
                    else:
                        ends[rank] = message
            if rank not in ends and exit_code is not None:
                ends[rank] = RemoteFailure(ChildProcessError(f"Rank {rank} {how_it_ended(exit_code)}."), "")
        if any(isinstance(end, RemoteFailure) for end in ends.values()):
            deadline = min(deadline, time.monotonic() + _GRACE_S)

    if failures := [end for end in ends.values() if isinstance(end, RemoteFailure)]:
        # A death or an error of a rank's own explains the others' lost connections.
        raise min(failures, key=lambda end: (bool(end.trace), isinstance(end.error, PeerError))).exception()
    return ends[0]


class _ToParent(QueueHandler):
    def enqueue(self, record: logging.LogRecord) -> None:
        self.queue.send(record)  # type: ignore[attr-defined]


def _run_rank(rank: int, size: int, store: str, pipe: Any, threads: int, level: int, parent_pid: int) -> None:
    exit_with_parent(parent_pid)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(size))
    os.environ.setdefault("GLOO_SOCKET_IFNAME", LOOPBACK_INTERFACE)
    os.environ.setdefault("NCCL_SOCKET_IFNAME", LOOPBACK_INTERFACE)
    torch.set_num_threads(threads)
    logging.basicConfig(handlers=[_ToParent(pipe)], level=logging.WARNING, format="%(message)s", force=True)
    logging.getLogger("planner").setLevel(level)
    with stop_requests() as should_stop:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        try:
            work, job = pickle.loads(pipe.recv_bytes())
            with join_group(job.config, Launch(rank, size, rank, store)) as group:
                try:
                    end = work(job, group, RankCallbacks(should_stop))
                except Exception as error:
                    # At once, since telling the other ranks may wait.
                    pipe.send(RemoteFailure.of(error, f"On rank {rank}"))
                    raise
        except Exception as error:
            end = RemoteFailure.of(error, f"On rank {rank}")
        pipe.send(end)
