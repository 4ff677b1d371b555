"""One pass over validation or test data, in which every sample counts once."""

from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext
from typing import Any

import torch

from planner.support.errors import InputError
from planner.support.progress import Advance, progress
from planner.trainer.aggregation import WeightedMeans, flatten, join, read_rows, scalar, step_values
from planner.trainer.config import TrainerConfig
from planner.trainer.data_loaders import Loader
from planner.trainer.distributed import ProcessGroup
from planner.trainer.loading import prefetched
from planner.trainer.metric_sync import MetricSet
from planner.trainer.runtime import autocast
from planner.trainer.task import Step, Task


class Interrupted(Exception):
    """A stop was requested during the pass. Raised on all processes at once."""


def progress_on_main(group: ProcessGroup, label: str, total: int | None) -> AbstractContextManager[Advance]:
    return progress(label, total) if group.is_main else nullcontext(lambda *_, **__: None)


def run_step(step: Callable[[Any], Step], batch: Any, config: TrainerConfig, device: torch.device) -> Step:
    with autocast(config, device):
        result = step(batch)
    if not isinstance(result, Step):
        raise InputError(f"{step.__qualname__} must return a Step, but returned {type(result).__name__}.")
    return result


@torch.no_grad()
def evaluate(
    task: Task,
    loader: Loader | None,
    split: str,
    config: TrainerConfig,
    group: ProcessGroup,
    on_step: Callable[[], bool],
) -> dict[str, float]:
    """The task's metrics under flat names such as `val/loss`, the same on every process.

    `on_step` is called after each step, and says whether to give the pass up.
    """
    modes = {module: module.training for module in task.model.modules()}
    task.model.eval()
    try:
        measured = _measure(task, loader, on_step) if loader else {}
        task.prepare_evaluation(group, on_step)
        scores = flatten(task.evaluate()) if group.is_main else {}
    finally:
        for module, training in modes.items():
            module.training = training
    [scores] = read_rows([{name: scalar(value, name) for name, value in scores.items()}])
    return flatten(join([measured, group.broadcast(scores)]), f"{split}/")


def _measure(task: Task, loader: Loader, on_step: Callable[[], bool]) -> dict[str, float]:
    split, config, group = loader.split, loader.config, loader.group
    metrics = MetricSet(task.metrics, group)
    sizes, rows = [], []
    with closing(prefetched(loader.steps(), group.device)) as steps:
        for batches, more in steps:
            for batch in batches:
                step = run_step(task.validation_step, batch, config, group.device)
                if step.size:
                    sizes.append(int(step.size))
                    rows.append(step_values(step))
                    metrics.update(step.metric_inputs)
            any_more, any_stop = group.sum_counts(more, on_step())
            if any_stop:
                raise Interrupted
            if not any_more:
                break

    means = WeightedMeans()
    for part in group.all_gather(list(zip(read_rows(rows), sizes, strict=True))):
        for values, size in part:
            means.add(values, size)
    if not means.totals:
        raise InputError(f"The {split} data gave no samples.")

    values = metrics.compute()
    for name, trace in metrics.failures.items():
        if f"{config.monitor}/".startswith(f"{split}/{name}/"):
            raise RuntimeError(f"Metric {name!r} failed, and it is trainer.monitor:\n{trace}")
    return join([means.take(), values])
