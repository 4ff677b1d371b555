from dataclasses import replace

import numpy as np
import pytest

from planner import DefaultFeatures, InputError, LightStatus, ObjectKind
from planner.features.actors import EGO_KIND
from planner.features.lanes import CONNECTOR, LANE_FLAGS, ON_ROUTE, STOP_LINE, lane_relations
from planner.scene.map_builder import build_map
from tests.features.handmade import NOW, assert_same_sample, moved, road, straight_drive

FEATURES = DefaultFeatures()


def node_at(sample, x, y):
    (node,) = np.flatnonzero(np.hypot(*(sample["lane_position"] - (x, y)).T) < 0.01)
    return node


def senders(sample, node, relation):
    edges = sample["lane_to_lane"][
        :, (sample["lane_relation"] == relation) & (sample["lane_to_lane"][1] == node)
    ]
    return sorted(np.round(sample["lane_position"][edges[0]].astype(float), 2).tolist())


def test_lanes_are_cut_into_two_metre_nodes_with_all_their_relations():
    sample = FEATURES.build(straight_drive(), road(), NOW)
    assert len(sample["lane_position"]) == 10 + 10 + 5 + 5
    np.testing.assert_allclose(np.hypot(*sample["lane_direction"].T), 2)
    node = node_at(sample, 7, 0)
    assert senders(sample, node, 0) == [[9, 0]]
    assert senders(sample, node, 1) == [[5, 0]]
    assert senders(sample, node, 2) == [[10.6, -0.8], [11, 0]]  # two hops ahead, on both branches
    assert senders(sample, node, 7) == [[-9, 0]]  # eight hops behind
    assert senders(sample, node, 8) == [[7, 4]]
    assert senders(sample, node, 9) == []
    assert senders(sample, node_at(sample, 7, 4), 9) == [[7, 0]]


def test_nodes_carry_route_lights_limits_and_stop_lines():
    sample = FEATURES.build(straight_drive(lights=[(3, LightStatus.RED)]), road(), NOW)

    def flags(x, y):
        return set(np.flatnonzero(sample["lane_flags"][node_at(sample, x, y)]))

    assert flags(1, 4) == {ON_ROUTE}
    assert flags(11, 0) == {ON_ROUTE, CONNECTOR, LightStatus.RED}
    assert flags(10.6, -0.8) == {CONNECTOR, LightStatus.UNKNOWN}
    assert STOP_LINE in flags(9, 0) - flags(7, 0)
    assert sample["lane_speed_limit"][[node_at(sample, 1, 0), node_at(sample, 1, 4)]].tolist() == [12, 0]


@pytest.mark.parametrize(("route", "end"), [((10, 20), (19, 0)), ((10, 30), (15.4, -7.2)), ((10,), (9, 0))])
def test_the_route_ahead_takes_the_branch_that_the_route_takes(route, end):
    sample = FEATURES.build(straight_drive(route=route), road(), NOW)
    nodes = sample["route_nodes"][0]
    assert nodes[0] == node_at(sample, -1, 0)
    assert nodes[nodes >= 0][-1] == node_at(sample, *end)


def test_walks_that_fork_often_are_all_found():
    nodes = 12
    links = np.array(
        [(a, b, 0) for a in range(nodes) for b in ((a * 2) % nodes, (a * 2 + 1) % nodes)]
    ).T.copy()
    edges, relation = lane_relations(nodes, links, np.array([1, 3, 4]))
    step = np.zeros((nodes, nodes), int)
    step[links[0], links[1]] = 1
    for k, hops in enumerate((1, 3, 4)):
        assert (
            sorted(edges[:, relation == 2 * k + 1].T.tolist())
            == np.argwhere(np.linalg.matrix_power(step, hops)).tolist()
        )


def test_the_nearest_agents_are_kept_and_gaps_in_their_tracks_are_masked():
    scene = straight_drive(cars=[(30, 0), (-5, 4), (12, 0), (500, 0)])
    frame = np.repeat(np.arange(len(scene)), 4)
    scene = replace(
        scene, objects=scene.objects.where((scene.objects.track != 2) | ((frame > 15) & (frame < 32)))
    )
    sample = DefaultFeatures(max_agents=2).build(scene, road(), NOW)
    assert sample["actor_position"].tolist() == [[0, 0], [-5, 4], [12, 0]]
    assert sample["actor_kind"].tolist() == [EGO_KIND, ObjectKind.VEHICLE, ObjectKind.VEHICLE]
    assert sample["actor_history_valid"].sum(axis=1).tolist() == [21, 21, 5]
    assert sample["actor_future_valid"].sum(axis=1).tolist() == [16, 16, 2]
    assert not sample["actor_history"][2, :16].any()
    np.testing.assert_allclose(sample["target"][0, :, 0], 5 * np.arange(1, 17))


def test_an_unknown_velocity_gives_finite_features():
    scene = straight_drive(cars=[(10, 0)])
    scene.objects.velocity[:] = np.nan
    assert all(np.isfinite(array).all() for array in FEATURES.build(scene, road(), NOW).values())


@pytest.mark.parametrize("lane_map", [build_map("none"), road((900.0, 0.0, 0.0))], ids=["no map", "far away"])
def test_an_empty_scene_gives_empty_arrays_of_the_right_width(lane_map):
    sample = FEATURES.build(straight_drive(route=()), lane_map, NOW)
    assert (len(sample["actor_position"]) - 1, len(sample["lane_position"])) == (0, 0)
    assert sample["lane_position"].shape == sample["lane_direction"].shape == (0, 2)
    assert sample["lane_flags"].shape == (0, LANE_FLAGS)
    assert (
        sample["lane_to_lane"].shape
        == sample["lane_to_actor"].shape
        == sample["actor_to_lane"].shape
        == (2, 0)
    )
    assert (sample["route_nodes"] == -1).all()


def test_a_slow_drive_at_a_utm_northing_is_even_to_a_millimetre():
    scene, pose = straight_drive(speed=1.0, cars=[(8, 4)]), (664_000.3, 4_000_000.1, np.pi / 2)
    sample = FEATURES.build(moved(scene, pose), road(pose), NOW)
    np.testing.assert_allclose(np.diff(sample["actor_history"][..., 0], axis=1), 0.1, atol=1e-3)
    assert_same_sample(sample, FEATURES.build(scene, road(), NOW))


def test_heading_north_the_ego_and_a_car_alongside_both_move_straight_ahead():
    pose = (0.0, 0.0, np.pi / 2)
    scene = moved(straight_drive(cars=[(0, 4)]), pose)
    np.testing.assert_allclose(scene.objects.velocity[0], (0, 10), atol=1e-9)
    np.testing.assert_allclose(
        FEATURES.build(scene, road(pose), NOW)["actor_history"][:, -1, 4:], [(10, 0)] * 2, atol=1e-5
    )


@pytest.mark.parametrize(
    "bad",
    [
        {"history_step_s": 0.25},
        {"history_s": 1.05},
        {"future_s": 6.0},
        {"lane_radius_m": -1},
        {"lane_scales": (2, 1)},
    ],
)
def test_bad_settings_are_refused_by_name(bad):
    with pytest.raises(InputError, match=f"features.{next(iter(bad))}"):
        DefaultFeatures(**bad)
