import numpy as np
import pytest
import torch
from torch import nn

from planner.support.errors import InputError
from planner.trainer import OptimizerConfig, ScheduleConfig, Step, Task
from tests.trainer.ranks import run_on
from tests.trainer.toys import (
    Points,
    Regression,
    assert_same_run,
    assert_same_weights,
    history,
    saved,
    trainer,
)


class Zoo(Task):
    """Every kind of parameter, all ones. Each gets `slope` as its gradient."""

    def __init__(self, slope):
        model = self.model = nn.Module()
        model.queries = nn.Parameter(torch.empty(16, 16))
        model.table, model.tied = nn.Embedding(16, 16), nn.Linear(16, 16)
        model.tied.weight = model.table.weight
        model.norm, model.linear, model.conv = nn.LayerNorm((16, 16)), nn.Linear(16, 16), nn.Conv1d(16, 16, 3)
        model.attention, model.gru = nn.MultiheadAttention(16, 2, add_bias_kv=True), nn.GRU(16, 16)
        for parameter in model.parameters():
            nn.init.ones_(parameter)
        self.slope = slope

    def training_step(self, batch):
        return Step(self.slope * sum(each.sum() for each in self.model.parameters()), 4)


MATRICES = {"linear.weight", "attention.in_proj_weight", "attention.out_proj.weight"}
MATRICES |= {"gru.weight_ih_l0", "gru.weight_hh_l0"}


@pytest.mark.parametrize("name", ["adam", "adamw", "sgd", "muon"])
def test_matrices_only_decays_the_layers_weights_alone(tmp_path, name):
    task, optimizer = Zoo(slope=0), OptimizerConfig(name=name, weight_decay=0.5, matrices_only=True)
    trainer(tmp_path, optimizer=optimizer).fit(task, Points(4))
    moved = {key for key, weight in task.model.named_parameters() if (weight != 1).any()}
    assert moved == MATRICES | {"conv.weight"}


def test_matrices_only_leaves_tables_and_free_parameters_to_adamw(tmp_path):
    muon, adamw = Zoo(slope=1), Zoo(slope=1)
    for name, task in {"muon": muon, "adamw": adamw}.items():
        trainer(tmp_path / name, optimizer=OptimizerConfig(name=name, matrices_only=True)).fit(
            task, Points(4)
        )
    differ = {
        key for key, own in muon.model.named_parameters() if not own.equal(adamw.model.get_parameter(key))
    }
    assert differ == MATRICES


def test_a_checkpoint_from_before_matrices_only_resumes_without_it_and_says_so(tmp_path):
    def fit(name, steps, **optimizer):
        settings = {"max_steps": steps, "resume": True, "optimizer": OptimizerConfig(**optimizer)}
        trainer(tmp_path / name, **settings).fit(Regression(), Points(8))

    fit("whole", 4)
    fit("old", 2)
    checkpoint = saved(tmp_path / "old")
    del checkpoint["training"]["settings"]["trainer.optimizer.matrices_only"]
    del checkpoint["training"]["run_ids"]
    for key in ("names", "groups", "other"):
        del checkpoint["training"]["updater"][key]
    torch.save(checkpoint, tmp_path / "old/checkpoints/last.pt")
    with pytest.raises(InputError, match=r"Resume with trainer\.optimizer\.matrices_only=false"):
        fit("old", 4, matrices_only=True)
    fit("old", 4)
    assert_same_weights(tmp_path / "old", tmp_path / "whole")


def test_a_name_without_a_branch_is_not_adam(tmp_path):
    object.__setattr__(optimizer := OptimizerConfig(), "name", "lion")
    with pytest.raises(AssertionError, match="lion"):
        trainer(tmp_path, optimizer=optimizer).fit(Regression(), Points(4))


def having(**methods):
    """A regression whose model has these methods, and a frozen bias."""
    task = Regression(width=16)
    task.model = type("Own", (nn.Sequential,), methods)(*task.model)
    task.model[0].bias.requires_grad_(False)
    return task


def two_groups(model):
    return [
        {"params": model[0].parameters(), "lr": 0.002, "weight_decay": 0.5},
        {"params": model[2].weight},
        {"params": [model[2].bias], "lr": 0.05},
    ]


class Slowing(torch.optim.RMSprop):
    """It is not fused, and counts its steps in its groups."""

    def step(self):
        for group in self.param_groups:
            group["count"] = group.get("count", 0) + 1
            group["alpha"] = 1 - 1 / (1 + group["count"])
        super().step()


def slowing(model, config):
    return Slowing(two_groups(model), lr=config.lr)


OWN = {"groups": {"parameter_groups": two_groups}, "optimizer": {"make_optimizer": slowing}}
WARMING = {
    "optimizer": OptimizerConfig(lr=0.01),
    "schedule": ScheduleConfig(warmup_steps=8),
    "shuffle": False,
}


