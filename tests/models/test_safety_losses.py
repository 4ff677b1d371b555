import pytest
import torch

from planner import DefaultFeatures, Prediction, collate
from planner.models.safety_losses import collision, off_road, time_to_collision
from planner.scene.map_builder import build_map
from tests.features.handmade import NOW, road, straight_drive


def shifted(graph, left_m):
    plan = (graph.target + torch.tensor([0.0, left_m, 0.0])).requires_grad_()
    return plan, Prediction.of(plan)


def graph_of(cars=(), lane_map=None):
    return collate([DefaultFeatures().build(straight_drive(2.0, cars), lane_map or road(), NOW)])


@pytest.mark.parametrize(("left_m", "cost"), [(0.0, 0), (-0.7, 0), (4.0, 0), (6.0, 1.25)])
def test_off_road_costs_the_distance_past_a_lanes_play(left_m, cost):
    graph = graph_of()
    assert off_road(shifted(graph, left_m)[1], graph).item() == pytest.approx(cost, abs=0.01)


def test_collision_pushes_the_plan_away_from_a_car_alongside():
    graph = graph_of([(1.461, 4)])
    assert collision(shifted(graph, 1.0)[1], graph).item() == 0
    plan, prediction = shifted(graph, 2.5)
    loss = collision(prediction, graph)
    assert loss.item() == pytest.approx(0.5 + (2.297 + 2) / 2 - 1.5, abs=0.01)
    loss.backward()
    assert (plan.grad[0, :8, 1] > 0).all()


def test_time_to_collision_slows_a_plan_that_closes_on_the_car_ahead_but_not_one_that_is_caught_up():
    def cost(term, car_m, faster_mps):
        graph, faster = graph_of([(1.461 + car_m, 0)]), torch.tensor(faster_mps, requires_grad=True)
        ahead_m = faster * 0.5 * torch.arange(1, 17)
        loss = term(Prediction.of(graph.target + torch.nn.functional.pad(ahead_m[:, None], (0, 2))), graph)
        return loss.item(), torch.autograd.grad(loss, faster)[0].item()

    assert cost(collision, 9.4, 1.0) == (0, 0)
    assert min(cost(time_to_collision, 9.4, 1.0)) > 0
    assert cost(time_to_collision, 9.4, 0.5) == cost(time_to_collision, -9.4, -1.0) == (0, 0)


@pytest.mark.parametrize("term", [off_road, collision, time_to_collision])
@pytest.mark.parametrize(
    ("cars", "lane_map"), [((), build_map("none")), ([(1.461, 1)], road((0.0, 3.0, 0.0)))]
)
def test_empty_scenes_and_the_experts_own_faults_cost_nothing(term, cars, lane_map):
    graph = graph_of(cars, lane_map)
    plan, prediction = shifted(graph, 0.0)
    loss = term(prediction, graph)
    loss.backward()
    assert loss.item() == 0
    assert plan.grad.isfinite().all()
