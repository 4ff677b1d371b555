"""What the compiler is given. tests/cli/test_compiled_recipe.py runs the code that Inductor makes of it."""

import logging
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from planner import DefaultFeatures, Model, train
from planner.learning.compiled_losses import typical_batches
from planner.learning.task import PlanningTask, loss_terms
from planner.models.layers import sum_into
from planner.models.padding import Padding, shapes_of
from planner.trainer import ScheduleConfig, TrainerConfig
from planner.trainer.compiling import compiled
from tests.learning.networks import NETWORKS, Scenes, task_of
from tests.trainer.toys import assert_same_weights

BATCHES = [[0], [0, 0], [1, 2, 3], [4, 5, 6, 7], [8, 0, 9, 10], [11, 12, 13, 0]]


@pytest.fixture
def graphs(monkeypatch):
    """Those that are traced. They run as they are."""
    traced = []

    def backend(graph, _):
        traced.append(graph)
        return graph.forward

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend, fullgraph=True))
    return traced


def outcome(task, batch):
    step = task.training_step(batch)
    weights = list(task.model.parameters())
    return step.size, step.loss, step.logs, torch.autograd.grad(step.loss, weights, materialize_grads=True)


def assert_compiles_to_the_same(task, scenes, batches):
    batches = [scenes.batch(indices) for indices in batches]
    expected = [outcome(task, batch) for batch in batches]
    task.typical_batches = partial(typical_batches, scenes, TrainerConfig(batch_size=4))
    with compiled(task):
        for batch, wanted in zip(batches, expected, strict=True):
            torch.testing.assert_close(outcome(task, batch), wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_one_static_graph_gives_the_losses_and_gradients_of_any_batch(name, graphs):
    task = task_of(name)
    task.model.eval()  # what dropout draws depends on the shape
    too_large = range(20)
    assert_compiles_to_the_same(task, Scenes(task.model.features), [*BATCHES, too_large])
    [graph] = graphs
    inputs = [node.meta["example_value"] for node in graph.graph.find_nodes(op="placeholder")]
    assert {type(length) for value in inputs for length in value.shape} == {int}


@pytest.mark.parametrize("name", NETWORKS)
def test_padding_has_one_shape_and_leaves_each_samples_metrics(name):
    task = task_of(name)
    scenes = Scenes(task.model.eval().features)
    batches = [scenes.batch(indices) for indices in BATCHES]
    padding = Padding([shapes_of(batch) for batch in batches])
    for batch in batches:
        padded = padding(batch)
        assert padding.fits(batch) and shapes_of(padded) == padding.shapes
        plain, longer = (task.validation_step(each).metric_inputs for each in (batch, padded))
        for metric, (values, counted, by_agent) in plain.items():
            more, more_counted, _ = longer[metric]
            if by_agent:
                real, expected = more[more_counted & (padded.actor_batch < batch.num_graphs)], values[counted]
            else:
                real, expected = (more[: len(values)], more_counted[: len(values)]), (values, counted)
            torch.testing.assert_close(real, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_a_padded_batch_is_a_graph_whose_edges_stay_within_their_samples(seed):
    scenes, random = Scenes(DefaultFeatures()), np.random.default_rng(seed)
    batches = [scenes.batch(random.integers(len(scenes), size=size)) for size in (40, 40, 25, 1)]
    padding = Padding([shapes_of(batch) for batch in batches])
    for padded in map(padding, batches):
        for nodes in ("actor", "lane"):
            assert padded[f"{nodes}_batch"].equal(torch.repeat_interleave(padded[f"{nodes}_ptr"].diff()))
        assert padded.actor_ptr.diff().min() > 0
        for key in ("lane_to_lane", "lane_to_actor", "actor_to_lane", "actor_to_actor"):
            source, destination = key.split("_to_")
            assert padded[f"{source}_batch"][padded[key][0]].equal(
                padded[f"{destination}_batch"][padded[key][1]]
            )


class Pooled(Model):
    def __init__(self, norm):
        super().__init__(DefaultFeatures())
        self.encode, self.norm, self.head = nn.Linear(2, 4), norm, nn.Linear(4, 48)

    def forward(self, graph):
        actors = self.norm(self.encode(graph.actor_position))
        return self.head(sum_into(actors, graph.actor_batch, graph.num_graphs)).view(-1, 16, 3)


class Centred(nn.Module):
    def forward(self, rows):
        return rows - rows.mean(dim=0)


class ByCount(nn.Module):
    def forward(self, rows):
        return rows / rows.size(0)


class ByCountFromZero(nn.Module):
    """As it starts, neither its result nor its gradient shows the count."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.zeros(()))

    def forward(self, rows):
        return self.gain.square() * rows / rows.size(0)


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, rows):
        self.seen += self.training * rows.size(0)
        return rows + 0 * torch.rand(())


def still_zero(prediction, graph):
    return (prediction.likeliest - 1e6).relu().mean()


def mean_of_the_batch(prediction, graph):
    return prediction.likeliest.square().mean()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("norm", "losses", "changed"),
    [
        (partial(nn.BatchNorm1d, 4), {}, "statistics"),
        (Centred, {}, "losses"),
        (ByCount, {}, "losses"),
        (ByCountFromZero, {}, "gradients"),
        (Counting, {}, "statistics"),
        (nn.Identity, {"own": mean_of_the_batch}, "losses"),
        (nn.Identity, {"own": still_zero}, "losses"),
    ],
)
def test_what_would_count_the_padding_in_is_compiled_without_it(norm, losses, changed, graphs, caplog):
    torch.manual_seed(0)
    task = PlanningTask(Pooled(norm()), loss_terms(Pooled, losses))
    with caplog.at_level(logging.INFO):
        assert_compiles_to_the_same(task, Scenes(task.model.features), BATCHES[2:])
    assert f"padding would change the {changed}" in caplog.text and len(graphs) == 1


def test_dropout_is_no_obstacle_and_trying_it_leaves_the_model_and_the_generator_alone(caplog):
    task = PlanningTask(Pooled(nn.Dropout()), loss_terms(Pooled, {}))
    task.typical_batches = partial(typical_batches, Scenes(task.model.features), TrainerConfig(batch_size=4))
    before = torch.get_rng_state()
    with caplog.at_level(logging.INFO):
        task.compile()
    assert "cannot be padded" not in caplog.text and torch.get_rng_state().equal(before)
    assert task.model.training and all(weight.grad is None for weight in task.model.parameters())


class Editing(Pooled):
    def __init__(self, features):
        super().__init__(nn.Identity())

    def forward(self, graph):
        plans = super().forward(graph)
        graph.ego_motion[:, 1:] = 0
        return plans


def test_a_model_may_edit_one_array_of_its_batch_after_it_has_read_another(town_cache, tmp_path):
    assert (
        train(town_cache, tmp_path, model=Editing, trainer=TrainerConfig(batch_size=4, max_steps=1)).steps
        == 1
    )


class WithDropout(Pooled):
    def __init__(self, features):
        super().__init__(nn.Dropout())


@pytest.mark.slow
def test_a_compiled_training_resumes_exactly(town_cache, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "code"))
    for name, steps in (("whole", 6), ("parts", 3), ("parts", 6)):
        torch.compiler.reset()
        config = TrainerConfig(
            compile=True, batch_size=8, max_steps=steps, resume=True, schedule=ScheduleConfig(name="constant")
        )
        train(town_cache, tmp_path / name, model=WithDropout, trainer=config)
    assert any((tmp_path / "code").rglob("*.so"))
    assert_same_weights(tmp_path / "whole", tmp_path / "parts")
