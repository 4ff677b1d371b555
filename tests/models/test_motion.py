import pytest
import torch

from planner import DefaultFeatures, Prediction, collate
from planner.models import LOSSES
from planner.models.motion import PATH_PIECES, distances, poses_along
from planner.models.route import Route
from tests.features.handmade import NOW, moved, road, straight_drive

FEATURES = DefaultFeatures()


def route_of(graph):
    return Route(graph, torch.cat([graph.lane_position, graph.lane_direction / 2], dim=1))


def test_a_constant_bend_drives_a_circle():
    lengths, radius, driven = torch.linspace(2, 12, PATH_PIECES), 40.0, torch.tensor([0.0, 1.0, 7.3, 60.0])
    angle = driven / radius
    expected = torch.stack([radius * angle.sin(), radius * (1 - angle.cos()), angle], dim=1)
    torch.testing.assert_close(poses_along(10 * lengths / radius, driven), expected, rtol=0, atol=1e-3)


def test_a_path_has_no_end():
    far = poses_along(torch.zeros(PATH_PIECES), torch.tensor([500.0]))
    assert far[0].tolist() == pytest.approx([500, 0, 0], abs=1e-3)


def test_braking_stops_a_car_and_never_reverses_it():
    driven = distances(torch.full((2, 1, 16), -2.0), torch.tensor([10.0, -0.5]), 0.5)[:, 0]
    assert (driven.diff() >= 0).all() and (driven >= 0).all()
    assert driven[:, -1].tolist() == pytest.approx([25, 0], abs=0.1)


@pytest.mark.parametrize("x", [-4.0, -3.6, -3.01, -2.99, -2.2])
def test_the_route_is_read_from_the_ego_on_wherever_it_is_between_nodes(x):
    graph = collate([FEATURES.build(moved(straight_drive(), (x, 0, 0)), road(), NOW)])
    ahead = route_of(graph).from_the_ego(graph.lane_position)
    assert ahead[0, :4, 0].tolist() == pytest.approx([1, 3, 5, 7], abs=1e-4)


def test_an_actor_is_placed_along_and_beside_the_route():
    graph = collate([FEATURES.build(straight_drive(2.0, [(6.5, 4)]), road(), NOW)])
    places = route_of(graph).places(graph.actor_history[:, -1], graph.actor_batch)[1].view(3, -1)
    torch.testing.assert_close(10 * places[:, :2], torch.tensor([[6.5, 4], [9.5, 4], [12.5, 4]]))


@pytest.mark.parametrize(("speed_mps", "lag_m"), [(9.0, 2.25), (10.0, 0), (12.0, 0)])
def test_progress_is_the_mean_lag_behind_the_expert_over_four_seconds(speed_mps, lag_m):
    graph = collate([FEATURES.build(straight_drive(10.0), road(), NOW)])
    loss = LOSSES["progress"](Prediction.of(graph.target * speed_mps / 10), graph)
    assert loss.item() == pytest.approx(lag_m, abs=1e-4)


def test_speed_and_path_errors_are_told_apart():
    graph = collate([FEATURES.build(straight_drive(), road(), NOW)])
    bends, driven = torch.full((1, PATH_PIECES), 0.5), graph.target[..., 0]
    graph.target = poses_along(bends, driven / 5)

    def errors(plan):
        return [LOSSES[name](Prediction.of(plan), graph).item() for name in ("speed", "path")]

    assert errors(graph.target) == pytest.approx([0, 0], abs=1e-4)
    assert errors(poses_along(bends, driven / 10)) == pytest.approx([0.5 - 0.025, 0], abs=1e-3)
    speed, path = errors(poses_along(-bends, driven / 5))
    assert speed < 1e-4 and path > 1