@pytest.mark.parametrize("own", OWN)
def test_a_models_own_choice_equals_a_plain_loop_that_leaves_out_the_bad_batches(tmp_path, own):
    data, task, plain = Points(24, poisoned=[0, 13]), having(**OWN[own]), having()
    assert trainer(tmp_path, **WARMING).fit(task, data).skipped_steps == 2

    kind = Slowing if own == "optimizer" else torch.optim.AdamW
    reference = kind(two_groups(plain.model), lr=0.01, weight_decay=0)
    for step, batch in enumerate(data.stream(4)):
        for group, peak in zip(reference.param_groups, (0.002, 0.01, 0.05), strict=True):
            group["lr"] = peak * (step + 1) / 8
        if batch["x"].isfinite().all():
            reference.zero_grad()
            plain.training_step(batch).loss.backward()
            reference.step()
    torch.testing.assert_close(task.model.state_dict(), plain.model.state_dict())
    assert history(tmp_path, "train/lr") == {6: pytest.approx(0.05 * 6 / 8)}


def fit_own(folder, own, until_step=None, batch_size=4):
    return trainer(folder, max_steps=6, resume=True, batch_size=batch_size, **WARMING).fit(
        having(**OWN[own]), Points(24, poisoned=[5]), until_step=until_step
    )


@pytest.mark.parametrize("own", OWN)
def test_a_models_own_choice_resumes_exactly_and_no_other_takes_its_state(tmp_path, own):
    fit_own(tmp_path / "whole", own)
    for step in (1, 3, None):
        fit_own(tmp_path / "paused", own, step)
    assert_same_run(tmp_path / "paused", tmp_path / "whole")
    for other in ({}, *(methods for name, methods in OWN.items() if name != own)):
        with pytest.raises(InputError, match="custom optimiser was"):
            trainer(tmp_path / "paused", resume=True).fit(having(**other), Points(24))


def test_the_state_follows_parameters_that_come_in_another_order(tmp_path):
    def fit(name, steps, order):
        task = having(parameter_groups=lambda model: [{"params": list(model.parameters())[::order]}])
        trainer(tmp_path / name, max_steps=steps, resume=True).fit(task, Points(8))

    fit("whole", 4, 1)
    fit("paused", 2, 1)
    fit("paused", 4, -1)
    assert_same_weights(tmp_path / "paused", tmp_path / "whole")


@pytest.mark.slow
def test_two_processes_follow_one_with_a_models_own_optimizer(tmp_path):
    results = run_on(2, fit_own, tmp_path / "two", "optimizer", None, 2)
    assert [result.skipped_steps for result in results] == [1, 1]
    fit_own(tmp_path / "one", "optimizer")
    assert_same_weights(tmp_path / "two", tmp_path / "one", tolerance=1e-6)


def test_matrices_only_applies_within_a_models_groups(tmp_path):
    task = having(parameter_groups=lambda model: [{"params": model.parameters(), "weight_decay": 0.5}])
    task.training_step = lambda batch: Step(0 * task.model(batch["x"]).sum(), 4)
    trainer(tmp_path, optimizer=OptimizerConfig(lr=0.1, matrices_only=True)).fit(task, Points(4))
    before = having().model[2]
    torch.testing.assert_close(task.model[2].weight, before.weight * 0.95)
    assert task.model[2].bias.equal(before.bias)


@pytest.mark.parametrize(
    ("method", "returned", "message"),
    [
        ("parameter_groups", lambda model: None, "list of dictionaries"),
        ("parameter_groups", lambda model: model.parameters(), "list of dictionaries"),
        ("parameter_groups", lambda model: {"params": model.parameters()}, "list of dictionaries"),
        ("parameter_groups", lambda model: two_groups(model)[:2], "2.bias in no group"),
        (
            "parameter_groups",
            lambda model: [*two_groups(model), {"params": model[2].bias}],
            "2.bias more than",
        ),
        ("parameter_groups", lambda model: [{"params": model.named_parameters()}], "holds a tuple"),
        ("parameter_groups", lambda model: [{"params": model.parameters(), "rate": 1}], "not rate"),
        ("parameter_groups", lambda model: [{"params": model.parameters(), "lr": -1}], "lr=-1"),
        ("make_optimizer", lambda model, _: [torch.optim.SGD(model.parameters())], "Optimizer, not list"),
        ("make_optimizer", lambda model, _: torch.optim.SGD(model[2].parameters()), "0.weight in no group"),
        (
            "make_optimizer",
            lambda model, _: torch.optim.SGD(having().model.parameters()),
            "none of the model's",
        ),
        ("make_optimizer", lambda model, _: torch.optim.LBFGS(model.parameters()), "closure"),
    ],
)
def test_a_wrong_return_value_gets_a_plain_message(tmp_path, method, returned, message):
    with pytest.raises(InputError, match=rf"Own\.{method}\(\).*{message}"):
        trainer(tmp_path).fit(having(**{method: returned}), Points(4))


def test_a_state_that_no_checkpoint_could_load_is_refused_at_the_first_step(tmp_path):
    class WithNumpy(torch.optim.SGD):
        def step(self):
            self.param_groups[0]["size"] = np.sqrt(2)

    task = having(make_optimizer=lambda model, _: WithNumpy(model.parameters()))
    with pytest.raises(InputError, match=r"WithNumpy keeps numpy"):
        trainer(tmp_path).fit(task, Points(12))
    assert len(task.seen) == 1


def test_momentum_cannot_be_cycled_where_there_is_none(tmp_path):
    task = having(make_optimizer=lambda model, _: torch.optim.Adagrad(model.parameters()))
    with pytest.raises(InputError, match=r"momentum_range.*Adagrad has neither"):
        trainer(tmp_path, schedule=ScheduleConfig(name="one_cycle", momentum_range=(0.8, 0.9))).fit(
            task, Points(4)
        )
