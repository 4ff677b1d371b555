"""The process group of a run: its collectives, and how an error gets from one process to another."""

import atexit
import os
import socket
import traceback
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from planner.support.errors import InputError
from planner.support.launcher import Launch, launched
from planner.support.workers import usable_cores
from planner.trainer.config import TrainerConfig
from planner.trainer.devices import device_id, require_own_gpus, take_device

T = TypeVar("T")

# The others wait this long while rank 0 runs `Task.evaluate`. A dead process is noticed at once.
_TIMEOUT = timedelta(hours=12)
_ERROR_TIMEOUT = timedelta(seconds=20)
_COUNT_SLOTS = 8


class PeerError(RuntimeError):
    """Another process of the run failed; the message holds its traceback."""


def in_process_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def is_main_process() -> bool:
    """Whether this is rank 0, or the only process. It can be asked before, during and after training."""
    if in_process_group():
        return dist.get_rank() == 0
    return (launch := launched()) is None or launch.rank == 0


def gather(tensor: torch.Tensor, group: Any = None) -> list[torch.Tensor]:
    """Every rank's tensor, in rank order, each in its own shape and dtype, on this one's device.

    All ranks of `group` must call it. Without a process group the list holds this tensor alone.
    No gradient flows through the result. It can serve as torchmetrics' `dist_sync_fn`.
    """
    tensor = tensor.detach()
    if not in_process_group():
        return [tensor]
    layouts: list[Any] = [None] * dist.get_world_size(group)
    dist.all_gather_object(layouts, (tuple(tensor.shape), tensor.dtype), group)
    lengths = [torch.Size(shape).numel() * dtype.itemsize for shape, dtype in layouts]

    # Sent as bytes, since backends lack some dtypes and want one length from all.
    device = "cuda" if dist.get_backend(group) == "nccl" else "cpu"
    sent = torch.zeros(max(*lengths, 1), dtype=torch.uint8, device=device)
    sent[: tensor.nbytes].view(tensor.dtype).view(tensor.shape).copy_(tensor)
    received = [torch.empty_like(sent) for _ in layouts]
    dist.all_gather(received, sent, group)
    return [
        data[:length].view(dtype).reshape(shape).to(tensor.device)
        for data, length, (shape, dtype) in zip(received, lengths, layouts, strict=True)
    ]


