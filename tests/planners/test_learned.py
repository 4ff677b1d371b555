from functools import partial

import numpy as np
import pytest

from planner import HybridPlanner, MLPlanner, ScenarioFilter, Simulation, load_episodes, score_rollout
from planner.simulation import run_episodes
from tests.simulation.worlds import episode


@pytest.fixture(scope="module")
def episodes(town):
    return load_episodes(town, ScenarioFilter(limit_total_scenarios=3))


@pytest.mark.parametrize("kind", [MLPlanner, HybridPlanner])
def test_a_plan_starts_at_the_present_and_is_the_same_alone_or_in_a_batch(kind, checkpoint, episodes):
    observations = Simulation(episodes).reset()
    for observation, plan in zip(observations, kind(checkpoint).plan_batch(observations), strict=True):
        (alone,) = kind(checkpoint).plan_batch([observation])
        np.testing.assert_allclose(plan.states, alone.states, rtol=0, atol=1e-3)
        assert (plan.time_us[0], plan.time_us[-1]) == (observation.time_us, observation.time_us + 8_000_000)
        assert np.hypot(*(plan.states[0, :2] - observation.ego[:2])) < 2


def test_the_rules_rescue_a_network_that_cannot_drive(checkpoint, episodes):
    def score(kind):
        return np.mean(
            [score_rollout(rollout).score for rollout in run_episodes(episodes, partial(kind, checkpoint))]
        )

    assert score(HybridPlanner) > score(MLPlanner) + 0.2


@pytest.mark.parametrize("kind", [MLPlanner, HybridPlanner])
def test_far_off_the_map_a_run_finishes_and_scores_zero(kind, checkpoint):
    lost = [episode(at=(0, 5000), route=route, steps=5) for route in ((), (1, 2, 3))]
    for rollout in run_episodes(lost, partial(kind, checkpoint)):
        result = score_rollout(rollout)
        assert result.metrics["drivable_area_compliance"].score == result.score == 0
