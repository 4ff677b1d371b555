import pytest
import torch
from torch import nn

from planner.support.errors import InputError
from planner.trainer import OptimizerConfig, Step, Task
from tests.trainer.toys import Points, Regression, assert_same_weights, saved, trainer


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
    torch.save(checkpoint, tmp_path / "old/checkpoints/last.pt")
    with pytest.raises(InputError, match=r"Resume with trainer\.optimizer\.matrices_only=false"):
        fit("old", 4, matrices_only=True)
    fit("old", 4)
    assert_same_weights(tmp_path / "old", tmp_path / "whole")
