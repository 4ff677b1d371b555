from itertools import permutations

import numpy as np
import pytest
import shapely
import torch
from torch_geometric.data import Batch

from planner import DefaultFeatures, InputError, LaneGCN, Prediction, RouteGCN, SceneGraph, collate
from planner.learning.task import PlanningTask
from planner.models import LOSSES, METRICS, layers
from planner.scene.map_builder import BlockSpec, LaneSpec, build_map
from planner.trainer import Trainer, TrainerConfig
from tests.features.handmade import FRAMES, NOW, road, straight_drive

FEATURES = DefaultFeatures()
CARS = [(10, 0), (3, 4), (-20, 0)]


def errors(prediction, graph, step_s):
    graph.pose_step_s = step_s
    return {name: METRICS[name](prediction, graph) for name in DefaultFeatures.metrics}


@pytest.fixture(scope="module")
def samples():
    def build(cars, lane_map, features=FEATURES):
        return features.build(straight_drive(8.0 + len(cars), cars), lane_map, NOW)

    no_edges = build(CARS, road(), DefaultFeatures(lane_radius_m=1.5))
    no_edges |= {"lane_to_lane": np.empty((2, 0), np.int64), "lane_relation": np.empty(0, np.int64)}
    return {
        "both": build(CARS, road()),
        "no agents": build([], road()),
        "no lanes": build(CARS, build_map("none")),
        "neither": build([], build_map("none")),
        "no edges": no_edges,
    }


@pytest.fixture(params=[LaneGCN, RouteGCN])
def model(request):
    torch.manual_seed(0)
    return request.param(FEATURES, width=16, lane_width=8, lane_blocks=2).eval()


def task_of(model):
    return PlanningTask(model, {name: (weight, LOSSES[name]) for name, weight in model.loss_weights.items()})


def assert_batch_equals_each_alone(model, batch):
    together, alone = model(collate(batch)), [model(collate([sample])) for sample in batch]
    for joined, parts in zip(together[:3], zip(*(one[:3] for one in alone), strict=True), strict=True):
        torch.testing.assert_close(joined, torch.cat(parts), rtol=1e-4, atol=1e-4)
    model.zero_grad()
    task_of(model).training_step(collate(batch)).loss.backward()
    assert [
        name for name, p in model.named_parameters() if p.grad is None or not p.grad.isfinite().all()
    ] == []


@pytest.mark.slow
def test_empty_and_full_samples_mix_in_every_order(model, samples):
    for order in permutations(["both", "no agents", "no lanes", "neither"]):
        assert_batch_equals_each_alone(model, [samples[name] for name in order])


@pytest.mark.parametrize("names", [["neither"] * 3, ["neither"], ["both", "no edges"], ["no edges"]])
def test_a_batch_may_be_all_empty_or_end_without_edges(model, samples, names):
    assert_batch_equals_each_alone(model, [samples[name] for name in names])


def test_the_plan_depends_on_lanes_and_on_agents(model, samples):
    plans = [
        model(collate([sample | {"ego_motion": samples["both"]["ego_motion"]}])).trajectories
        for sample in samples.values()
    ]
    assert min((plans[0] - other).abs().max() for other in plans[1:]) > 1e-3


def test_collate_gives_what_pytorch_geometric_gives(samples):
    graphs = [
        SceneGraph(**{k: torch.from_numpy(v.copy()) for k, v in sample.items()})
        for sample in samples.values()
    ]
    theirs, ours = (
        Batch.from_data_list(graphs, follow_batch=["actor_position"]),
        collate(list(samples.values())),
    )
    for key in samples["both"]:
        assert torch.equal(ours[key], theirs[key]), key
    assert torch.equal(ours.actor_batch, theirs.actor_position_batch)
    assert torch.equal(ours.actor_ptr, theirs.actor_position_ptr)


def test_masked_steps_add_nothing_to_a_loss_or_metric(model):
    graph = collate([FEATURES.build(straight_drive(cars=CARS), road(), FRAMES - 32)])
    assert graph.target_valid.sum() == 6
    prediction = model(graph)

    def measure():
        return {name: LOSSES[name](prediction, graph) for name in LOSSES} | errors(prediction, graph, 0.5)

    before = measure()
    graph.target[~graph.target_valid], graph.actor_future[~graph.actor_future_valid] = 1e3, 1e3
    torch.testing.assert_close(measure(), before, rtol=0, atol=0)


