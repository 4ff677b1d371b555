"""Building a plan's batches, and moving them to the device ahead of their step."""

from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from typing import Any

import torch

from planner.trainer.loader_workers import built_by_workers
from planner.trainer.sampling import BatchPlan

Steps = Generator[list[Any], None, None]
"""For each step, this process's batches: usually one, but there may be several or none."""

StepBuilder = Callable[[BatchPlan, int, torch.device], Steps]


def load_locally(plan: BatchPlan, workers: int, device: torch.device) -> Steps:
    """Build the steps in order: in worker processes if there are any, and pinned if for a GPU."""
    if workers:
        return built_by_workers(plan, workers, pin=device.type == "cuda")
    return (pinned_for(device, plan[step]) for step in range(len(plan)))


def prefetched(steps: Steps, device: torch.device) -> Generator[tuple[list[Any], bool], None, None]:
    """Each step on the device, and whether another follows; then empty steps, while other processes finish.

    A GPU copies the following step on a stream of its own, while it computes this one.
    """
    streams = torch.get_device_module(device)
    copying = streams.Stream()

    def fetch() -> list[Any] | None:
        step = next(steps, None)
        # The copy may reuse the memory of earlier batches, so the work on those must be over.
        copying.wait_stream(streams.current_stream())
        with streams.stream(copying):
            return to_device(step, device)

    with closing(steps):
        following = fetch()
        while True:
            streams.current_stream().wait_stream(copying)
            current, following = following, fetch()
            yield current or [], following is not None


def to_device(batch: Any, device: torch.device) -> Any:
    return _each(batch, "to", device, non_blocking=device.type == "cuda")


def pinned_for(device: torch.device, step: list[Any]) -> list[Any]:
    return _each(step, "pin_memory") if device.type == "cuda" else step


def _each(batch: Any, method: str, *arguments: Any, **options: Any) -> Any:
    """Call a method on anything that has it, also within dictionaries, lists and tuples."""
    if hasattr(batch, method):
        return getattr(batch, method)(*arguments, **options)
    if isinstance(batch, Mapping):
        return {key: _each(value, method, *arguments, **options) for key, value in batch.items()}
    if isinstance(batch, tuple | list):
        parts = [_each(value, method, *arguments, **options) for value in batch]
        return getattr(batch, "_make", type(batch))(parts)
    return batch
