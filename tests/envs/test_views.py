"""Observations and rewards of the user's, and the events in `info`."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from planner import (
    ActionPlanner,
    DrivingEnv,
    InputError,
    LightStatus,
    ObjectKind,
    Observer,
    Simulation,
    StopLineType,
    score_rollout,
)
from planner.envs.slots import EVENTS
from planner.scoring.rules import RED_LIGHT, STOP_SIGN
from tests.envs.test_driving_env import PLAIN
from tests.envs.test_vehicles import steady_company
from tests.simulation.worlds import episode, road, run_episodes, thing


def everything(views):
    parts = {
        "default": views.default(),
        "ego": views.ego(),
        "route": views.route([0, 10, 30]),
        "objects": views.objects(3),
        "lanes": views.lanes(5, points=3, radius_m=30),
    }
    return {f"{part}.{name}": values.clip(max=999) for part in parts for name, values in parts[part].items()}


def with_a_sign():
    types = np.where(np.arange(3) == 0, StopLineType.STOP_SIGN, StopLineType.UNKNOWN)
    return replace(road(), areas=road().areas._replace(stop_line_type=types))


@pytest.mark.parametrize("mirror", [0, 1])
def test_views_show_a_known_scene_from_the_rear_axle(mirror):
    things = [thing(140), thing(100, 3.5, 6.0), thing(75, 3.5, np.nan, ObjectKind.BICYCLE, (2.0, 1.0))]
    scene = episode(things, at=(80.0, 0.5), light=LightStatus.RED, lane_map=with_a_sign())
    seen = DrivingEnv.single([scene], observation=everything, **PLAIN | {"mirror": mirror}).reset()[0]
    left = -1 if mirror else 1
    expected = {
        "ego.velocity": [8, 0],
        "ego.size": [5.176, 2.297],
        "ego.stop_sign_m": 20 - 1.461,
        "route.pose": [[ahead, -0.5 * left, 0] for ahead in (0, 10, 30)],
        "route.speed_limit_mps": [10] * 3,
        "route.in_junction": [0, 0, 1],
        "route.free_m": [[5.0, 1.7][::left]] * 3,
        "objects.pose": [[-5, 3 * left, 0], [20, 3 * left, 0], [0, 0, 0]],
        "objects.velocity": [[0, 0], [6, 0], [0, 0]],
        "objects.size": [[2, 1], [4, 2], [0, 0]],
        "objects.kind": [ObjectKind.BICYCLE, ObjectKind.VEHICLE, 0],
        "objects.valid": [1, 1, 0],
        "lanes.light": [LightStatus.UNKNOWN] * 2 + [LightStatus.RED] * 2 + [0],
        "lanes.valid": [1, 1, 1, 1, 0],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(seen[name], values, atol=1e-3, err_msg=name)
    assert seen["ego.red_light_m"] == pytest.approx(20 - 1.461, abs=1)  # the line has a row a metre
    own, beyond = ([[x, -0.5 * left, 0] for x in xs] for xs in ((-30, -5, 20), (20, 30, 40)))
    np.testing.assert_allclose(seen["lanes.pose"][[0, 2]], [own, beyond], atol=1e-3)


def test_views_turn_with_the_vehicle():
    scene = episode([thing(10, 3.5, 6.0)]).with_ego((0.0, 0.0, np.pi / 2))
    seen = DrivingEnv.single([scene], observation=everything, **PLAIN).reset()[0]
    np.testing.assert_allclose(seen["objects.pose"][0], [3.5, -10, -np.pi / 2], atol=1e-5)
    np.testing.assert_allclose(seen["objects.velocity"][0], [0, -6], atol=1e-5)


@pytest.mark.parametrize(
    ("mode", "controlled"), [("nonreactive", "ego"), ("reactive", "ego"), ("reactive", "vehicles")]
)
def test_a_planner_sees_what_its_environment_showed(town, mode, controlled):
    scene, shown = steady_company(town), []

    def act(seen):
        shown.append(seen)
        return np.column_stack([(6 - seen["ego.velocity"][:, 0]) / 3, seen["objects.pose"][:, 0, 1] / 100])

    simulation = Simulation([scene], mode, controlled=controlled)
    observations = simulation.reset()
    count, settings = len(observations), PLAIN | {"action_repeat": 3, "observation": everything}
    env = DrivingEnv([scene], count, mode=mode, controlled=controlled, **settings)
    seen, planner = env.reset()[0], ActionPlanner.trained_in(env, act)()
    for _ in range(4):  # until these blind drivers meet
        shown.clear()
        for _ in range(3):
            observations = simulation.step(planner.plan_batch(observations))
        assert list(shown[0]) == list(seen)
        for name, values in seen.items():
            np.testing.assert_allclose(shown[0][name][:count], values, rtol=0, atol=1e-5, err_msg=name)
        seen = env.step(act(seen))[0]
    assert seen["objects.valid"].any() and (seen["lanes.light"][seen["lanes.valid"] > 0] < 3).any()


def test_a_vehicle_that_crashes_sees_the_moment_of_its_crash_though_its_world_goes_on():
    scene = episode([thing(20, speed=8), thing(10, 3.5, 9.0)], steps=100)  # the last replays its log
    env = DrivingEnv(
        [scene], 2, controlled="vehicles", observation=everything, **PLAIN | {"action_repeat": 5}
    )
    env.reset()
    while not (outcome := env.step([[0, 0], [-1, 0]]))[2].any():
        pass
    seen, *_, info = outcome
    assert info["steps_left"][0] > info["steps_left"][1]
    driven_s = (99 - info["steps_left"][0]) / 10
    assert info["ego"][0, 0] + seen["objects.pose"][0, 1, 0] == pytest.approx(10 + 9 * driven_s, abs=1e-3)


def test_the_built_in_observation_has_named_parts():
    scene = episode([thing(20, 3.5, 6)])
    flat, parts = (
        DrivingEnv.single([scene], observation=one, **PLAIN).reset()[0] for one in (None, Observer())
    )
    assert {name: one.shape for name, one in parts.items()} == {
        "ego": (16,),
        "route": (40,),
        "agents": (8, 24),
    }
    np.testing.assert_array_equal(np.concatenate([one.ravel() for one in parts.values()]), flat)


def progress(views, info):
    return info["progress_m"] + views.ego()["size"][:, 0] - 5.176


@pytest.mark.filterwarnings("ignore:.*A Box observation space")
def test_gymnasium_accepts_them_and_a_copy_keeps_them():
    env = DrivingEnv.single(
        [episode([thing(30)], light=LightStatus.RED)], observation=everything, reward=progress
    )
    check_env(env, skip_render_check=True)
    twins = copy.deepcopy(env), pickle.loads(pickle.dumps(env))
    expected = env.step([0, 0])[:2]
    for twin in twins:
        np.testing.assert_equal(twin.step([0, 0])[:2], expected)


def test_a_reward_is_the_users_but_for_the_step_that_restarts():
    env = DrivingEnv(
        [episode(steps=9)], 1, reward=lambda *both: 1 + progress(*both), **PLAIN | {"action_repeat": 4}
    )
    env.reset()
    assert [env.step([[0, 0]])[1][0] for _ in range(4)] == pytest.approx([4.2, 4.2, 0, 4.2], abs=1e-3)


@pytest.mark.parametrize(
    ("scene", "action", "expected"),
    [
        ({"light": LightStatus.RED}, [0, 0], {"ran_red_light"}),
        ({"light": LightStatus.GREEN}, [0, 0], set()),
        ({"light": LightStatus.RED, "lane_map": with_a_sign()}, [-1, 0], set()),
        ({"lane_map": with_a_sign()}, [0, 0], {"ran_stop_sign"}),
        ({"things": [thing(110)]}, [0, 0], {"collided", "too_close"}),
        ({}, [0, -1], {"off_road"}),
    ],
)
def test_info_tells_each_event_and_the_rules_as_a_run_does(scene, action, expected):
    scene = episode(at=(85.0, 0.0), **scene)
    env = DrivingEnv.single([scene], perturb=0, mirror=0)
    infos, ended = [env.reset()[1]], [False]
    while not any(ended):
        _, _, *ended, info = env.step(action)
        infos.append(info)
    counts = {name: sum(one[name] for one in infos) for name in EVENTS if infos[0][name].dtype == bool}
    assert bool(counts.pop("uncomfortable")) == (infos[-1]["ego_is_comfortable"] == 0)
    assert {name for name, count in counts.items() if count} == expected
    assert all(counts[name] == 1 for name in expected - {"too_close"})
    restarted = env.step(action)[4]
    assert not any(restarted[name] for name in EVENTS)
    (rollout,) = run_episodes([scene], lambda: ActionPlanner(lambda seen: [action]))
    for name in (RED_LIGHT, STOP_SIGN):
        assert score_rollout(rollout).metrics[name].score in ((1, None) if info[name] else (0,))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"observation": Observer}, "must be a function"),
        ({"observation": lambda views: views.ego()["velocity"]}, "must return a dict"),
        ({"observation": lambda views: {"x": np.zeros(7)}}, "`x` has the shape"),
        ({"observation": lambda views: views.ego()}, "`red_light_m` has a value that is NaN or infinite"),
        ({"observation": lambda views: views.objects(0)}, "count=0"),
        ({"observation": lambda views: views.lanes(2, points=1)}, "points=1"),
        ({"observation": lambda views: views.route(5)}, "ahead_m=5"),
        ({"reward": lambda views, info: 1.0}, "reward: must return an array of shape"),
        ({"reward": lambda views, info: views.ego()["red_light_m"]}, "reward: returned a value that is NaN"),
    ],
)
def test_what_is_wrong_with_them_is_named(settings, cause):
    with pytest.raises(InputError, match=cause):
        env = DrivingEnv([episode()], 3, **settings)
        env.reset()
        env.step(np.zeros((3, 2)))