class ProcessGroup:
    """The processes of one run, which may be just one.

    Decisions travel over a Gloo group of their own, so agreeing on one never waits for a GPU.
    Every exchange on it begins with a `sum_counts` of the same shape. A process that raises joins the
    next one, whichever that is, and so hands its error to the others instead of leaving them waiting.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.rank = dist.get_rank() if in_process_group() else 0
        self.size = dist.get_world_size() if in_process_group() else 1
        self.is_main = self.rank == 0
        self._gloo = dist.new_group(backend="gloo", timeout=_TIMEOUT) if self.size > 1 else None
        self._error_received = False

    def sum_counts(self, *counts: int) -> list[int]:
        """The sum of each count over all processes."""
        if self.size == 1:
            return [int(count) for count in counts]
        slots = torch.tensor([0, *counts, *[0] * (_COUNT_SLOTS - 1 - len(counts))], dtype=torch.int64)
        dist.all_reduce(slots, group=self._gloo)
        failures, *sums = slots.tolist()
        if failures:
            self._error_received = True
            raise next(error for error in self._all_gather(None) if error)
        return sums[: len(counts)]

    def barrier(self) -> None:
        self.sum_counts()

    def all_gather(self, value: T) -> list[T]:
        """Every process's value, in rank order."""
        self.barrier()
        return self._all_gather(value) if self.size > 1 else [value]

    def gather(self, value: T) -> list[T]:
        """Every process's value on rank 0, and nothing on the others."""
        self.barrier()
        if self.size == 1:
            return [value]
        values: Any = [None] * self.size if self.is_main else None
        dist.gather_object(value, values, 0, self._gloo)
        return values or []

    def local_size(self) -> int:
        """How many of the processes are on this machine."""
        return self.all_gather(socket.gethostname()).count(socket.gethostname())

    def own_cores(self) -> int:
        """This process's share of the machine. Processes divide the cores, unless a launcher gave each its own."""
        host, cores = (
            socket.gethostname(),
            os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0},
        )
        sharing = sum(
            name == host and bool(cores & theirs) for name, theirs in self.all_gather((host, cores))
        )
        return max(usable_cores() // sharing, 1)

    def broadcast(self, value: T) -> T:
        """Rank 0's value."""
        self.barrier()
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, 0, self._gloo)
        return box[0]

    def all_reduce(self, tensor: torch.Tensor) -> None:
        """Sum a tensor over all processes, in place and on the device."""
        if self.size > 1:
            dist.all_reduce(tensor)

    @torch.no_grad()
    def broadcast_tensors(self, tensors: Iterable[torch.Tensor]) -> None:
        """Overwrite tensors with rank 0's, in one message for each dtype."""
        if self.size == 1:
            return
        by_dtype = defaultdict(list)
        for tensor in tensors:
            by_dtype[tensor.dtype].append(tensor)
        for alike in by_dtype.values():
            flat = torch.cat([tensor.reshape(-1) for tensor in alike])
            dist.broadcast(flat.view(torch.uint8), 0)
            for tensor, part in zip(alike, flat.split([each.numel() for each in alike]), strict=True):
                tensor.copy_(part.view(tensor.shape))

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """An error raised inside, on any process, is raised on all."""
        try:
            yield
            self.barrier()
        except Exception as error:
            if self.size > 1 and not self._error_received:
                with suppress(RuntimeError):  # the others are gone, or stuck in the task's own collective
                    self._send_error(error)
            raise
        if self._gloo is not None:
            dist.destroy_process_group(self._gloo)

    def _send_error(self, error: Exception) -> None:
        slots = torch.tensor([1, *[0] * (_COUNT_SLOTS - 1)])
        dist.all_reduce(slots, group=self._gloo, async_op=True).wait(_ERROR_TIMEOUT)
        trace = "".join(traceback.format_exception(error))
        is_input = isinstance(error, InputError)
        self._all_gather(
            InputError(str(error)) if is_input else PeerError(f"Rank {self.rank} failed:\n{trace}")
        )

    def _all_gather(self, value: Any) -> list[Any]:
        values = [None] * self.size
        dist.all_gather_object(values, value, self._gloo)
        return values


@contextmanager
def join_group(config: TrainerConfig, launch: Launch | None = None) -> Iterator[ProcessGroup]:
    """Join the process group that exists or that a launcher describes, or else work alone."""
    launch = launch or launched()
    # Whoever made the group may have chosen already, as Ray Train does.
    chosen = in_process_group() and torch.cuda.is_initialized()
    device = take_device(config, launch.local_rank if launch and not chosen else None)
    if launch and not in_process_group():
        # Left open: torchrun's store cannot serve a second group, and a script may go on to `test`.
        backend = "nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, launch.meeting_point, rank=launch.rank, world_size=launch.size)
        atexit.register(_leave_group)
    group = ProcessGroup(device)
    with group.failing_together():
        require_own_gpus(group.all_gather(device_id(device)))
        if group.size > 1 and dist.get_backend() == "nccl":
            _check_nccl(group)
        yield group


def _check_nccl(group: ProcessGroup) -> None:
    """NCCL connects at its first message, which would otherwise come after all the caching."""
    try:
        group.all_reduce(probe := torch.ones((), device=group.device))
        probe.item()
    except dist.DistBackendError as error:
        raise InputError(
            f"The GPUs cannot reach each other ({' '.join(str(error).split())}). Under Slurm, add "
            "--gpu-bind=none; in Docker, --shm-size=1g. NCCL_DEBUG=INFO tells more."
        ) from error


def _leave_group() -> None:
    if in_process_group():
        dist.destroy_process_group()
