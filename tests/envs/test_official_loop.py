"""What is learnt in the environment is what `planner simulate` scores."""

import numpy as np
import pytest

from planner import ActionPlanner, DrivingEnv, ScenarioFilter, load_episodes, score_rollout
from tests.simulation.worlds import episode, run_episodes, thing
from tools.benchmarks.agreement import compared, reckless

EXACT = (
    "no_ego_at_fault_collisions",
    "drivable_area_compliance",
    "time_to_collision_within_bound",
    "ego_is_comfortable",
    "ego_progress_along_expert_route",
    "ego_is_making_progress",
)


@pytest.fixture(scope="module")
def episodes(town):
    return load_episodes(town, ScenarioFilter(limit_total_scenarios=24, shuffle=True), split="all")


@pytest.mark.parametrize(("mode", "repeat"), [("nonreactive", 1), ("nonreactive", 4), ("reactive", 3)])
def test_the_same_actions_give_the_same_states_and_metrics(episodes, mode, repeat):
    pairs = list(compared(episodes, reckless, mode, repeat))
    assert len(pairs) == len(episodes)
    for pair in pairs:
        assert pair.state_error < 1e-6
        for name in EXACT if pair.is_whole else EXACT[:2]:
            assert pair.ours[name] == pytest.approx(pair.official[name], abs=1e-6), name
    assert [name for name in EXACT[:2] if all(pair.ours[name] for pair in pairs)] == []
    assert any(pair.is_whole for pair in pairs)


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


@pytest.mark.parametrize("actions", [[[0.0]], [[np.nan, 0.0]]])
def test_a_function_that_gives_no_action_is_named(actions):
    (error,) = run_episodes([episode()], lambda: ActionPlanner(lambda seen: actions))
    assert "finite actions of shape (1, 2)" in str(error)
