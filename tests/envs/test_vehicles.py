"""`DrivingEnv(controlled="vehicles")`: slots that share worlds."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest

from planner import (
    ActionPlanner,
    DrivingEnv,
    InputError,
    ScenarioFilter,
    Simulation,
    load_episodes,
)
from planner.envs.observation import AGENT_SIZE, AGENTS, ROAD_SIZE
from tests.envs.test_driving_env import FEW, PLAIN, trace
from tests.envs.test_official_loop import steady
from tests.simulation.test_planned_traffic import shown_only
from tests.simulation.worlds import episode, thing


def vehicles(scenes, slots, **settings):
    return DrivingEnv(scenes, slots, controlled="vehicles", **PLAIN | settings)


def others_ahead_m(seen):
    agents = seen[ROAD_SIZE:].reshape(AGENTS, AGENT_SIZE)
    return sorted(15 * agents[agents[:, 0] == 1, 1])


def test_each_vehicle_that_moves_is_a_slot_and_sees_the_others():
    seen, info = vehicles([episode([thing(20, 3.5, 6), thing(40), thing(-20, speed=6)])], 4).reset()
    assert info["world"].tolist() == [0, 0, 0, 1] and info["reactive"].all()
    assert others_ahead_m(seen[0]) == pytest.approx([-21.461, 18.539, 38.539], abs=1e-3)
    assert others_ahead_m(seen[1]) == pytest.approx([-40, -18.539, 20], abs=1e-3)


def test_what_one_slot_does_another_meets():
    env = vehicles([episode([thing(20, speed=8)], steps=100)], 2)
    env.reset()
    while not (outcome := env.step([[0, 0], [-1, 0]]))[2].any():
        pass
    _, _, terminated, truncated, info = outcome
    assert terminated.tolist() == [True, False] and not truncated.any()
    assert info["no_ego_at_fault_collisions"].tolist() == [0, 1]
    seen, rewards, *_, info = env.step(np.zeros((2, 2)))
    assert info["world"].tolist() == [1, 0] and rewards[0] == 0
    assert not others_ahead_m(seen[1])  # the vehicle that crashed is gone


def steady_company(town):
    """A busy scenario in a junction, with only the tracks that last through its first five seconds."""

    def lasting(one):
        objects, first = one.scene.objects, one.scene.take(one.start + np.arange(50)).objects
        lasts = np.bincount(first.track, minlength=len(one.scene.track_ids)) == 50
        return replace(one, scene=replace(one.scene, objects=objects.where(lasts[objects.track])))

    crossing = ScenarioFilter(
        scenario_types=["traversing_traffic_light_intersection"], limit_total_scenarios=8
    )
    scenes = map(lasting, load_episodes(town, crossing, split="all"))
    return max(scenes, key=lambda one: np.count_nonzero(one.scene.objects.velocity))


@pytest.mark.parametrize("repeat", [1, 3])
def test_slots_drive_as_the_same_policy_does_in_a_simulation(town, repeat):
    scene = steady_company(town)
    simulation = Simulation([scene], "reactive", controlled="vehicles")
    observations, planner = simulation.reset(), ActionPlanner(steady, repeat)
    count = len(observations)
    env = vehicles([scene], count, action_repeat=repeat)
    seen, info = env.reset()
    assert count > 2 and not info["world"].any()
    for _ in range(12 // repeat):  # until these blind drivers meet
        seen, *_, info = env.step(steady(seen))
        for _ in range(repeat):
            observations = simulation.step(planner.plan_batch(observations))
        np.testing.assert_allclose(info["ego"], [one.ego for one in observations[:count]], rtol=0, atol=1e-9)


def test_a_vehicle_without_a_slot_replays_its_log_until_one_is_free():
    env = vehicles([episode([thing(30, 3.5, 5)], steps=100)], 1)
    env.reset()
    while not env.step([[0, -1]])[2][0]:
        pass
    info = env.step([[0, 0]])[4]
    driven_s = (99 - info["steps_left"][0]) / 10
    assert driven_s > 0.5 and info["ego"][0, :2] == pytest.approx([30 - 1.04 + 5 * driven_s, 3.5])
    while not any((result := env.step([[0, 0]]))[2:4]):
        pass
    assert result[4]["score"][0] == pytest.approx(1, abs=0.02)


def test_a_vehicle_that_leaves_where_its_log_ends_has_made_all_its_progress():
    scene = shown_only(episode([thing(30, 3.5, 8)], steps=100), "track0", stop=50)
    env = vehicles([scene], 2)
    env.reset()
    while not (outcome := env.step([[0, 0], [-0.1, 0]]))[3].any():
        pass
    assert outcome[3].tolist() == [False, True] and outcome[4]["steps_left"][1] > 0
    assert outcome[4]["ego_progress_along_expert_route"][1] == outcome[4]["score"][1] == 1


def test_every_slot_always_drives_and_its_rewards_add_up_to_its_score(town):
    env = DrivingEnv(town, 20, controlled="vehicles", scenario_filter=FEW, seed=0)
    random, info = np.random.default_rng(0), env.reset()[1]
    totals, ended, episodes = info["score"].copy(), np.zeros(20, bool), 0
    for _ in range(150):
        before = info
        seen, rewards, terminated, truncated, info = env.step(
            info["expert_action"] + random.normal(0, 0.2, (20, 2))
        )
        totals = np.where(ended, info["score"], totals + rewards)
        assert np.isfinite(seen).all() and totals == pytest.approx(info["score"])
        assert (info["steps_left"] < before["steps_left"])[~ended].all()
        assert (info["scenario"] == before["scenario"])[~ended].all()
        assert len(np.unique(np.column_stack([info["world"], info["ego"]]), axis=0)) == 20
        ended = terminated | truncated
        episodes += ended.sum()
    assert episodes > 80 and len(set(info["world"])) < 15


def test_threads_and_copies_change_nothing(town):
    def made(**settings):
        return DrivingEnv(town, 12, controlled="vehicles", scenario_filter=FEW, seed=0, **settings)

    assert np.array_equal(trace(made(), 80), trace(made(threads=2), 80))
    env, actions = made(), np.random.default_rng(0).normal(0, 0.2, (60, 12, 2))
    trace(env, 20)
    onward = [
        [np.column_stack(twin.step(one)[:4]) for one in actions]
        for twin in (copy.deepcopy(env), pickle.loads(pickle.dumps(env)), env)
    ]
    np.testing.assert_array_equal(onward[:2], [onward[2]] * 2)


@pytest.mark.parametrize(
    "settings", [{"controlled": "all"}, {"mode": "nonreactive", "controlled": "vehicles"}]
)
def test_a_wrong_setting_is_named(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        DrivingEnv([episode()], **settings)


def test_no_slot_is_blamed_for_another_ones_perturbed_start():
    env = vehicles([episode([thing(8.05, speed=3)], speed=3)], 400, perturb=1, seed=0)
    assert (env.reset()[1]["ego"][1::2, 3] != 3).sum() > 40
    assert env.step(np.tile([-1, 0], (400, 1)))[4]["no_ego_at_fault_collisions"].all()
