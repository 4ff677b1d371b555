import math
from dataclasses import replace

import pytest
import torch

from planner.support.errors import InputError
from planner.trainer import OptimizerConfig, ScheduleConfig, TrainerConfig
from planner.trainer.distributed import ProcessGroup
from planner.trainer.muon import Muon
from planner.trainer.optimization import OptimizerStep
from tests.trainer.toys import (
    Points,
    Regression,
    assert_same_run,
    assert_same_weights,
    history,
    saved,
    trainer,
)

SGD = OptimizerConfig(name="sgd", lr=0.05, weight_decay=0.01, nesterov=True)
REFERENCES = {
    SGD: lambda weights: torch.optim.SGD(weights, 0.05, 0.9, weight_decay=0.01, nesterov=True),
    OptimizerConfig(name="adam", weight_decay=0.1): lambda weights: torch.optim.Adam(
        weights, weight_decay=0.1
    ),
    OptimizerConfig(weight_decay=0.1): lambda weights: torch.optim.AdamW(weights, weight_decay=0.1),
}


@pytest.mark.parametrize("optimizer", REFERENCES, ids=lambda config: config.name)
def test_training_equals_a_plain_loop_that_leaves_out_the_bad_batches(tmp_path, optimizer):
    data, task, plain = Points(30, poisoned=[0, 13]), Regression(noisy=True), Regression(noisy=True)
    task.model[2].p = plain.model[2].p = 0
    settings = {"optimizer": optimizer, "clip_grad_norm": 1.0, "clip_grad_value": 0.3, "shuffle": False}
    for model in (task.model, plain.model):
        model[0].bias.requires_grad_(False)  # batch norm cancels it, and Adam would amplify rounding
    result = trainer(tmp_path, **settings).fit(task, data)

    reference = REFERENCES[optimizer](plain.model.parameters())
    for batch in data.stream(4):
        if batch["x"].isfinite().all():
            reference.zero_grad()
            plain.training_step(batch).loss.backward()
            torch.nn.utils.clip_grad_norm_(plain.model.parameters(), 1.0)
            torch.nn.utils.clip_grad_value_(plain.model.parameters(), 0.3)
            reference.step()
    assert result.skipped_steps == 2
    torch.testing.assert_close(saved(tmp_path)["model"], plain.model.state_dict())


def test_accumulating_or_splitting_a_batch_changes_only_rounding(tmp_path):
    data = Points(29, jitter=0.1, sizes=range(29))
    trainer(tmp_path / "whole", optimizer=SGD, batch_size=12).fit(Regression(), data)
    for name, settings in {
        "accumulated": {"batch_size": 4, "accumulate_batches": 3},
        "split": {"batch_size": 12, "max_batch_weight": 40},
    }.items():
        task = Regression()
        trainer(tmp_path / name, optimizer=SGD, **settings).fit(task, data)
        assert max(map(len, task.seen)) < 12
        assert_same_weights(tmp_path / name, tmp_path / "whole", tolerance=1e-6)


class BadSecondStep(Regression):
    def __init__(self, spoil):
        super().__init__()
        self.spoil = spoil

    def training_step(self, batch):
        step = super().training_step(batch)
        return replace(step, loss=self.spoil(step.loss)) if len(self.seen) == 2 else step


@pytest.mark.parametrize(
    "spoil",
    [lambda loss: loss + math.inf, lambda loss: loss + (loss * 0).sqrt()],
    ids=["only the loss", "only the gradient"],
)
def test_a_non_finite_step_is_skipped_counted_and_named(tmp_path, caplog, spoil):
    trainer(tmp_path, shuffle=False).fit(BadSecondStep(spoil), Points(12))
    assert "Step 2 was skipped" in caplog.text
    assert "Samples: point-4, point-5, point-6, point-7\n" in caplog.text
    assert history(tmp_path, "train/skipped_steps") == {3: 1}
    assert all(weight.isfinite().all() for weight in saved(tmp_path)["model"].values())


def test_several_in_a_row_stop_the_run(tmp_path):
    settings = {"shuffle": False, "batch_size": 1, "max_nonfinite_steps": 3}
    apart = trainer(tmp_path / "apart", **settings).fit(Regression(), Points(9, poisoned=[1, 2, 4, 5]))
    assert apart.skipped_steps == 4
    with pytest.raises(FloatingPointError, match=r"3 steps in a row, up to step 4.*point-3"):
        trainer(tmp_path / "together", **settings).fit(Regression(), Points(9, poisoned=[1, 2, 3]))


def test_weights_that_overflow_are_not_saved(tmp_path):
    with pytest.raises(FloatingPointError, match="not saved"):
        trainer(tmp_path, max_steps=1, optimizer=replace(SGD, lr=1e300)).fit(Regression(), Points(4))
    assert not list(tmp_path.glob("checkpoints/*"))


@pytest.mark.parametrize(("precision", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_half_precision_learns(tmp_path, precision, dtype):
    task, dtypes = Regression(), set()
    task.model.register_forward_hook(lambda _module, _inputs, output: dtypes.add(output.dtype))
    trainer(tmp_path, precision=precision, optimizer=SGD, max_epochs=3).fit(task, Points(40))
    losses = list(history(tmp_path, "train_epoch/loss").values())
    assert dtypes == {dtype}
    assert losses[-1] < 0.8 * losses[0]


@pytest.mark.parametrize(("has_it", "name"), [(True, "bf16"), (False, "fp32")])
def test_auto_is_bfloat16_only_where_the_processor_has_it(tmp_path, monkeypatch, caplog, has_it, name):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_it})
    caplog.set_level("INFO", "planner")
    task, dtypes = Regression(), set()
    task.model.register_forward_hook(lambda _module, _inputs, output: dtypes.add(output.dtype))
    trainer(tmp_path, precision="auto", accelerator="cpu", max_steps=2).fit(task, Points(40))
    assert dtypes == {torch.bfloat16 if has_it else torch.float32}
    assert f"Device: cpu, 1 process, in {name}." in caplog.messages


