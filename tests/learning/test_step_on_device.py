"""A whole training step takes nothing from the CPU but its batch, and gives nothing back."""

from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch

from planner import Cache, Perturbation
from planner.learning.compiled_losses import typical_batches
from planner.learning.samples import CachedSamples
from planner.models.padding import Padding, shapes_of
from planner.trainer import OptimizerConfig, TrainerConfig
from planner.trainer.compiling import compiled
from planner.trainer.distributed import ProcessGroup
from planner.trainer.loading import to_device
from planner.trainer.optimization import OptimizerStep
from planner.trainer.runtime import autocast, kernel_settings
from planner.trainer.step_log import BatchLog, StepLog
from tests.learning.networks import NETWORKS, Scenes, task_of
from tests.trainer.meta import META, Crossings

CUDA = torch.device("cuda")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def settings(optimizer="muon", **others):
    return TrainerConfig(optimizer=OptimizerConfig(name=optimizer), clip_grad_norm=1, **others)


class Stepper:
    def __init__(self, task, config, device):
        group = ProcessGroup(device)
        self.task, self.log = task, StepLog(group, 1)
        self.precision = nullcontext if device == META else partial(autocast, config, device)
        self.updater = OptimizerStep(task.model.to(device), config, group)

    def __call__(self, batch):
        self.updater.start_step()
        with self.precision():
            step = self.task.training_step(batch)
        logs = [BatchLog.of(step)]
        self.updater.backward(step.loss, step.size)
        self.log.add(0, self.updater.finish_step(step.size, 1e-3, None), logs)
        return logs[0].values["loss"]


@pytest.mark.parametrize(
    ("name", "optimizer"), [*((name, "muon") for name in NETWORKS), ("default", "adamw"), ("default", "sgd")]
)
def test_on_the_meta_device(name, optimizer):
    task = task_of(name)
    batch = to_device(Scenes(task.model.features).batch(range(4)), META)
    step = Stepper(task, settings(optimizer, precision="fp16"), META)
    with Crossings():
        step(batch)  # sets up the optimiser's state
    with Crossings() as crossings:
        losses = step(batch), step(Padding([shapes_of(batch)])(batch))
    assert crossings.on_cpu == crossings.read_back == [] and all(loss.is_meta for loss in losses)


def test_a_cached_batch_reaches_the_meta_device_whole(town_cache):
    samples = CachedSamples(Cache(town_cache), np.arange(8), Perturbation())
    with Crossings() as crossings:
        batch = to_device(samples.batch(np.arange(8), np.arange(8)), META)
        loss = Stepper(task_of("default"), settings(), META)(batch)
    assert crossings.read_back == [] and loss.is_meta
    assert all(value.is_meta for _, value in batch.items() if isinstance(value, torch.Tensor))


@needs_gpu
@pytest.mark.cuda
@pytest.mark.parametrize("name", NETWORKS)
def test_on_a_gpu_no_step_waits(name):
    task, config = task_of(name), settings(precision="bf16")
    batch = to_device(Scenes(task.model.features).batch(range(4)), CUDA)
    step = Stepper(task, config, CUDA)
    try:
        for _ in range(3):
            loss = step(Padding([shapes_of(batch)])(batch))
            torch.cuda.set_sync_debug_mode("error")
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@needs_gpu
@pytest.mark.cuda
@pytest.mark.timeout(600)
def test_on_a_gpu_replayed_graphs_give_the_uncompiled_losses():
    config, losses = settings(batch_size=4, tf32=False), []
    for is_compiled in (False, True):
        task = task_of("default")
        scenes, step = Scenes(task.model.eval().features), Stepper(task, config, CUDA)
        if is_compiled:
            task.typical_batches = partial(typical_batches, scenes, config)
        with kernel_settings(config, CUDA), compiled(task, cuda_graphs=True):
            batches = (scenes.batch(range(first, first + 4)) for first in range(8))
            losses.append([step(to_device(batch, CUDA)) for batch in batches])
    torch.testing.assert_close(*losses, rtol=1e-2, atol=0)
