"""The observation and the reward of self-play, and what the environment has for them."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from planner import (
    ActionPlanner,
    DrivingEnv,
    Generated,
    InputError,
    LightStatus,
    ObjectKind,
    ScenarioFilter,
    Simulation,
    StopLineType,
    load_episodes,
)
from planner.envs import way, wide_observation as wide
from planner.envs.reference_line import reference_line
from planner.envs.self_play import SelfPlayObserver, self_play_reward
from planner.learning.guidance import hints_of
from planner.scene.scene import VX, YAW_RATE
from tests.envs.test_driving_env import PLAIN
from tests.scoring.test_rules import junction
from tests.simulation.worlds import ROUTE, episode, road, thing


def cone(x, y=0.0):
    return thing(x, y, kind=ObjectKind.TRAFFIC_CONE, size=(0.4, 0.4))


def self_play(scenes, slots=1, **settings):
    return DrivingEnv(
        scenes, slots, observation=SelfPlayObserver(), reward=self_play_reward, seed=0, **PLAIN | settings
    )


def drive(scene, act, **settings):
    """The observation, reward and info after each step of one episode."""
    env, steps, ended = self_play([scene], **settings), [], False
    seen, info = env.reset()
    while not ended:
        seen, reward, terminated, truncated, info = env.step([act(seen, info)])
        steps.append((seen, reward[0], {key: values[0] for key, values in info.items()}))
        ended = terminated[0] or truncated[0]
    return steps


def total(steps, key):
    return sum(info[key] for *_, info in steps)


@pytest.mark.parametrize("repeat", [1, 2, 3, 4, 5])
def test_no_actions_make_a_vehicle_roll_back(repeat):
    scenes = [episode(speed=speed, steps=100, token=str(speed)) for speed in (0.0, 0.3, 1.0, 4.0)]
    env, random = DrivingEnv(scenes, 64, **PLAIN | {"action_repeat": repeat}), np.random.default_rng(0)
    env.reset(seed=0)
    braking = np.linspace(0.5, 1, 64)
    speeds = [
        env.step(np.column_stack([np.where(random.random(64) < braking, -1, 1), np.zeros(64)]))[4]["ego"][
            :, 3
        ]
        for _ in range(100 // repeat - 1)
    ]
    assert np.min(speeds) > -1e-3 and speeds[-1][-1] < 0.01


def test_a_planner_is_shown_what_the_environment_shows():
    def act(seen):
        shown.append(seen)
        return np.column_stack([0.3 - seen["ego"][:, 0] / 2 - seen["driver"][:, 6], 0 * seen["ego"][:, 0]])

    kinds = "all_way_stop", "traffic_lights", "merge", "blocked_street"
    varies = np.zeros(wide.WIDE_SIZE, bool)
    for scene in load_episodes(Generated(), ScenarioFilter(scenario_types=kinds, num_scenarios_per_type=4)):
        env, shown = self_play([scene], action_repeat=4), []
        seen, ended = env.reset()[0], [False]
        while not any(ended):
            seen, _, *ended, _ = env.step(act(seen))
        expected, shown = shown, []
        planner = ActionPlanner(act, observation=SelfPlayObserver())
        planner.temperament = tuple(env._population.slots.drivers["temperament"][0])
        simulation = Simulation([scene])
        observations = simulation.reset()
        while len(shown) < len(expected):
            observations = simulation.step(planner.plan_batch(observations))
        flat = [
            [np.hstack([part.ravel() for part in one.values()]) for one in each] for each in (shown, expected)
        ]
        np.testing.assert_allclose(*flat, atol=1e-4)
        varies |= np.ptp(flat[0], axis=0) > 0
    assert varies[-42:][
        [6, 10, 11, 17 + way.PASSING_OFFSET]
    ].all()  # a sign, a light, a lane change, an obstacle


def test_a_stop_sign_is_shown_until_the_vehicle_has_stood_before_it():
    scene = episode(
        at=(-40.0, 0.0), speed=6.0, route=(), lane_map=junction(StopLineType.STOP_SIGN), steps=150
    )

    def stopping_at(x):
        def act(seen, info):
            has_stood[0] |= info["ego"][0, 3] < 0.1
            return 0.5 if has_stood[0] else -1 if info["ego"][0, 0] > x else 0, 0

        has_stood = [False]
        steps = drive(scene, act)
        after_stop = next(seen for seen, _, info in steps if info["ego"][3] < 0.2)
        return after_stop["driver"][0, 6] > 0, total(steps, "ran_stop_sign")

    assert stopping_at(-30) == (True, 1) and stopping_at(-13) == (False, 0)


def test_yellow_and_green_are_told_apart_from_an_unknown_light():
    shown = {
        light: tuple(self_play([episode(at=(70.0, 0.0), light=light)]).reset()[0]["driver"][0, 9:11] > 0)
        for light in LightStatus
    }
    assert list(shown.values()) == [(False, True), (True, False), (False, False), (False, False)]


def test_a_goal_in_the_next_lane_draws_the_reference_line_there():
    lanes = road().lanes
    beside = lanes._replace(left=np.where(lanes.id % 10 == 0, np.arange(6) + 1, -1))
    lane_map, start = replace(road(), lanes=beside), np.zeros(3)
    plain, seeking, lost = (
        reference_line(lane_map, np.array(ROUTE), start, goal)
        for goal in (None, np.array([400, 3.5, 0]), np.array([900, 90, 0]))
    )
    assert not plain[:, 1].any() and not lost[:, 1].any()
    assert seeking[25, 1] < 0.1 and seeking[75:, 1] == pytest.approx(3.5)


def steering_round(seen, info):
    return 0, hints_of(seen, info)[0, 4]


def as_fast_as_hinted(seen, info):
    return min(hints_of(seen, info)[0, 2], 0.4), 0


@pytest.mark.parametrize("light", [LightStatus.RED, LightStatus.YELLOW, LightStatus.GREEN])
@pytest.mark.parametrize("x", [40.0, 90.0])
def test_the_hints_slow_a_vehicle_for_a_light_that_it_can_stop_at(light, x):
    steps = drive(episode(at=(x, 0.0), speed=10.0, light=light, steps=100), as_fast_as_hinted)
    slowest = min(info["ego"][3] for *_, info in steps)
    assert slowest < 2 if x < 90 and light != LightStatus.GREEN else slowest > 9.9


def test_the_hints_slow_a_vehicle_for_bends():
    def fiercest_turn_mps2(scene, act):
        return max(abs(info["ego"][VX] * info["ego"][YAW_RATE]) for *_, info in drive(scene, act))

    scenes = load_episodes(Generated(worlds=100), ScenarioFilter(scenario_types=("roundabout",)))
    hinted, blind = (
        max(fiercest_turn_mps2(scene, act) for scene in scenes)
        for act in (as_fast_as_hinted, lambda *_: (0.4, 0))
    )
    assert hinted < blind / 2


def way_of(*things, at=(0.0, 0.0), mirror=0, **settings):
    return self_play([episode(things, at=at, **settings)], mirror=mirror).reset()[0]["way"][0]


def widest_offset_m(*things, **settings):
    return way.OFFSET_SCALE_M * way_of(*things, **settings)[way.WIDEST_OFFSET]


def test_passing_a_stalled_car_pays_more_than_waiting_or_hitting_it():
    scene = episode([thing(10)], at=(-50.0, 0.0), steps=150)
    acts = {"passes": steering_round, "waits": lambda *_: (-0.4, 0), "hits": lambda *_: (0, 0)}
    drives = {name: drive(scene, act, action_repeat=4) for name, act in acts.items()}
    returns = {name: sum(reward for _, reward, _ in steps) for name, steps in drives.items()}
    assert [total(steps, "collided") for steps in drives.values()] == [0, 0, 1]
    assert returns["passes"] > returns["waits"] > returns["hits"] + 0.9


@pytest.mark.parametrize("speed", [4.0, 8.0, 14.0])
def test_the_way_leads_round_roadworks_and_back(speed):
    cones = [cone(10 + 2 * step, min(0.8 * step - 1.2, 1.0)) for step in range(6)]
    scene = episode(cones, at=(-15 - 3 * speed, 0.0), speed=speed, steps=int(50 + 700 / speed))
    steps = drive(scene, steering_round, action_repeat=4)
    assert not total(steps, "collided") + total(steps, "off_road")
    assert max(info["ego"][1] for *_, info in steps) > 2.4 and abs(steps[-1][2]["ego"][1]) < 0.4


def test_an_obstacle_is_passed_on_the_side_that_has_room_and_by_no_more_than_it_needs():
    stalled, half_out = widest_offset_m(thing(30)), widest_offset_m(thing(30, -1.7))
    assert stalled > 2.4 and half_out == pytest.approx(stalled - 1.7, abs=1e-4)
    assert widest_offset_m(thing(30, 3.5), at=(0.0, 3.5)) == pytest.approx(-stalled)
    assert widest_offset_m(thing(30), mirror=1) == pytest.approx(-stalled)
    assert not widest_offset_m(thing(30, 3.5)) and not widest_offset_m(thing(30), cone(33, 3.0))


def test_nobody_is_passed_who_has_a_cause_to_stand():
    pedestrian = partial(thing, kind=ObjectKind.PEDESTRIAN, size=(0.6, 0.6))
    for things in ([thing(30), thing(38, speed=2.0)], [thing(30), pedestrian(37, -3.0)], [pedestrian(30)]):
        assert not widest_offset_m(*things)
    assert not widest_offset_m(thing(94), at=(60.0, 0.0)) and widest_offset_m(cone(94), at=(60.0, 0.0))
    assert not widest_offset_m(thing(60), at=(30.0, 0.0), light=LightStatus.RED)
    assert widest_offset_m(thing(60), at=(30.0, 0.0), light=LightStatus.GREEN)


def test_a_car_that_was_seen_to_drive_is_waited_for():
    scene = episode([thing(30, 0.8, speed=3.0)], speed=1.0, steps=100)
    objects = scene.scene.objects
    stops = np.minimum(objects.position, [33.0, np.inf])
    halting = objects._replace(position=stops, velocity=objects.velocity * (stops[:, :1] < 33))
    steps = drive(replace(scene, scene=replace(scene.scene, objects=halting)), steering_round)
    assert steps[-1][0]["way"][0, 1] > 0 and not any(seen["way"][0, way.WIDEST_OFFSET] for seen, *_ in steps)


def test_it_pulls_out_only_if_the_next_lane_will_stay_free():
    def must_wait(*others):
        seen = way_of(thing(30), *others)
        assert bool(seen[way.MUST_WAIT]) != bool(seen[way.PASSING_OFFSET])
        return bool(seen[way.MUST_WAIT])

    assert must_wait(thing(0, 3.5, 8.0)) and must_wait(thing(70, 3.5, -8.0))
    assert not must_wait() and not must_wait(thing(-25, 3.5, 8.0))


def test_the_lead_is_shown_though_a_crowd_is_nearer():
    crowd = [cone(x, y) for x in range(-10, 20) for y in (-2.5, -3.0, -4.0, -5.0, -5.5)]
    assert way_of(*crowd[:100], thing(70, speed=1.0))[0] == way_of(thing(70, speed=1.0))[0] > 0
    assert way_of(*crowd, thing(70, speed=1.0))[0] > 0


def test_being_hit_is_told_once_and_is_no_fault():
    steps = drive(episode([thing(-15, speed=8.0)]), lambda *_: (-0.5, 0), action_repeat=4)
    assert (total(steps, "was_hit"), total(steps, "collided"), total(steps, "steps_taken")) == (1, 0, 59)


def test_replayed_vehicles_get_no_slot():
    scenes = [
        episode([thing(20 * n, 3.5, 8.0) for n in range(-4, 5)], token=str(token)) for token in range(8)
    ]

    def slots_a_world(replayed):
        info = DrivingEnv(scenes, 200, controlled="vehicles", replayed=replayed, seed=0).reset()[1]
        return set(np.bincount(info["world"])[:-1].tolist())

    assert slots_a_world(0) == {10} and slots_a_world(1) == {1} and len(slots_a_world(0.5)) > 2
    with pytest.raises(InputError, match=r"replayed.*vehicles"):
        DrivingEnv(scenes, replayed=0.5)
