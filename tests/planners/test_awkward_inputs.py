"""What real logs hold, and what crashes the official planners."""

import numpy as np
import pytest
import shapely

from planner.planners import PLANNERS
from planner.planners.routing import levels
from planner.scene.map_builder import BlockSpec, LaneSpec, build_map
from planner.scene.scene import LightStatus, ObjectKind, Vehicle
from planner.scoring.rollout import Rollout
from planner.scoring.score import score_rollout
from tests.simulation.worlds import episode, road, run_episodes, thing

NAMES = ["log_future", "simple", "idm", "pdm_closed"]
ROUTES = {
    "route is blank": (),
    "route names blocks that the map lacks": (77, 1, 2, 3, 78),
    "route has gaps or is out of order": (1, 3),
    "route is over 50 m from the ego": (3,),
}


def drive(name, some_episode, mode="reactive"):
    (rollout,) = run_episodes([some_episode], PLANNERS.choose(name), mode)
    if not isinstance(rollout, Rollout):
        raise rollout
    return rollout


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("fault", ROUTES)
def test_a_faulty_route_is_named_and_driven(name, fault):
    rollout = drive(name, episode(route=ROUTES[fault], at=(-80, 0)))
    assert fault in rollout.notes
    assert rollout.ego[-1, 0] > -70
    assert np.abs(rollout.ego[:, 1]).max() < 0.5


@pytest.mark.parametrize("name", ["idm", "pdm_closed"])
@pytest.mark.parametrize("route", [(1,), (99,), (3, 2, 1), (2, 1, 3), (1, 2, 3, 1, 2, 3), (1, 1, 1)])
def test_short_unknown_reversed_and_looping_routes_keep_the_ego_on_the_road(name, route):
    result = score_rollout(drive(name, episode(route=route)))
    assert result.metrics["drivable_area_compliance"].score == 1


def test_a_sound_route_has_no_notes_and_pdm_names_its_repair():
    assert drive("pdm_closed", episode()).notes == {}
    repaired = drive("pdm_closed", episode(route=(1, 3), at=(80, 0)))
    assert repaired.notes["route was repaired by the planner"] == 1
    assert repaired.ego[-1, 0] > 120


@pytest.mark.parametrize("name", ["idm", "pdm_closed"])
def test_without_a_route_a_planner_follows_its_lane_and_heeds_its_light(name):
    rollout = drive(name, episode(route=(), at=(60, 3.2), light=LightStatus.RED, steps=150))
    assert "route is unusable, so the planner followed its lane" in rollout.notes
    assert 90 < rollout.ego[-1, 0] < 100 - 4.049


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("route", [(), (1, 2, 3)])
def test_far_off_the_map_a_run_finishes_and_scores_zero(name, route):
    result = score_rollout(drive(name, episode(at=(0, 5000), route=route)))
    assert result.metrics["drivable_area_compliance"].score == result.score == 0


@pytest.mark.parametrize("name", ["idm", "pdm_closed"])
def test_on_an_empty_map_a_planner_drives_straight_on_and_stops_for_obstacles(name):
    barrier = thing(30, kind=ObjectKind.BARRIER)
    rollout = drive(name, episode([barrier], speed=4, lane_map=build_map("none"), steps=150))
    assert "route is unusable, so the planner drove straight on" in rollout.notes
    assert 15 < rollout.ego[-1, 0] < 28 - 4.049


@pytest.mark.parametrize("name", ["idm", "pdm_closed"])
@pytest.mark.parametrize("vehicle", [Vehicle(), Vehicle(12, 2, 3, 6)])
def test_an_ego_of_any_size_stops_behind_a_car_without_a_velocity(name, vehicle):
    logged = episode([thing(45, speed=np.nan)], vehicle=vehicle, steps=200)
    ego = drive(name, logged, "nonreactive").ego[-1]
    assert 0 < 43 - (ego[0] + vehicle.rear_axle_to_center_m + vehicle.length_m / 2) < 2


@pytest.mark.parametrize(("name", "fallback"), [("idm", 10), ("pdm_closed", 15)])
@pytest.mark.parametrize("limit", [np.nan, 0.0])
def test_without_a_speed_limit_the_fallback_holds(name, fallback, limit):
    rollout = drive(name, episode(lane_map=road(limit), steps=200))
    assert rollout.ego[:, 3].max() == pytest.approx(fallback, abs=0.5)


@pytest.mark.parametrize("name", NAMES)
def test_a_short_log_on_overlapping_two_vertex_lanes_that_link_directly(name):
    starts = range(-30, 150, 10)
    polygons = [shapely.box(x - 1, -2, x + 11, 2) for x in starts]
    links = [[(i + 1, False)] for i in range(len(starts) - 1)] + [[]]
    lanes = [
        LaneSpec(i, np.array([[x, 0.0], [x + 10, 0.0]]), polygons[i], block=(i, False), successors=links[i])
        for i, x in enumerate(starts)
    ]
    blocks = [BlockSpec(i, polygons[i], successors=links[i]) for i in range(len(starts))]
    logged = episode(
        [thing(35, speed=8)],
        lane_map=build_map("chain", lanes, blocks),
        route=range(3, 12),
        steps=20,
        past=5,
        future=0,
    )
    rollout = drive(name, logged)
    assert rollout.ego[-1, 0] > 10
    assert rollout.objects.position[-1, 0] > 47


@pytest.mark.parametrize("name", NAMES)
def test_perfect_tracking_names_a_plan_that_states_no_speed(name):
    (rollout,) = run_episodes([episode(steps=5)], PLANNERS.choose(name), controller="perfect")
    assert ["states a speed of 0" in note for note in rollout.notes] == [True] * (name == "pdm_closed")


def test_the_level_search_equals_one_that_queues_every_way():
    rng = np.random.default_rng(0)
    for _ in range(200):
        graph = [sorted(rng.choice(6, rng.integers(4), replace=False).tolist()) for _ in range(6)]
        queue, chains = [0], {0: [0]}
        for level in levels(0, graph.__getitem__, 6):
            assert list(level.chains.items()) == [(node, chains[node]) for node in dict.fromkeys(queue)]
            assert level.last == queue[-1]
            chains = {node: [*chains[parent], node] for parent in queue for node in graph[parent]}
            queue = [node for parent in queue for node in graph[parent]]
