import time

import pytest
import torch

from planner.trainer import OptimizerConfig, Step, TrainerConfig, merge_metrics
from planner.trainer.distributed import ProcessGroup
from planner.trainer.optimization import OptimizerStep
from planner.trainer.step_log import BatchLog, StepLog
from planner.trainer.throughput import LOADER_WAIT, Throughput
from tests.trainer.toys import Points, Regression, assert_same_weights, history, trainer

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]


def test_the_gpu_follows_the_cpu(tmp_path):
    for accelerator in ("cpu", "cuda"):
        settings = {"accelerator": accelerator, "tf32": False, "loader_workers": 1}
        result = trainer(tmp_path / accelerator, **settings).fit(
            Regression(), Points(40, poisoned=[3]), Points(7)
        )
        assert result.skipped_steps == 1
    assert_same_weights(tmp_path / "cpu", tmp_path / "cuda", tolerance=1e-5)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_learns_across_a_resume(tmp_path, precision):
    settings = {"accelerator": "cuda", "precision": precision, "optimizer": OptimizerConfig(lr=0.02)}
    for epochs in (1, 4):
        trainer(tmp_path, max_epochs=epochs, resume=True, **settings).fit(Regression(noisy=True), Points(80))
    losses = list(history(tmp_path, "train_epoch/loss").values())
    assert losses[-1] < losses[0]


def test_a_step_never_waits_for_the_device():
    group, model = ProcessGroup(torch.device("cuda")), Regression(noisy=True).model.cuda()
    updater, step_log = (
        OptimizerStep(model, TrainerConfig(precision="fp16", clip_grad_norm=1), group),
        StepLog(group, 3),
    )
    inputs = torch.randn(8, 4, device="cuda")
    try:
        for step in range(3):
            updater.start_step()
            loss = model(inputs).square().mean()
            updater.backward(loss, 8)
            step_log.add(step, updater.finish_step(8, 1e-3, None), [BatchLog.of(Step(loss, 8))])
            torch.cuda.set_sync_debug_mode("error")  # the first step sets up the optimiser's state
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert step_log.take_recent(1e-3)["train/loss"] > 0


def test_merging_leaves_on_two_devices():
    assert merge_metrics([{"a": torch.tensor(1.0).cuda()}, {"a": torch.tensor(3)}]) == {"a": 2}


def test_waiting_for_the_loader_counts_only_once_the_device_is_idle():
    def slow_steps():
        while True:
            time.sleep(0.01)
            yield

    meter, matrix = Throughput(ProcessGroup(torch.device("cuda")), 0, None), torch.rand(8192, 8192).cuda()
    steps, waits = meter.timed(slow_steps()), []
    for products in (40, 0):
        for _ in range(products):
            matrix @ matrix
        next(steps)
        meter.count(1)
        torch.cuda.synchronize()
        waits.append(meter.take_recent()[LOADER_WAIT])
    assert waits[0] < 0.01 and waits[1] > 0.2
