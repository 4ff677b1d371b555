from functools import partial

import numpy as np
import pytest
import torch

from planner import (
    HybridPlanner,
    MLPlanner,
    ObjectKind,
    PolicyPlanner,
    Prediction,
    ScenarioFilter,
    Simulation,
    load_episodes,
    score_rollout,
)
from planner.planners.world_prediction import in_the_world
from tests.simulation.worlds import episode, run_episodes, thing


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


def test_forecasts_are_placed_the_same_alone_or_in_a_batch(checkpoint, episodes):
    planner = MLPlanner(checkpoint)
    observations = Simulation([episodes[0], episode(), *episodes[1:]]).reset()
    together = list(in_the_world(observations, *planner.predict(observations)))
    assert [len(one.tracks) > 0 for one in together] == [True, False, True, True]
    for observation, expected in zip(observations, together, strict=True):
        (alone,) = in_the_world([observation], *planner.predict([observation]))
        for part, expected_part in zip(alone, expected, strict=True):
            np.testing.assert_allclose(part, expected_part, rtol=0, atol=1e-3)


@pytest.mark.slow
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


def scripted(checkpoint, speed_mps, others_mps=(0.0, 0.0), **settings):
    """A hybrid whose network goes straight on at one speed, and expects all others to move at one velocity."""
    planner, times_s = HybridPlanner(checkpoint, "cpu", **settings), 0.5 * torch.arange(1, 17)[:, None]

    def forward(graph):
        mode = times_s * torch.tensor([speed_mps, 0, 0])
        others = graph.actor_position[:, None] + times_s * torch.tensor(others_mps)
        return Prediction(mode.expand(graph.num_graphs, 1, 16, 3), torch.zeros(graph.num_graphs, 1), others)

    planner.model.forward = forward
    return planner


def metres_in_3_s(planner, run):
    (plan,) = planner.plan_batch(Simulation([run]).reset())
    return plan.states[30, 0]


def test_on_a_free_road_the_hybrid_follows_the_network(checkpoint):
    assert metres_in_3_s(scripted(checkpoint, 6.5), episode(speed=6.5)) == pytest.approx(19.5)


def test_the_hybrid_moves_on_when_the_network_stands_for_no_reason(checkpoint):
    (rollout,) = run_episodes([episode(steps=150)], partial(scripted, checkpoint, 0.0))
    assert score_rollout(rollout).metrics["ego_is_making_progress"].score == 1


def test_the_hybrid_slows_for_what_only_the_network_foresees(checkpoint):
    run, cutting_in = episode([thing(24, y=6)]), (0.0, -2.0)
    heeding, ignoring = (scripted(checkpoint, 8.0, cutting_in, network_forecasts=on) for on in (True, False))
    assert metres_in_3_s(ignoring, run) == pytest.approx(24)
    assert metres_in_3_s(heeding, run) < 20


def test_the_hybrid_heeds_the_likeliest_of_several_forecasts(checkpoint):
    def metres(logits):
        planner = scripted(checkpoint, 8.0)
        staying, cutting_in = planner.model.forward, scripted(checkpoint, 8.0, (0.0, -2.0)).model.forward

        def forward(graph):
            modes = torch.stack([one(graph).actor_futures for one in (staying, cutting_in)], dim=1)
            return staying(graph)._replace(actor_futures=modes, actor_logits=logits.expand(len(modes), 2))

        planner.model.forward = forward
        return metres_in_3_s(planner, episode([thing(24, y=6)]))

    assert metres(torch.tensor([0.0, 1.0])) < 20 < metres(torch.tensor([1.0, 0.0]))


@pytest.mark.parametrize(("samples", "finds_it"), [(1, False), (16, True)])
def test_the_hybrid_chooses_among_many_samples(checkpoint, samples, finds_it):
    planner = scripted(checkpoint, 6.5, samples=samples)
    straight_on = planner.model.forward

    def forward(graph):
        """Only a batch's tenth sample stays on the road."""
        prediction, aside = straight_on(graph), 1 + torch.rand(graph.num_graphs, 1, 1)
        aside[9:10] = 0
        plans = prediction.trajectories.clone()
        plans[..., 1], plans[..., 2] = aside * plans[..., 0], aside.atan()
        return prediction._replace(trajectories=plans)

    planner.model.forward = forward
    assert (metres_in_3_s(planner, episode(speed=6.5)) == pytest.approx(19.5)) == finds_it


