"""Forecasts with several modes, and metrics over agents."""

import pytest
import torch
from torch import nn

from planner import DefaultFeatures, InputError, Model, ObjectKind, PolylineFeatures, Prediction, collate
from planner.learning.task import PlanningTask, loss_terms
from planner.models.example_scenes import Size, example_sample
from planner.models.losses import forecast
from planner.models.model import predict
from planner.trainer import Trainer, TrainerConfig


class Forecasting(Model):
    """Mode 0 is 1 m from the origin throughout. Mode 1 is 5 m away at first, and from the third step on it."""

    def __init__(self, features, logits=True):
        super().__init__(features)
        modes = torch.zeros(2, features.future_poses, 2)
        modes[0, :, 0], modes[1, :2, 1] = 1, 5
        self.modes, self.logits = nn.Parameter(modes), nn.Parameter(torch.zeros(2)) if logits else None

    def forward(self, graph):
        actors, plans = graph.actor_track.shape, graph.target[:, None]
        logits = None if self.logits is None else self.logits.expand(*actors, 2)
        return Prediction(
            plans, plans[..., 0, 0], self.modes.expand(*actors, -1, -1, -1), actor_logits=logits
        )


def scenes(features, *agents):
    """For each sample, each agent's y and the steps at which the log has it there."""
    graph = collate([example_sample(features, Size(len(some), 1, 1)) for some in agents], features)
    graph.actor_future.zero_()
    graph.actor_future_valid.zero_()
    future, valid = graph.actor_future.flatten(0, -3), graph.actor_future_valid.flatten(0, -2)
    valid[graph.actor_ptr[:-1]] = True
    rows = (graph.actor_track.flatten() > 0).nonzero()[:, 0]
    for row, (y, steps) in zip(rows, [agent for some in agents for agent in some], strict=True):
        future[row, :, 1], valid[row, steps] = y, True
        graph.actor_kind.view(-1)[row] = ObjectKind.VEHICLE
    return graph


def measure(folder, model, batches, datasets=(), **metrics):
    task = PlanningTask(model, loss_terms(Forecasting, {}), metrics, datasets=datasets)
    return Trainer(TrainerConfig(accelerator="cpu"), folder).test(task, batches)


@pytest.mark.parametrize("features", [DefaultFeatures(), PolylineFeatures()])
def test_metrics_are_those_of_the_nearest_end_and_means_over_agents(tmp_path, features):
    gap, early, far, unseen = (0, [0, 3]), (0, [0, 1]), (-3, [4]), (0, [])
    batches = [scenes(features, []), scenes(features, [gap, early, unseen], [far])]
    batches[0].dataset, batches[1].dataset = torch.tensor([0]), torch.tensor([0, 1])

    def steps(prediction, graph):
        return graph.actor_future_valid.sum(dim=-1)

    def actors(prediction, graph):
        return torch.ones(graph.num_graphs) * graph.num_graphs

    found = measure(tmp_path, Forecasting(features), batches, ["a", "b"], steps=steps, actors=actors)
    expected = {
        "agent_min_ade": (2.5 + 1 + 3) / 3,
        "agent_min_fde": (0 + 1 + 3) / 3,
        "agent_miss_rate": 1 / 3,
        "a/agent_min_fde": 0.5,
        "b/agent_min_fde": 3,
        "steps": 5 / 3,
        "actors": (1 + 2 + 2) / 3,
    }
    assert {name: found[f"test/{name}"] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("features", [DefaultFeatures(), PolylineFeatures()])
def test_objects_that_cannot_move_do_not_flatter_a_forecast(tmp_path, features):
    graph = scenes(features, [(-3, [4]), (0, [4])])
    graph.actor_kind.view(-1)[2] = ObjectKind.TRAFFIC_CONE
    found = measure(tmp_path, Forecasting(features), [graph])
    assert (found["test/agent_min_fde"], found["test/agent_miss_rate"]) == (3, 1)


def test_the_loss_trains_the_nearest_mode_and_its_logit():
    model, graph = Forecasting(DefaultFeatures()), scenes(DefaultFeatures(), [(0, [0, 3])])
    graph.actor_future_valid[0] = False
    forecast(predict(model, graph), graph).sum().backward()
    assert not model.modes.grad[0].any() and model.modes.grad[1, 0, 1] > 0
    assert model.logits.grad[1] < 0 < model.logits.grad[0]


def test_planners_get_the_likeliest_mode():
    model = Forecasting(PolylineFeatures())
    model.logits.data[1] = 1
    graph = scenes(model.features, [(0, [0])], [])
    assert predict(model, graph).likeliest_futures.equal(
        model.modes[1].expand(*graph.actor_track.shape, -1, -1)
    )


def test_modes_need_logits():
    with pytest.raises(InputError, match=r"actor_logits must have the shape \[2, 2\]"):
        predict(Forecasting(DefaultFeatures(), logits=False), scenes(DefaultFeatures(), [(0, [0])]))
