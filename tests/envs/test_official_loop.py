"""What is learnt in the environment is what `planner simulate` scores."""

import numpy as np
import pytest
from gymnasium.wrappers import RecordEpisodeStatistics

from planner import (
    ActionPlanner,
    DrivingEnv,
    InputError,
    ObjectKind,
    ScenarioFilter,
    load_episodes,
    score_rollout,
    simulate,
)
from planner.scoring.closed_loop import METRICS
from tests.simulation.worlds import episode, run_episodes, thing
from tools.benchmarks.agreement import compared, reckless

ENDING = "no_ego_at_fault_collisions", "drivable_area_compliance"
BY_LANE = "driving_direction_compliance", "speed_limit_compliance"


@pytest.fixture(scope="module")
def episodes(town):
    return load_episodes(town, ScenarioFilter(limit_total_scenarios=24, shuffle=True), split="all")


@pytest.mark.parametrize(("mode", "repeat"), [("nonreactive", 1), ("nonreactive", 4), ("reactive", 3)])
def test_the_same_actions_give_the_same_states_and_metrics(episodes, mode, repeat):
    pairs = list(compared(episodes, reckless, mode, repeat))
    assert len(pairs) == len(episodes)
    for pair in pairs:
        assert pair.state_error < 1e-6
        for name in set(METRICS) - {*BY_LANE, "score"} if pair.is_whole else ENDING:
            assert pair.ours[name] == pytest.approx(pair.official[name], abs=1e-6), name
    assert [name for name in ENDING if all(pair.ours[name] for pair in pairs)] == []
    assert any(pair.is_whole for pair in pairs)


def test_all_eight_metrics_are_the_official_ones_where_no_lanes_overlap():
    def wrong_way(speed):
        """With no route and no lane its way, it goes straight on."""
        return episode(at=(80.0, 0.0)).with_ego((80.0, 0.0, np.pi), speed_mps=speed)

    drives = [
        (episode([cone(30)]), 0.0, 0.0),
        (episode(), 0.0, -1.0),
        (wrong_way(4.0), 0.0, 0.0),
        (wrong_way(8.0), 0.0, 0.0),
        (episode(steps=150), -1.0, 0.0),
        (episode([thing(16, speed=6.0)], steps=50), 0.0, 0.0),
        (episode(jitter_us=2000), 0.5, 0.0),
    ]
    lost = set()
    for scene, *action in drives:
        (pair,) = compared([scene], lambda seen, action=action: [action], "nonreactive", 2)
        for name in METRICS if pair.is_whole else ENDING:
            assert pair.ours[name] == pytest.approx(pair.official[name], abs=1e-9), name
            lost |= {name} if pair.official[name] < 1 else set()
    assert lost == set(METRICS)


@pytest.mark.parametrize("speed", [8.0, 11.0])
def test_the_rewards_add_up_to_the_official_score(speed):
    scene = episode([thing(60, 3.5, 6.0)], speed=speed, jitter_us=2000)
    env = DrivingEnv.single([scene], perturb=0, mirror=0)
    total, truncated = env.reset()[1]["score"], False
    while not truncated:
        _, reward, terminated, truncated, _ = env.step([-0.05, 0.0])
        assert not terminated
        total += reward
    (rollout,) = run_episodes([scene], lambda: ActionPlanner(lambda seen: [[-0.05, 0.0]]))
    assert 0.5 < total < 1
    assert total == pytest.approx(score_rollout(rollout).score, abs=1e-3)


def steady(observations):
    return np.column_stack([(6 - 5 * observations[:, 0]) / 3, np.zeros(len(observations))])


def cone(x):
    return thing(x, kind=ObjectKind.TRAFFIC_CONE, size=(0.4, 0.4))


@pytest.mark.parametrize(
    ("things", "accelerate", "pays"),
    [
        ([cone(30)], 0, True),
        ([cone(12)], -0.5, False),
        ([cone(30), cone(50)], 0, False),
        ([cone(30), thing(60)], 0, False),
    ],
    ids=["alone", "and then stands", "and another", "and then a car"],
)
def test_hitting_a_cone_pays_what_it_officially_does(things, accelerate, pays):
    scene = episode(things, steps=200)
    env = DrivingEnv.single([scene], perturb=0, mirror=0)
    total, ended = env.reset()[1]["score"], [False]
    while not any(ended):
        _, reward, *ended, info = env.step([accelerate, 0.0])
        total += reward
    (rollout,) = run_episodes([scene], ActionPlanner.trained_in(env, lambda seen: [[accelerate, 0.0]]))
    assert info["no_ego_at_fault_collisions"] < 1
    assert total == pytest.approx(score_rollout(rollout).score, abs=1e-6)
    assert (total > 0.1) == pays


@pytest.mark.parametrize("settings", [{}, {"action_repeat": 2}], ids=str)
def test_a_planner_drives_as_its_environment_did(settings):
    scene = episode(steps=21)
    env = RecordEpisodeStatistics(DrivingEnv.single([scene], perturb=0, mirror=0, **settings))
    seen, truncated = env.reset()[0], False
    while not truncated:
        seen, _, _, truncated, info = env.step(steady(seen[None])[0])
    for make in (ActionPlanner.trained_in(env, steady), lambda: ActionPlanner(steady, **settings)):
        (rollout,) = run_episodes([scene], make)
        np.testing.assert_allclose(rollout.ego[-1], info["ego"], atol=1e-9)


@pytest.mark.parametrize("split", ["train", "val"])
def test_a_planner_is_not_scored_on_the_logs_that_its_environment_drove(town, tmp_path, split):
    env = DrivingEnv(town, 1, split=split, scenarios_in_memory=1)
    make, few = ActionPlanner.trained_in(env, steady), ScenarioFilter(limit_total_scenarios=4, shuffle=True)
    (run,) = simulate(town, make, tmp_path / "unseen", scenario_filter=few)
    assert {one.log.name for one in env.scenarios}.isdisjoint(run.scores["log_name"].to_pylist())
    driven = load_episodes(town, few, split=split)
    with pytest.raises(InputError, match="trained on"):
        simulate(driven, ActionPlanner.trained_in(DrivingEnv(driven), steady), tmp_path / "seen")


def test_a_planner_that_does_not_know_its_logs_is_scored_on_held_out_ones(town, tmp_path):
    few = ScenarioFilter(limit_total_scenarios=6, shuffle=True)
    driven = {one.log.name for one in DrivingEnv(town, 1, scenarios_in_memory=1).scenarios}
    for split, is_unseen in ((None, True), ("all", False)):
        (run,) = simulate(
            town, lambda: ActionPlanner(steady), tmp_path / str(split), scenario_filter=few, split=split
        )
        assert driven.isdisjoint(run.scores["log_name"].to_pylist()) == is_unseen


@pytest.mark.parametrize("actions", [[[0.0]], [[np.nan, 0.0]]])
def test_a_function_that_gives_no_action_is_named(actions):
    (error,) = run_episodes([episode()], lambda: ActionPlanner(lambda seen: actions))
    assert "finite actions of shape (1, 2)" in str(error)