def metric(run, make, name="no_ego_at_fault_collisions"):
    (rollout,) = run_episodes([run], make)
    return score_rollout(rollout).metrics[name].score


@pytest.mark.parametrize(
    ("ahead", "speed", "settings"),
    [
        (thing(30), 8.0, {}),
        (thing(30), 8.0, {"trust": 100.0}),
        (thing(55), 14.0, {}),
        (thing(10), 1.0, {}),
        (thing(25, speed=2.0), 8.0, {}),
        (thing(30, kind=ObjectKind.PEDESTRIAN, size=(0.5, 0.5)), 8.0, {}),
    ],
    ids=["parked", "with much trust", "fast", "creeping", "slow car", "pedestrian"],
)
def test_the_hybrid_keeps_clear_of_what_its_network_expects_to_leave(checkpoint, ahead, speed, settings):
    run = episode([ahead], speed=speed, steps=150)
    (rollout,) = run_episodes([run], partial(scripted, checkpoint, speed, (speed + 2, 0.0), **settings))
    assert score_rollout(rollout).metrics["no_ego_at_fault_collisions"].score == 1
    front_m = rollout.ego[-1, 0] + run.scene.vehicle.rear_axle_to_center_m + run.scene.vehicle.length_m / 2
    assert 0.3 < ahead[0] + 15 * ahead[2] - ahead[4][0] / 2 - front_m < 12


@pytest.mark.parametrize(
    ("things", "action", "name"),
    [
        ([thing(30)], [0.3, 0.0], "no_ego_at_fault_collisions"),
        (
            [thing(30, kind=ObjectKind.TRAFFIC_CONE, size=(0.4, 0.4))],
            [0.3, 0.0],
            "no_ego_at_fault_collisions",
        ),
        ([], [0.0, -1.0], "drivable_area_compliance"),
    ],
    ids=["parked car", "cone", "off the road"],
)
def test_the_hybrids_safety_check_covers_the_policys_plan(checkpoint, policy, things, action, name):
    def reckless(planner):
        planner.act = lambda seen: [action] * len(seen["ego"])
        return planner

    def hybrid():
        planner = scripted(checkpoint, 8.0, (10.0, 0.0), policy=policy, policy_trust=5.0)
        reckless(planner.policy)
        return planner

    run = episode(things, steps=100)
    assert metric(run, lambda: reckless(PolicyPlanner(policy)), name) < 1 == metric(run, hybrid, name)


def test_the_hybrid_brakes_when_every_candidate_collides(checkpoint):
    assert metres_in_3_s(scripted(checkpoint, 4.0), episode([thing(7)], speed=4.0)) <= 0


def test_the_hybrid_drives_as_its_policy_does_until_that_would_collide(checkpoint, policy):
    free, blocked = episode(steps=20), episode([thing(26)])
    ((alone,), (advised,)) = (
        run_episodes([free], make)
        for make in (lambda: PolicyPlanner(policy), lambda: scripted(checkpoint, 7, policy=policy))
    )
    np.testing.assert_array_equal(alone.ego, advised.ego)
    for make, safe in (
        (lambda: PolicyPlanner(policy), 0),
        (lambda: scripted(checkpoint, 7, policy=policy), 1),
    ):
        (rollout,) = run_episodes([blocked], make)
        assert score_rollout(rollout).metrics["no_ego_at_fault_collisions"].score == safe


def test_the_hybrid_moves_on_when_its_policy_stands_for_no_reason(checkpoint, policy):
    def hybrid():
        planner = scripted(checkpoint, 7, policy=policy)
        planner.policy.act = lambda seen: [[-1.0, 0.0]] * len(seen["ego"])
        return planner

    assert metric(episode(steps=150), hybrid, "ego_is_making_progress") == 1


def test_pdm_closed_drives_when_the_network_gives_nan(checkpoint):
    (rollout,) = run_episodes([episode()], partial(scripted, checkpoint, float("nan")))
    assert score_rollout(rollout).score > 0.9
    assert any("not finite" in note for note in rollout.notes)


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("kind", [MLPlanner, HybridPlanner])
def test_a_gpu_plans_as_the_cpu_does(kind, checkpoint, episodes):
    plans = (kind(checkpoint, device).plan_batch(Simulation(episodes).reset()) for device in ("cuda", "cpu"))
    for on_gpu, on_cpu in zip(*plans, strict=True):
        np.testing.assert_allclose(on_gpu.states, on_cpu.states, rtol=0, atol=0.05)