def test_fp16_lowers_its_loss_scale_without_stopping_and_resumes_with_it(tmp_path):
    data = Points(80)
    data.y *= 30
    settings = {"precision": "fp16", "max_nonfinite_steps": 2, "resume": True}
    whole = trainer(tmp_path / "whole", **settings).fit(Regression(), data)
    assert 2 < whole.skipped_steps < 12
    trainer(tmp_path / "broken", max_steps=3, **settings).fit(Regression(), data)
    assert trainer(tmp_path / "broken", **settings).fit(Regression(), data) == whole
    assert_same_weights(tmp_path / "broken", tmp_path / "whole")


def test_half_precision_weights_are_refused(tmp_path):
    task = Regression()
    task.model.half()
    with pytest.raises(InputError, match=r"trainer\.precision"):
        trainer(tmp_path).fit(task, Points(4))


@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
def test_muon_steps_as_pytorchs_does_and_leaves_the_rest_to_adamw(dtype):
    torch.manual_seed(0)
    ours, theirs = (
        [torch.ones(24, 40, requires_grad=True), torch.ones(3, 40, requires_grad=True)] for _ in "ab"
    )
    settings = {"lr": 0.01, "weight_decay": 0.1}
    muon = Muon(ours, 0.9, fused=True, **settings)
    muon.dtype = dtype
    references = [
        torch.optim.Muon(theirs[:1], momentum=0.9, adjust_lr_fn="match_rms_adamw", **settings),
        torch.optim.AdamW(theirs[1:], **settings),
    ]
    for skipped in (1.0, 0.0, 1.0, 0.0, 0.0):
        for own, other in zip(ours, theirs, strict=True):
            own.grad = other.grad = torch.randn_like(own) * (math.nan if skipped else 1)
        muon.found_inf = torch.tensor(skipped)
        muon.step()
        for reference in [] if skipped else references:
            reference.step()
    # PyTorch's iterates in bfloat16.
    assert (ours[0] - theirs[0]).norm() < 0.03 * (theirs[0] - 1).norm()
    torch.testing.assert_close(ours[1], theirs[1])


@pytest.mark.parametrize(
    ("precision", "is_native", "dtype"),
    [("fp32", False, None), ("bf16", False, None), ("fp32", True, torch.bfloat16)],
)
def test_on_a_cpu_muon_iterates_in_bfloat16_unless_that_is_emulated(monkeypatch, precision, is_native, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": is_native})
    config = TrainerConfig(precision=precision, optimizer=OptimizerConfig(name="muon"))
    updater = OptimizerStep(torch.nn.Linear(16, 16), config, ProcessGroup(torch.device("cpu")))
    assert updater.optimizer.dtype == dtype


@pytest.mark.parametrize("seed", range(4))
def test_muon_moves_matrices_together_as_it_moves_each_alone(seed):
    torch.manual_seed(seed)
    shapes = [(64, 64), (64, 64), (16, 64), (64, 16), *torch.randint(16, 40, (6, 2)).tolist()]
    together = [torch.randn(shape, dtype=torch.float64) for shape in shapes]
    together[-1] = together[-1].T  # its rows are not contiguous
    alone = [weight.clone() for weight in together]
    optimizers = [Muon(weights, 0.9, lr=0.1, fused=True) for weights in (together, *([one] for one in alone))]
    for skipped in (0.0, 1.0, 0.0):
        for scale, (one, other) in enumerate(zip(together, alone, strict=True)):
            one.grad = other.grad = torch.randn_like(one) * (math.nan if skipped else scale**3)
        for optimizer in optimizers:
            optimizer.found_inf = torch.tensor(skipped)
            optimizer.step()
    assert len(optimizers[0]._stacks[0].stacks) < len({tuple(sorted(shape)) for shape in shapes})
    torch.testing.assert_close(together, alone)


def test_pausing_changes_nothing_in_a_run(tmp_path):
    muon, cosine = OptimizerConfig(name="muon"), ScheduleConfig(name="cosine")
    settings = {
        "max_steps": 9,
        "val_check_interval": 4,
        "optimizer": muon,
        "schedule": cosine,
        "resume": True,
    }

    def fit(name, until_step=None):
        task = Regression(noisy=True, width=16)
        task.model.insert(1, torch.nn.Linear(16, 16))
        return trainer(tmp_path / name, **settings).fit(
            task, Points(20, 0.1), Points(5), until_step=until_step
        )

    fit("whole")
    ends = [fit("paused", step) for step in (0, 3, 4, 2, 20)]
    assert [end.steps for end in ends] == [0, 3, 4, 4, 9]
    assert [end.stopped_by for end in ends] == ["until_step"] * 4 + ["max_steps"]
    assert_same_run(tmp_path / "paused", tmp_path / "whole")


def test_a_run_that_is_resumed_in_fp16_starts_with_a_high_loss_scale(tmp_path):
    trainer(tmp_path, max_steps=1).fit(Regression(), Points(8))
    trainer(tmp_path, max_steps=2, precision="fp16", resume=True, accept_changed_settings=True).fit(
        Regression(), Points(8)
    )
    assert saved(tmp_path)["training"]["updater"]["loss_scale"] >= 2**15
