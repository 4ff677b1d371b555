import json

import numpy as np
import pytest
import torch

from planner import DevkitFeatures, Prediction, collate, load_model
from planner.devkit.checkpoint import devkit_weights
from planner.learning.task import PlanningTask
from planner.models import LOSSES, METRICS
from tests.devkit.samples import real_vectors, standin_vectors

NO_LANES, NO_AGENTS, ORDINARY = "f52ba493c2e47c28", "62bc6a9ed6a4db1f", "19e6fb6342c63e0e"


@pytest.fixture
def model(shared):
    return load_model(shared / "golden/model/small.ckpt")


def batch_of(vectors):
    return collate([DevkitFeatures().graph(sample) for sample in vectors])


def standin_batch(shared, tokens):
    return batch_of(standin_vectors(shared, token) for token in tokens)


def assert_within(ours, theirs, share, name=""):
    np.testing.assert_allclose(ours.detach(), theirs, rtol=0, atol=share * np.abs(theirs).max(), err_msg=name)


def loss_of(model, graph, name="devkit_imitation"):
    return PlanningTask(model, {name: (1.0, LOSSES[name])}).training_step(graph).loss


def test_the_real_batch_gives_the_devkits_outputs_and_gradients(shared, model):
    golden, graph = np.load(shared / "golden/model/real-batch.npz"), batch_of(real_vectors(shared))
    output = model(graph)
    assert_within(output, golden["prediction"], 1e-4)
    measured = {name: METRICS[name](Prediction.of(output), graph) for name in DevkitFeatures.metrics[-4:]}
    for name in measured:
        assert_within(measured[name].mean(), golden[name], 1e-4, name)

    loss = loss_of(model, graph)
    assert_within(loss, golden["loss"], 1e-4)
    loss.backward()
    gradients = devkit_weights(model, {name: weight.grad for name, weight in model.named_parameters()})
    assert {f"grad/{name}" for name in gradients} == {key for key in golden if key.startswith("grad/")}
    for name, gradient in gradients.items():
        assert_within(gradient, golden[f"grad/{name}"], 1e-3, name)

    assert_within(loss_of(model, graph, "devkit_decay"), golden["loss_weight_decay_objective"], 1e-4)
    graph.loss_weight = torch.tensor([1.0, 3.0])
    assert_within(loss_of(model, graph), golden["loss_stationary_weight_3"], 1e-4)


@pytest.mark.slow
def test_stand_in_samples_give_the_devkits_outputs_alone_and_in_batches(shared, model):
    golden = json.loads((shared / "golden/model/standin.json").read_text())
    sound = [golden["batches"][name] for name in ("all_with_lanes", "no_agents_first", "no_agents_last")]
    with torch.no_grad():
        for case in [*golden["single"].values(), *sound]:
            graph = standin_batch(shared, case["tokens"])
            assert_within(model(graph), case["prediction"], 1e-4)
            assert_within(loss_of(model, graph), case["loss"], 1e-4)


@pytest.mark.parametrize("tokens", [(NO_LANES, ORDINARY), (ORDINARY, NO_LANES)])
def test_a_sample_without_lanes_leaves_the_rest_of_its_batch_alone(shared, model, tokens):
    single = json.loads((shared / "golden/model/standin.json").read_text())["single"]
    output = model(standin_batch(shared, tokens))
    assert_within(output, [single[token]["prediction"][0] for token in tokens], 1e-4)
    output.sum().backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


def test_bf16_stays_near_fp32_over_thousands_of_pairs(shared, model):
    graph = batch_of(real_vectors(shared)[1:])
    with torch.no_grad():
        exact = model(graph).numpy()
        with torch.autocast("cpu", torch.bfloat16):
            assert_within(model(graph).float(), exact, 0.05)
