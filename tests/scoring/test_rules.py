"""Red lights and stop signs, at a made-up junction.

Lane 1 runs east to x = 0. From there 10 goes straight on to 2, and 11 turns left. 12 crosses northwards at x = 12.
Lane 3 runs west beside them.
"""

from dataclasses import replace

import numpy as np
import pytest
import shapely

from planner import AreaKind, LightStatus, StopLineType, score_rollout, simulate
from planner.scene.map_builder import AreaSpec, LaneSpec, build_map
from planner.scene.scene import Lights
from planner.scoring.rules import RED_LIGHT, RULES, STOP_SIGN
from tests.scoring.scenes import CAR, rollout
from tests.simulation.worlds import StraightOn, episode

GREEN, YELLOW, RED, UNKNOWN = LightStatus
STRAIGHT, LEFT, CROSSING = 10, 11, 12
ANGLES = np.linspace(0, np.pi / 2, 20)
TURN = np.column_stack([12 * np.sin(ANGLES), 12 - 12 * np.cos(ANGLES)])
EAST, NORTH, WEST = [[-30, 0], [100, 0]], [[-30, 0], *TURN, [12, 100]], [[30, 4], [-100, 4]]


def junction(sign=None, named_by_lane=True):
    def lane(number, line, **more):
        polygon = shapely.LineString(line).buffer(2, cap_style="flat")
        return LaneSpec(number, np.array(line, float), polygon, **more)

    lanes = [
        lane(1, [[-100, 0], [0, 0]], stop_lines=[0] * (sign is not None and named_by_lane)),
        lane(2, [[24, 0], [100, 0]]),
        lane(3, [[100, 4], [-100, 4]]),
        lane(STRAIGHT, [[0, 0], [24, 0]], is_connector=True),
        lane(LEFT, TURN, is_connector=True),
        lane(CROSSING, [[12, -1], [12, 12]], is_connector=True),
    ]
    areas = [AreaSpec(AreaKind.STOP_LINE, shapely.box(-1.1, -2, 0.5, 2), 1, sign)] if sign is not None else []
    return build_map(
        "junction", lanes, [], [*areas, (AreaKind.ROAD_SEGMENT, shapely.box(-200, -200, 200, 200))]
    )


def along(path, speeds, start_m=0.0):
    """Ego states whose box's centre follows a path."""
    line, speeds = shapely.LineString(path), np.array(speeds, float)
    arcs_m = start_m + 0.1 * (np.cumsum(speeds) - speeds[0])
    center, ahead = (shapely.get_coordinates(line.interpolate(arcs_m + more)) for more in (0, 0.01))
    ego = np.zeros((len(speeds), 11))
    ego[:, 2], ego[:, 3] = np.arctan2(*(ahead - center).T[::-1]), speeds
    ego[:, :2] = center - CAR.rear_axle_to_center_m * np.column_stack([np.cos(ego[:, 2]), np.sin(ego[:, 2])])
    return ego


def scored(ego, lights=None, lane_map=None, expert=None):
    """`lights` has each lane's status, or its status at each sample."""
    rows = [
        (frame, lane, status)
        for lane, statuses in (lights or {}).items()
        for frame, status in enumerate(np.broadcast_to(statuses, len(ego)))
    ]
    drive = rollout(ego, expert=expert, lane_map=lane_map or junction())
    return score_rollout(replace(drive, lights=Lights.from_rows(len(ego), *np.reshape(rows, (-1, 3)).T)))


def changing(before, after, at):
    return np.where(np.arange(100) < at, before, after)


STEADY = [7.0] * 100  # the centre reaches x = 0 at sample 43


