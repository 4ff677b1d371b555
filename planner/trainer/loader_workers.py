"""Processes that build batches. They send them over sockets, so no shared memory can run out."""

import io
import os
import pickle
import signal
import socket
import sys
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import islice
from multiprocessing.connection import Connection
from typing import Any

import torch
from torch import Tensor

from planner.support.processes import Child, RemoteFailure, Supervisor
from planner.support.randomness import seed_generators
from planner.trainer.sampling import BatchPlan

_STEPS_AHEAD = 2  # besides the one that each worker holds ready
_LENGTH_BYTES = 8
_SOCKET_BYTES = 1 << 20
_START_METHOD: Any = "fork" if sys.platform == "linux" else "spawn"


def built_by_workers(plan: BatchPlan, count: int, pin: bool) -> Generator[list[Any], None, None]:
    """The plan's steps in order. A thread receives them, straight into pinned memory if asked."""
    if before_workers := getattr(plan.samples, "_before_workers", None):
        before_workers()
    # Pinning memory from a new thread would otherwise open a context on the first GPU.
    own_gpu = partial(torch.cuda.set_device, torch.cuda.current_device()) if pin else None
    with Supervisor[Child]() as supervisor, ExitStack() as stack:
        workers = supervisor.start(
            Child(_build, plan, range(first, len(plan), count), method=_START_METHOD)
            for first in range(min(count, len(plan)))
        )
        sockets = [stack.enter_context(_socket_of(worker.channel)) for worker in workers]
        receiver = ThreadPoolExecutor(1, initializer=own_gpu)
        try:
            asked = (receiver.submit(_receive, sockets[step % count], pin) for step in range(len(plan)))
            coming = deque(islice(asked, _STEPS_AHEAD))
            for step in range(len(plan)):
                coming.extend(islice(asked, 1))
                yield _checked(coming.popleft(), workers[step % count])
        finally:
            for worker in workers:  # which ends the thread's wait
                worker.send_signal(signal.SIGKILL)
            receiver.shutdown(cancel_futures=True)


def _checked(received: Future, worker: Child) -> list[Any]:
    try:
        step = received.result()
    except EOFError:
        raise ChildProcessError(f"A loader worker {worker.cause_of_death()}.") from None
    if isinstance(step, RemoteFailure):
        raise step.exception()
    return step


def _build(connection: Connection, plan: BatchPlan, steps: range) -> None:
    """It admits no stop signal: those reach a job's every process, and the trainer needs this until it has saved."""
    torch.set_num_threads(1)
    seed_generators(int(plan.seeds[0]), plan.rank, steps[0])
    channel = _socket_of(connection)
    os.register_at_fork(after_in_child=channel.close)
    channel.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
    try:
        for step in steps:
            _send(channel, plan[step])
    except Exception as error:
        _send(channel, RemoteFailure.of(error, "In a loader worker"))


def _socket_of(connection: Connection) -> socket.socket:
    """Unlike a connection, a socket can fill a tensor in one call."""
    return socket.fromfd(connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM)


def _send(channel: socket.socket, value: Any) -> None:
    """A pickle that leaves out the tensors, and then their bytes."""
    pickler = _Pickler(outline := io.BytesIO())
    pickler.dump(value)
    channel.sendall(outline.tell().to_bytes(_LENGTH_BYTES) + outline.getvalue())
    for tensor in pickler.left_out:
        channel.sendall(_bytes_of(tensor))


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.left_out: list[Tensor] = []

    def persistent_id(self, part: Any) -> Any:
        is_dense = type(part) is Tensor and part.layout == torch.strided and part.is_contiguous()
        if not (is_dense and part.is_cpu and part.numel()) or part.requires_grad:
            return None
        self.left_out.append(part)
        return tuple(part.shape), part.dtype


def _receive(channel: socket.socket, pin: bool) -> Any:
    length = int.from_bytes(_filled(bytearray(_LENGTH_BYTES), channel))
    return _Unpickler(io.BytesIO(_filled(bytearray(length), channel)), channel, pin).load()


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, channel: socket.socket, pin: bool) -> None:
        super().__init__(file)
        self.channel, self.pin = channel, pin

    def persistent_load(self, layout: Any) -> Tensor:
        tensor = torch.empty(layout[0], dtype=layout[1], pin_memory=self.pin)
        _filled(_bytes_of(tensor), self.channel)
        return tensor


def _filled(buffer: Any, channel: socket.socket) -> Any:
    rest = memoryview(buffer)
    while rest:
        if not (count := channel.recv_into(rest, 0, socket.MSG_WAITALL)):
            raise EOFError
        rest = rest[count:]
    return buffer


def _bytes_of(tensor: Tensor) -> memoryview:
    return tensor.as_strided([tensor.numel()], [1]).view(torch.uint8).numpy().data