def test_errors_of_a_known_plan(samples):
    graph = collate([samples["both"]])
    drifting = graph.target.clone()
    drifting[..., 1] += 1.25 * torch.arange(1, 17)
    drifting[..., 2] += 2 * torch.pi + 0.1
    measured = errors(
        Prediction(torch.stack([graph.target, drifting], 1), torch.tensor([[0.0, 1.0]])), graph, 0.5
    )
    expected = {
        "ade": 10.625,
        "fde": 20,
        "ahe": 0.1,
        "fhe": 0.1,
        "miss_rate": 1,
        "min_ade": 0,
        "constant_velocity_ade": 0,
    }
    assert {name: value.item() for name, value in measured.items()} == pytest.approx(expected, abs=1e-4)


def test_weights_that_are_cast_together_give_what_autocast_gives(model, samples):
    graph, results = collate(list(samples.values())), []
    for run in (model, model._predict):
        with torch.autocast("cpu", torch.bfloat16):
            prediction = run(graph)[:3]
        gradients = torch.autograd.grad(sum(part.sum() for part in prediction), list(model.parameters()))
        results.append([*prediction, *gradients])
    torch.testing.assert_close(*results, rtol=0, atol=0)
    assert isinstance(model.route_encoder.weight, torch.nn.Parameter)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_bfloat16_stays_near_float32(model, samples, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    graph = collate(list(samples.values()))
    exact = task_of(model).training_step(graph).loss.item()
    with torch.autocast(device, torch.bfloat16):
        loss = task_of(model.to(device)).training_step(graph.to(device)).loss
    loss.backward()
    assert loss.item() == pytest.approx(exact, rel=0.05)
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_what_a_node_hears_is_added_up_in_float32_under_bfloat16(monkeypatch):
    """A GPU adds row by row in the rows' own type, and in bf16 loses a third of 2,000 equal terms."""
    added = []
    monkeypatch.setattr(layers, "sum_into", lambda rows, *_: added.append(rows.dtype) or rows[:1])
    pairs = torch.stack([torch.arange(5), torch.zeros(5, dtype=torch.long)])
    with torch.autocast("cpu", torch.bfloat16):
        layers.PairAttention(8, 8, 2)(torch.ones(5, 8), torch.ones(1, 8), pairs, torch.ones(5, 8).bfloat16())
    assert set(added) == {torch.float32}


def test_the_future_does_not_reach_the_prediction(model, samples):
    graph = collate([samples["both"]])
    seen = model(graph)
    graph.target, graph.actor_future = torch.rand_like(graph.target), torch.rand_like(graph.actor_future)
    graph.target_valid, graph.actor_future_valid = ~graph.target_valid, ~graph.actor_future_valid
    torch.testing.assert_close(model(graph), seen, rtol=0, atol=0)


@pytest.mark.parametrize("radius_m", [-30.0, 15.0, 1e4])
@pytest.mark.parametrize("node_m", [2.0, 6.0])
def test_a_route_gcn_that_predicts_no_bend_keeps_to_its_lane(radius_m, node_m):
    angle = np.linspace(-10, 45, 56) / radius_m
    line = shapely.LineString(radius_m * np.column_stack([np.sin(angle), 1 - np.cos(angle)]))
    lane = LaneSpec(1, np.array(line.coords), line.buffer(2), block=(10, False))
    lane_map = build_map("bend", [lane], [BlockSpec(10, lane.polygon)])
    model = RouteGCN(features := DefaultFeatures(lane_node_m=node_m)).eval()
    for weight in (*model.path_head[-1].parameters(), *model.speed_head[-1].parameters()):
        torch.nn.init.zeros_(weight)
    plan = model(collate([features.build(straight_drive(4.0, route=(10,)), lane_map, NOW)])).likeliest[0]
    plan = plan.detach().numpy()
    assert line.project(shapely.Point(plan[-1, :2])) == pytest.approx(10 + 32, abs=1)
    assert shapely.distance(line, shapely.points(plan[:, :2])).max() < 0.15 * node_m


def test_bad_settings_are_refused_by_name():
    with pytest.raises(InputError, match=r"model\.width=30"):
        LaneGCN(FEATURES, width=30)
    with pytest.raises(InputError, match=r"model\.lane_width=64.*at most model.width, 32"):
        LaneGCN(FEATURES, width=32, lane_width=64)


def test_validation_averages_only_over_the_samples_that_count(model, tmp_path):
    whole, short, none = (
        FEATURES.build(straight_drive(), road(), frame) for frame in (NOW, FRAMES - 12, FRAMES - 1)
    )
    graph = collate([whole, short, none])
    each = errors(model(graph), graph, 0.5)["ade"].tolist()
    measured = Trainer(TrainerConfig(accelerator="cpu"), tmp_path).test(task_of(model), [graph])
    assert measured["test/ade"] == pytest.approx((each[0] + each[1]) / 2)
    assert measured["test/whole_ade"] == pytest.approx(each[0])
