"""Building a plan's batches ahead of time, and moving them to the device."""

import os
import signal
import sys
from collections.abc import Callable, Generator, Mapping
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from planner.support.errors import InputError
from planner.support.workers import exit_with_parent
from planner.trainer.sampling import Plan
from planner.trainer.signals import STOP_SIGNALS

Steps = Generator[list[Any], None, None]
"""For each step, this process's batches: usually one, but there may be several or none."""

Loader = Callable[[Plan, int, torch.device], Steps]


def load_locally(plan: Plan, workers: int, device: torch.device) -> Steps:
    """Build the steps in order: in worker processes if there are any, and pinned if for a GPU."""
    loader = DataLoader(
        PlanSteps(plan),
        batch_size=None,
        collate_fn=_unchanged,
        num_workers=workers,
        pin_memory=device.type == "cuda",
        worker_init_fn=partial(_start_worker, os.getpid()),
        multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
        generator=torch.Generator(),  # else starting an epoch would draw from the model's generator
    )
    steps = iter(loader)
    try:
        for step in steps:
            if isinstance(step, InputError):
                raise step
            yield step
    finally:
        if workers:  # at exit they would only be sent SIGTERM, which they ignore
            steps._shutdown_workers()  # type: ignore[attr-defined]


class PlanSteps(Dataset):
    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    def __len__(self) -> int:
        return len(self.plan)

    def __getitem__(self, step: int) -> list[Any] | InputError:
        try:
            return self.plan[step]
        except InputError as error:
            return error  # if raised, DataLoader would bury its message in a traceback


def _unchanged(step: Any) -> Any:
    return step


def _start_worker(parent_pid: int, _worker: int) -> None:
    # These signals reach a job's every process, and the trainer needs its workers until it has saved.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    exit_with_parent(parent_pid)


def to_device(batch: Any, device: torch.device) -> Any:
    """Move anything with a `to` method, also within dictionaries, lists and tuples."""
    if hasattr(batch, "to"):
        return batch.to(device, non_blocking=device.type == "cuda")
    if isinstance(batch, Mapping):
        return {key: to_device(value, device) for key, value in batch.items()}
    if isinstance(batch, tuple | list):
        moved = [to_device(value, device) for value in batch]
        return getattr(batch, "_make", type(batch))(moved)
    return batch
