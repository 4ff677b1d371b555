"""What the processes of one run say to each other."""

import atexit
import os
import traceback
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from planner.support.errors import InputError

T = TypeVar("T")

# The others wait this long while rank 0 runs `Task.evaluate`. A dead process is noticed at once.
_PATIENCE = timedelta(hours=12)
_LAST_WORDS = timedelta(seconds=20)
_TALLY_SLOTS = 8


class PeerError(RuntimeError):
    """Another process of the run failed; the message holds its traceback."""


def in_process_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def under_torchrun() -> bool:
    return all(name in os.environ for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR"))


def is_main_process() -> bool:
    """Whether this is rank 0, or the only process. It can be asked before, during and after training."""
    if in_process_group():
        return dist.get_rank() == 0
    return not under_torchrun() or int(os.environ["RANK"]) == 0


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


class Team:
    """The processes of one run, which may be just one.

    Decisions travel over a CPU channel of their own, so agreeing on one never waits for a GPU.
    Every exchange on it begins with a tally of the same form. A process that raises joins the
    next tally, whichever that is, and so hands its error to the others instead of leaving them waiting.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.rank = dist.get_rank() if in_process_group() else 0
        self.size = dist.get_world_size() if in_process_group() else 1
        self.is_main = self.rank == 0
        self._channel = dist.new_group(backend="gloo", timeout=_PATIENCE) if self.size > 1 else None
        self._told = False

    def tally(self, *counts: int) -> list[int]:
        """The sum of each count over all processes."""
        if self.size == 1:
            return [int(count) for count in counts]
        slots = torch.tensor([0, *counts, *[0] * (_TALLY_SLOTS - 1 - len(counts))], dtype=torch.int64)
        dist.all_reduce(slots, group=self._channel)
        failures, *sums = slots.tolist()
        if failures:
            self._told = True
            raise next(error for error in self._all_gather(None) if error)
        return sums[: len(counts)]

    def share(self, value: T) -> list[T]:
        """Every process's value, in rank order."""
        self.tally()
        return self._all_gather(value) if self.size > 1 else [value]

    def from_main(self, value: T) -> T:
        """Rank 0's value."""
        self.tally()
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, 0, self._channel)
        return box[0]

    def add_up(self, tensor: torch.Tensor) -> None:
        """Sum a tensor over all processes, in place and on the device."""
        if self.size > 1:
            dist.all_reduce(tensor)

    @torch.no_grad()
    def copy_from_main(self, tensors: Iterable[torch.Tensor]) -> None:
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
            self.tally()
        except Exception as error:
            if self.size > 1 and not self._told:
                with suppress(RuntimeError):  # the others are gone, or stuck in the task's own collective
                    self._announce(error)
            raise
        if self._channel is not None:
            dist.destroy_process_group(self._channel)

    def _announce(self, error: Exception) -> None:
        slots = torch.tensor([1, *[0] * (_TALLY_SLOTS - 1)])
        dist.all_reduce(slots, group=self._channel, async_op=True).wait(_LAST_WORDS)
        trace = "".join(traceback.format_exception(error))
        is_input = isinstance(error, InputError)
        self._all_gather(
            InputError(str(error)) if is_input else PeerError(f"Rank {self.rank} failed:\n{trace}")
        )

    def _all_gather(self, value: Any) -> list[Any]:
        values = [None] * self.size
        dist.all_gather_object(values, value, self._channel)
        return values


def uses_cuda(accelerator: str) -> bool:
    if accelerator == "cuda" and not torch.cuda.is_available():
        raise InputError("trainer.accelerator=cuda, but PyTorch finds no GPU.")
    return accelerator != "cpu" and torch.cuda.is_available()


@contextmanager
def join_team(accelerator: str, init_method: str | None = None) -> Iterator[Team]:
    """Join the process group that exists or that the environment describes, or else work alone."""
    device = _own_device() if uses_cuda(accelerator) else torch.device("cpu")
    if not in_process_group() and (init_method or under_torchrun()):
        # Left open: torchrun's store cannot serve a second group, and a script may go on to `test`.
        dist.init_process_group(
            "nccl" if device.type == "cuda" else "gloo",
            init_method=init_method,
            rank=int(os.environ["RANK"]),
            world_size=int(os.environ["WORLD_SIZE"]),
        )
        atexit.register(_leave_group)
    team = Team(device)
    with team.failing_together():
        yield team


def _leave_group() -> None:
    if in_process_group():
        dist.destroy_process_group()


def _own_device() -> torch.device:
    # Whoever made the group may have chosen already, as Ray Train does.
    chosen = in_process_group() and torch.cuda.is_initialized()
    if "LOCAL_RANK" in os.environ and not chosen:
        index, count = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
        if index >= count:
            raise InputError(
                f"There are more training processes than GPUs ({count}). "
                "Lower trainer.devices, or set trainer.accelerator=cpu."
            )
        torch.cuda.set_device(index)
    return torch.device("cuda", torch.cuda.current_device())
