"""PDM's parts, on candidates and forecasts that are not its own."""

import numpy as np
import pytest
import shapely

from planner.planners.pdm import Course, Forecaster, emergency_brake, repair_route, roll_out, score_rollouts
from planner.scene.map_builder import BlockSpec, LaneSpec, build_map
from planner.scene.scene import LightStatus, ObjectKind, Vehicle
from planner.simulation import Simulation
from planner.support.errors import InputError
from tests.simulation.worlds import episode, road, thing


def first_look(*arguments, **settings):
    (observation,) = Simulation([episode(*arguments, **settings)]).reset()
    course = Course.of(observation)
    return observation, course, *Forecaster()(observation, course.on_route)


def candidate(y=0.0, speed=8.0, steps=40):
    """East at a constant speed, moving over to `y` in 24 m."""
    x = speed * np.arange(steps + 1) / 10
    side = y * (1 - np.cos(np.pi * np.minimum(x / 24, 1))) / 2
    return np.column_stack([x, side, np.arctan(np.gradient(side, x))])


def score(candidates, observation, course, forecast):
    rollouts = roll_out(np.array(candidates), observation.ego, observation.vehicle)
    return score_rollouts(rollouts, observation, course, forecast)


@pytest.mark.parametrize("steps", [40, 80])
def test_any_candidates_can_be_scored(steps):
    observation, course, forecast, _ = first_look([thing(33)])
    scores = score([candidate(y, steps=steps) for y in (0, 3, -3)], observation, course, forecast)
    assert scores.no_collision.tolist() == [0, 1, 1]
    assert scores.drivable_area.tolist() == [1, 1, 0]
    assert scores.collision_time_s.tolist() == pytest.approx([3.4, np.inf, np.inf])
    assert scores.total.argmax() == 1


def test_another_forecast_changes_the_verdict():
    observation, course, forecast, rows = first_look(
        [thing(60, 30), thing(20, 8, kind=ObjectKind.PEDESTRIAN)]
    )
    assert observation.objects.track[rows].tolist() == [1]
    stepping_out = np.column_stack([np.full(11, 20), np.linspace(8, 0, 11), np.zeros(11)])
    warned = forecast.with_poses(np.array([0]), stepping_out[None])
    assert score([candidate()], observation, course, forecast).total == 1
    assert score([candidate()], observation, course, warned).total == 0


def test_a_static_object_costs_half_and_being_hit_from_behind_nothing():
    for other, expected in ((thing(20, kind=ObjectKind.BARRIER), 0.5), (thing(-10, speed=14), 1)):
        observation, course, forecast, _ = first_look([other])
        assert score([candidate()], observation, course, forecast).no_collision == expected


def test_the_forecast_keeps_the_nearest_of_a_kind_and_drops_what_the_ego_is_on():
    bicycles = [thing(140 - 2 * index, 10, kind=ObjectKind.BICYCLE) for index in range(12)]
    observation, _, forecast, rows = first_look([*bicycles, thing(112)], at=(110, 0), light=LightStatus.RED)
    kept = observation.history.track_ids[observation.objects.track[rows]]
    assert set(kept) == {f"track{index}" for index in range(2, 12)}
    assert observation.lane_map.lanes.id[forecast.red_lanes].tolist() == [21]


def test_the_brake_acts_only_when_slow_and_close():
    ego = np.zeros(11)
    ego[3] = 3.0
    assert emergency_brake(ego, Vehicle(), 2.0)[10] == pytest.approx([1.1 * (3 - 4.05), 0, 0])
    assert emergency_brake(ego, Vehicle(), 2.1) is None
    ego[3] = 5.1
    assert emergency_brake(ego, Vehicle(), 0.5) is None


@pytest.mark.parametrize("route", [(1, 2, 3), (1, 3), (3,), (1, 1, 9, 2, 3, 1)])
def test_a_route_is_linked_up_from_the_ego(route):
    blocks = repair_route(road(), np.array(route), np.zeros(3))
    assert road().blocks.id[blocks].tolist() == [1, 2, 3]


@pytest.mark.parametrize(("overlap_m", "kept"), [(0.2, [0, 1, 2, 3]), (0.3, [0, 1, 2])])
def test_a_route_ends_before_it_crosses_a_junction_again(overlap_m, kept):
    spans = [(-10, 10), (10, 20), (50, 60), (20 - overlap_m, 30)]
    blocks = [
        BlockSpec(i, shapely.box(a, -2, b, 2), i % 2 == 1, [(i + 1, i % 2 == 0)][: 3 - i])
        for i, (a, b) in enumerate(spans)
    ]
    lane = LaneSpec(0, np.array([[-10.0, 0], [0, 0], [10, 0]]), blocks[0].polygon, block=(0, False))
    lane_map = build_map("loop", [lane], blocks)
    assert lane_map.blocks.id[repair_route(lane_map, np.arange(4), np.zeros(3))].tolist() == kept


def test_poses_of_the_wrong_shape_are_refused():
    with pytest.raises(InputError, match="candidates"):
        roll_out(candidate(), np.zeros(11), Vehicle())
