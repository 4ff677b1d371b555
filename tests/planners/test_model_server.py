"""Joining the batches of several workers, and dealing the prediction out again."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
import torch

from planner import (
    DefaultFeatures,
    FeatureBuilder,
    FeatureSet,
    ScenarioFilter,
    Simulation,
    load_episodes,
    load_model,
    model_input,
)
from planner.models.model import model_class, predict
from planner.planners.serving import ModelServer, ServedModel, _joined
from tests.conftest import ROOT

SHARES = slice(0, 2), slice(2, 3), slice(3, 5)


@pytest.fixture(scope="module")
def observations(town):
    return Simulation(load_episodes(town, ScenarioFilter(limit_total_scenarios=5, shuffle=True))).reset()


class Counts(FeatureBuilder):
    def build(self, history, lane_map):
        return {"rows": np.arange(len(history.objects.track) % 5), "rows_in_batch": np.ones(2, np.int64)}


@dataclass(frozen=True)
class Confusing(FeatureSet):
    """Its names end as those of indices do."""

    def encode(self, moment):
        count = 1 + len(moment.history.objects.track) % 4
        names = "speed", "speed_batch", "actor_ptr", "lane_position"
        return {name: np.arange(count) for name in names} | {"lane_to_lane": np.zeros((2, count), np.int64)}


@pytest.mark.parametrize("features", [DefaultFeatures(), DefaultFeatures(extra=(Counts(),)), Confusing()])
def test_joined_batches_are_the_batch_of_all_their_samples(observations, features):
    parts = [model_input(features, observations[share]).to_dict() for share in SHARES]
    whole = model_input(features, observations).to_dict()
    torch.testing.assert_close(_joined(parts), whole, rtol=0, atol=0)


def through_a_server(model, graphs, forecasts):
    """Each graph's prediction or error, and the sizes of the batches that the model saw."""
    requests, sizes, outcomes = [], [], []
    for graph, wanted in zip(graphs, forecasts, strict=True):
        with pytest.raises(TypeError):  # there is no reply yet
            ServedModel(model.features, ask=requests.append).predict(graph, wanted)
    model.register_forward_pre_hook(lambda _, given: sizes.append(given[0].num_graphs))
    for graph, reply in zip(graphs, ModelServer({"": model})(requests), strict=True):
        sent = pickle.loads(pickle.dumps(reply))
        try:
            outcomes.append(ServedModel(model.features, ask=lambda _, sent=sent: sent).predict(graph, False))
        except ArithmeticError as error:
            outcomes.append(error)
    return outcomes, sizes[:]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_one_batch_serves_all_and_each_gets_its_own_rows(checkpoint, observations, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    model, served = load_model(checkpoint), load_model(checkpoint).to(device)
    graphs = [model_input(model.features, observations[share]) for share in SHARES]
    predictions, sizes = through_a_server(served, graphs, [False, True, True])
    assert sizes == [5]
    for index, (graph, prediction) in enumerate(zip(graphs, predictions, strict=True)):
        alone = predict(model, graph)
        wanted = (alone.trajectories, alone.logits, alone.actor_futures if index else None)
        torch.testing.assert_close(prediction[:3], wanted, rtol=0, atol=1e-3 if device == "cpu" else 0.05)


def test_an_error_goes_to_the_worker_whose_batch_causes_it(checkpoint, observations):
    model = load_model(checkpoint)
    graphs = [model_input(model.features, observations[share]) for share in SHARES]
    graphs[1].ego_motion[:] = -7
    model.register_forward_hook(lambda _, given, output: 1 / 0 if given[0].ego_motion.eq(-7).any() else None)
    (first, second, third), sizes = through_a_server(model, graphs, [False] * 3)
    assert sizes == [5, 2, 1, 2] and len(first.logits) == len(third.logits) == 2
    assert isinstance(second, ZeroDivisionError) and "test_model_server.py" in second.__notes__[0]


def test_features_that_batch_in_their_own_way_are_run_as_they_come(observations):
    from planner.support.plugins import load

    source = ROOT / "examples/own_features.py"
    model = model_class(f"{source}:DeepSet")(load(f"{source}:Neighbours", "features")())
    graphs = [model_input(model.features, observations[share]) for share in SHARES]
    graphs[0].halved = torch.ones(2, dtype=torch.bfloat16)  # which NumPy lacks
    predictions, sizes = through_a_server(model, graphs, [True] * 3)
    assert sizes == [2, 1, 2]
    for graph, prediction in zip(graphs, predictions, strict=True):
        assert prediction.trajectories.equal(predict(model, graph).trajectories)