@pytest.mark.parametrize(
    ("path", "lights", "expected"),
    [
        pytest.param(EAST, {STRAIGHT: RED, LEFT: RED}, 0, id="runs it"),
        pytest.param(EAST, {STRAIGHT: changing(YELLOW, RED, 43)}, 0, id="just too late"),
        pytest.param(EAST, {STRAIGHT: changing(YELLOW, RED, 44)}, 1, id="clears the junction on red"),
        pytest.param(EAST, {STRAIGHT: changing(RED, GREEN, 43)}, 1, id="turns green in time"),
        pytest.param(EAST, {STRAIGHT: GREEN, CROSSING: RED}, 1, id="crosses a red lane"),
        pytest.param(EAST, {CROSSING: RED}, None, id="only others have a light"),
        pytest.param(EAST, {STRAIGHT: GREEN, LEFT: RED}, 1, id="straight past a red arrow"),
        pytest.param(NORTH, {STRAIGHT: GREEN, LEFT: RED}, 0, id="turns on a red arrow"),
        pytest.param(NORTH, {STRAIGHT: RED, LEFT: GREEN, CROSSING: RED}, 1, id="turns on a green arrow"),
        pytest.param(EAST, {STRAIGHT: RED, LEFT: GREEN}, 0, id="straight on a green arrow"),
        pytest.param(EAST, {STRAIGHT: UNKNOWN}, None, id="unknown"),
        pytest.param(EAST, {999: RED}, None, id="of a lane that the map lacks"),
        pytest.param(WEST, {STRAIGHT: RED}, None, id="oncoming"),
    ],
)
def test_red_lights(path, lights, expected):
    metric = scored(along(path, STEADY), lights).metrics[RED_LIGHT]
    assert metric.score == expected
    assert [one.sample for one in metric.violations] == [43] * (expected == 0)


def test_waiting_at_a_red_light_complies_and_starting_beyond_it_meets_none():
    waits, is_past = along(EAST, [0] * 30, start_m=25), along(EAST, STEADY, start_m=31)
    assert [scored(ego, {STRAIGHT: RED}).metrics[RED_LIGHT].score for ego in (waits, is_past)] == [1, None]


def slowing(to_mps, before_m):
    """Eastwards at 5 m/s, but for a moment at some distance from the sign's line."""
    return along(EAST, [5] * round(2 * (29 - before_m)) + [to_mps] * 3 + [5] * 50)


@pytest.mark.parametrize("named_by_lane", [True, False])
@pytest.mark.parametrize(
    ("ego", "expected"),
    [
        pytest.param(slowing(0.0, 3), 1, id="stops"),
        pytest.param(slowing(0.4, 3), 1, id="all but stops"),
        pytest.param(slowing(0.6, 3), 0, id="rolls through"),
        pytest.param(slowing(0.0, 12), 0, id="stops in a queue"),
        pytest.param(slowing(0.0, -4), 0, id="stops beyond it"),
        pytest.param(along(EAST, [0] * 30, start_m=25), 1, id="waits"),
        pytest.param(along(EAST, [5] * 30, start_m=25), None, id="may have stopped before the start"),
        pytest.param(along(EAST, [5] * 30), None, id="does not get there"),
        pytest.param(along(WEST, STEADY), None, id="oncoming"),
    ],
)
def test_stop_signs(ego, expected, named_by_lane):
    metric = scored(ego, lane_map=junction(StopLineType.STOP_SIGN, named_by_lane)).metrics[STOP_SIGN]
    assert (metric.score, len(metric.violations)) == (expected, expected == 0)


def test_a_line_to_give_way_at_needs_no_stop():
    assert scored(along(EAST, STEADY), lane_map=junction(StopLineType.YIELD)).metrics[STOP_SIGN].score is None


def test_the_logged_driver_is_judged_too_and_the_official_score_does_not_change():
    ego, waits = along(EAST, STEADY), along(EAST, [0] * 101, start_m=25)
    broken = scored(ego, {STRAIGHT: RED}, junction(StopLineType.STOP_SIGN), expert=waits)
    assert [broken.metrics[name].score for name in RULES] == [0, 1, 0, 1]
    assert list(map(str, broken.violations[-2:])) == ["ran a red light at 4.3 s", "ran a stop sign at 4.2 s"]
    free = scored(ego, expert=waits)
    assert (broken.score, broken.reason) == (free.score, free.reason)
    obeys = scored(waits[:100], {STRAIGHT: RED}, expert=along(EAST, [7] * 101))
    assert [obeys.metrics[name].score for name in RULES] == [1, 0, None, None]
    assert not any(one.metric in RULES for one in obeys.violations)


def test_a_closed_loop_run_has_them_as_columns_and_their_means_leave_out_the_nulls(tmp_path):
    episodes = [episode(at=(80.0, 0.0), light=light, token=str(light)) for light in (GREEN, RED, UNKNOWN)]
    closed, opened = simulate(episodes, StraightOn, tmp_path, modes=["nonreactive", "open_loop"])
    assert closed.scores[RED_LIGHT].to_pylist() == [1, 0, None]
    assert list(closed.summary["traffic_rules"].values()) == [0.5, 0.5, None, None]
    assert len(set(closed.scores["reason"].to_pylist())) == len(set(closed.scores["score"].to_pylist())) == 1
    assert set(RULES).isdisjoint(opened.scores.column_names)
