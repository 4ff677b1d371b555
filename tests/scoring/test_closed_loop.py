"""Each closed-loop metric on both sides of its thresholds."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import savgol_filter

from planner.scene.map_builder import build_map
from planner.scene.scene import AX, AY, HEADING, YAW_RATE, ObjectKind, Y
from planner.scoring.score import score_rollout
from planner.scoring.smoothing import savgol_weights, smooth
from tests.scoring.scenes import CAR, lane, metric, other, road, rollout, states

COLLISIONS, TTC = "no_ego_at_fault_collisions", "time_to_collision_within_bound"
DRIVABLE, DIRECTION = "drivable_area_compliance", "driving_direction_compliance"
PROGRESS, SPEED = "ego_progress_along_expert_route", "speed_limit_compliance"


def test_a_clean_drive_scores_one_and_needs_no_explanation():
    result = score_rollout(rollout(states(10, x=90)))
    assert (result.score, result.reason) == (1.0, "")


def test_the_score_is_the_multipliers_times_the_weighted_mean():
    cone = other(20, kind=ObjectKind.TRAFFIC_CONE)
    result = score_rollout(rollout(states(10), [cone], expert=states(20, count=32)))
    assert result.score == pytest.approx(0.5 * (5 * 0 + 5 * 30 / 62 + 4 + 2) / 16)


def test_a_collision_says_when_with_what_and_how():
    result = score_rollout(rollout(states(10), [other(0, y=6), other(24.5)]))
    first = result.violations[0]
    assert str(first) == "hit a stopped vehicle at 2.1 s"
    assert (first.metric, first.sample, first.track_id, first.collision) == (
        COLLISIONS,
        21,
        "track 1",
        "stopped_track",
    )
    assert result.metrics[COLLISIONS].statistics["max_collision_energy_with_vehicles"] == 5


@pytest.mark.parametrize(
    ("ego", "obstacle", "blamed_as"),
    [
        (states(10), other(10, y=0.0), "stopped_track"),  # the sides just touch
        (states(10), other(10, y=0.01), None),
        (states(0.05), other(10, velocity=(-5, 0)), None),
        (states(0.06), other(10, velocity=(-5, 0)), "active_front"),
        (states(-2), other(-6, velocity=(0.05, 0)), "stopped_track"),
        (states(-2), other(-6, velocity=(0.06, 0)), None),
        (states(5), other(-10, velocity=(10, 0)), None),  # from behind, and judged once as it passes through
        (states(5), other(-0.5, y=2, velocity=(5, -1)), None),
        (states(5, y=-0.5), other(-0.5, y=3, velocity=(5, -1)), "active_lateral"),  # astride two lanes
        (states(5, x=95), other(94.5, y=1, velocity=(5, -1)), None),  # a lane and its connector are one lane
        (states(10), other(10, velocity=(np.nan, np.nan)), "active_front"),
    ],
)
def test_who_is_at_fault(ego, obstacle, blamed_as):
    result = metric(COLLISIONS, ego, [obstacle])
    assert [violation.collision for violation in result.violations] == ([blamed_as] if blamed_as else [])
    assert result.score == (blamed_as is None)


@pytest.mark.parametrize(
    ("kinds", "score"),
    [
        ("BARRIER", 0.5),
        ("BARRIER TRAFFIC_CONE", 0),
        ("PEDESTRIAN", 0),
        ("BICYCLE", 0),
        ("GENERIC_OBJECT", 0.5),
    ],
)
def test_one_static_object_costs_half(kinds, score):
    others = [other(10 + 10 * i, kind=ObjectKind[kind]) for i, kind in enumerate(kinds.split())]
    assert metric(COLLISIONS, states(10), others).score == score


@pytest.mark.parametrize(("gap_m", "least_s"), [(8.9, 0.9), (9.1, 1.0), (28.9, 2.9), (29.1, np.inf)])
def test_time_to_collision(gap_m, least_s):
    result = metric(TTC, states(10), [other(30 + 4 + gap_m)])
    assert result.statistics["min_time_to_collision"] == pytest.approx(least_s)
    assert result.score == (least_s > 0.95)


@pytest.mark.parametrize(("x", "y", "score"), [(0, -2, 1), (105, -2, 0), (0, -0.5, 0)])
def test_a_threat_from_the_side_counts_only_in_a_junction_or_astride_lanes(x, y, score):
    crossing = other(x + 1, y=y + 6, velocity=(0, -5), heading=-np.pi / 2)
    assert metric(TTC, states(1, x=x, y=y, count=3), [crossing]).score == score


@pytest.mark.parametrize(("speed", "score"), [(0.005, 1), (0.006, 0)])
def test_a_standing_ego_has_no_time_to_collision(speed, score):
    oncoming = other(10, velocity=(-10, 0), heading=np.pi)
    assert metric(TTC, states(speed, count=3), [oncoming]).score == score


@pytest.mark.parametrize("x", [0, 150])  # beside a drivable polygon, and beside a lane that has none
@pytest.mark.parametrize(("over_m", "score", "corners"), [(-0.01, 1, 1), (0.29, 1, 0), (0.31, 0, 0)])
def test_drivable_area_forgives_thirty_centimetres(x, over_m, score, corners):
    metrics = score_rollout(rollout(states(5, x=x, y=-3 - over_m))).metrics
    assert metrics[DRIVABLE].score == score
    assert metrics["corners_in_drivable_area"].series.tolist() == [corners] * 31


@pytest.mark.parametrize("lane_map", [road(), build_map("empty")])
@pytest.mark.parametrize("y", [5e3, 1e300])
def test_an_ego_off_the_map_scores_zero_and_does_not_fail(lane_map, y):
    result = score_rollout(rollout(states(5, y=y), expert=states(0, count=32), lane_map=lane_map))
    assert (result.score, result.metrics[DRIVABLE].score) == (0, 0)
    assert result.reason == "left the road with its front left corner at 0.0 s"


# The window of a second holds eleven steps.
@pytest.mark.parametrize(("against_m", "score"), [(1.99, 1), (2.01, 0.5), (5.99, 0.5), (6.01, 0)])
def test_driving_direction(against_m, score):
    result = metric(DIRECTION, states(against_m / 1.1, y=6))
    assert (result.score, result.series.min()) == (score, pytest.approx(-against_m))


@pytest.mark.parametrize("westbound_first", [True, False])
def test_of_two_overlapping_lanes_the_one_that_points_our_way_counts(westbound_first):
    lanes = [lane(1, -50, 50, -2), lane(2, 50, -50, -2)][:: -1 if westbound_first else 1]
    assert score_rollout(rollout(states(10), lane_map=build_map("two-way", lanes))).score == 1


def test_lanes_without_blocks_that_link_directly():
    lanes = [lane(1, -50, 10, -2, successors=[(2, False)]), lane(2, 10, 90, -2)]
    drive = rollout(states(5, x=0.2), expert=states(10, x=0.2, count=32), lane_map=build_map("plain", lanes))
    metrics = score_rollout(drive).metrics
    assert metrics[PROGRESS].score == pytest.approx(15 / 31)
    assert metrics["ego_lane_change"].statistics["number_of_ego_lane_change"] == 0


@pytest.mark.parametrize(
    ("ego_m", "expert_m", "ratio", "moving"),
    [
        (6.1, 30, 6.1 / 30, 1),
        (5.9, 30, 5.9 / 30, 0),
        (40, 30, 1, 1),
        (0, 1.9, 1, 1),
        (0, 4, 0.5, 1),
        (-1.9, 2, 1, 1),
        (-2.1, 2, 0, 0),
    ],
)
def test_progress(ego_m, expert_m, ratio, moving):
    metrics = score_rollout(rollout(states(ego_m / 3), expert=states(expert_m / 3.1, count=32))).metrics
    assert (metrics[PROGRESS].score, metrics["ego_is_making_progress"].score) == (
        pytest.approx(ratio),
        moving,
    )


def test_progress_counts_a_block_that_the_ego_went_around():
    ego = states(15, x=90.2)
    ego[7:20, Y] = 5
    result = metric(PROGRESS, ego, expert=states(20, x=90.2, count=32))
    assert result.statistics["ego_total_progress_along_route"] == pytest.approx(45)


@pytest.mark.parametrize(
    ("x", "limits", "over_mps"),
    [
        (0, (5.0, 1.0), 0),
        (0, (4.9, 9.0), 0.1),
        (0, (1.0, 9.0), 4),
        (0, (np.nan, 1.0), 0),
        (0, (0.0, 1.0), 0),
        (102, (3.0, 4.0), 1),
        (102, (4.0, 3.0), 1),
        (102, (3.0, np.nan), 0),
    ],
)
def test_speed_limit(x, limits, over_mps):
    result = metric(SPEED, states(5, x=x), lane_map=road(limits))
    assert result.score == pytest.approx(max(0, 1 - 31 * over_mps / 30 / 2.23))
    assert len(result.violations) == (over_mps > 0)


@pytest.mark.parametrize(("factor", "score"), [(0.999, 1), (1.001, 0)])
@pytest.mark.parametrize(
    ("series", "column", "bound", "power"),
    [
        ("ego_lon_acceleration", AX, 2.40, 0),
        ("ego_lon_acceleration", AX, -4.05, 0),
        ("ego_lat_acceleration", AY, -4.89, 0),
        ("ego_lon_jerk", AX, -4.13, 1),
        ("ego_jerk", AY, 8.37, 1),
        ("ego_yaw_rate", HEADING, 0.95, 1),
        ("ego_yaw_acceleration", HEADING, 1.93, 2),
    ],
)
def test_comfort(series, column, bound, power, factor, score):
    ego = states(5, count=5)
    ego[:, column] = factor * bound * (0.1 * np.arange(5)) ** power / max(power, 1)
    metrics = score_rollout(rollout(ego)).metrics
    np.testing.assert_allclose(metrics[series].series, factor * bound, atol=1e-6)
    assert (metrics["ego_is_comfortable"].score, len(metrics["ego_is_comfortable"].violations)) == (
        score,
        1 - score,
    )


def test_comfort_uses_the_egos_own_size_and_unwraps_its_heading():
    ego = states(5)
    ego[:, YAW_RATE], ego[:, HEADING] = 0.5, (3 + 0.05 * np.arange(31) + np.pi) % (2 * np.pi) - np.pi
    metrics = score_rollout(replace(rollout(ego), vehicle=CAR._replace(rear_axle_to_center_m=4))).metrics
    np.testing.assert_allclose(
        [metrics["ego_lon_acceleration"].series, 2 * metrics["ego_yaw_rate"].series], 1
    )


@pytest.mark.parametrize("length", [5, 8, 14, 15, 41, 150])
@pytest.mark.parametrize(("window", "order", "derivative"), [(8, 2, 0), (15, 2, 1), (5, 3, 2), (41, 2, 1)])
def test_smoothing_equals_scipys(length, window, order, derivative):
    values, out = np.random.default_rng(0).normal(size=length), np.empty(length)
    smooth(savgol_weights(length, window, order, derivative, 0.1), values, out)
    np.testing.assert_allclose(
        out, savgol_filter(values, min(window, length), order, derivative, 0.1), 0, 1e-8
    )


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_the_shortest_drives_are_scored(count):
    assert score_rollout(rollout(states(5, count=count))).score == 1


@pytest.mark.parametrize(("last_y", "failed"), [(2, 0), (-2, 1), (0, 1)])
def test_a_lane_change_fails_unless_it_ends_in_another_lane(last_y, failed):
    ego = states(5)
    ego[10:20, Y], ego[20:, Y] = 0, last_y
    statistics = metric("ego_lane_change", ego).statistics
    assert statistics["ratio_of_failed_ego_lane_change"] == failed
    assert statistics["max_ego_lane_change_duration"] == pytest.approx(1 if last_y else 2)


def test_custom_metrics_add_columns_and_cannot_change_the_score():
    metrics = {"steps": len, "end": lambda drive: {"x": drive.ego[-1, 0]}, "broken": lambda drive: 1 / 0}
    result = score_rollout(rollout(states(10)), metrics)
    assert (result.score, result.custom) == (1, {"steps": 31, "end/x": 29})
    assert result.custom_errors == {"broken": "ZeroDivisionError: division by zero"}
