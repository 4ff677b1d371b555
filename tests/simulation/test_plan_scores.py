import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from planner import (
    InputError,
    NuPlan,
    Plan,
    ScenarioFilter,
    Simulation,
    Waymo,
    load_episodes,
    score_plans,
    score_rollout,
)
from planner.datasets.dataset import HISTORY_S
from planner.scoring.closed_loop import METRICS
from planner.simulation.episode import cut_episodes
from planner.simulation.plan_scores import PlanScorer, _score
from tests.simulation.worlds import episode, straight_on, thing

COLLISION, ON_ROAD, _, _, TTC, PROGRESS, SPEED, COMFORT, _ = METRICS
TIMES_S = 0.5 * np.arange(1, 17)


def east(speed, start=0.0, acceleration=0.0, drift=0.0):
    times_s = np.minimum(TIMES_S, speed / -acceleration) if acceleration < 0 else TIMES_S
    x = speed * times_s + acceleration * times_s**2 / 2
    return np.column_stack([start + x, drift * x, np.full(16, np.arctan(drift))])


def reckless(ego, count, seed):
    """Arcs at all sorts of speeds, some in reverse."""
    acceleration, curvature = np.random.default_rng(seed).normal(0, [[[2]], [[0.02]]], (2, count, 1))
    strides = 0.5 * np.maximum(ego[3] + acceleration * TIMES_S, -3)
    heading = ego[2] + (curvature * strides).cumsum(axis=1)
    x, y = (
        ego[axis] + (strides * turn(heading)).cumsum(axis=1) for axis, turn in enumerate((np.cos, np.sin))
    )
    return np.stack([x, y, heading], axis=2)


def official_loop(whole, plans, step):
    """The scores of the scenario that starts at a step and lasts 4 s, with each plan followed throughout."""
    frames = whole.scenario.frames[step : step + 42]
    (short,) = cut_episodes(whole.dataset, [replace(whole.scenario, frames=frames)], HISTORY_S)
    simulation = Simulation([short] * len(plans), draw=False)
    first = simulation.reset()[0]
    followed = [Plan.from_poses(np.vstack([first.ego[:3], plan]), first.time_us, 0.5) for plan in plans]
    while simulation.step(followed):
        pass
    # Officially the expert gets one more step than the ego.
    expert = short.expert._replace(states=short.expert.states[:-1])
    scores = [score_rollout(replace(rollout, expert=expert)) for rollout in simulation.results()]
    return {name: np.array([one.metrics[name].score for one in scores]) for name in METRICS[:-1]} | {
        "score": np.array([one.score for one in scores])
    }


@pytest.mark.parametrize("data", ["standin", "waymo"])
def test_the_metrics_are_those_of_the_official_loop_following_the_same_plan(shared, data):
    dataset = (
        NuPlan(shared / "standin/logs", shared / "standin/maps")
        if data == "standin"
        else Waymo(shared / "waymo/training_20s", egos="all")
    )
    failed = set()
    for whole in load_episodes(dataset, ScenarioFilter(limit_total_scenarios=4), split="all"):
        for step in (0, 70, whole.steps - 20):
            plans = reckless(whole.scene.ego[whole.start + step], 16, step)
            ours, official = score_plans(whole, plans, step), official_loop(whole, plans, step)
            # Progress is along all that the expert drove, which tells more than 4 s of it do.
            for name in set(METRICS) - {"ego_is_making_progress", PROGRESS, "score"}:
                np.testing.assert_allclose(ours[name], official[name], atol=1e-9, err_msg=name)
                failed |= {name} if 0 < (official[name] < 1).sum() < len(plans) else set()
    assert len(failed) == 6


def test_in_a_scenario_of_four_seconds_the_whole_score_is_the_official_one(town):
    for whole in load_episodes(town, ScenarioFilter(limit_total_scenarios=4)):
        scenario = replace(whole.scenario, frames=whole.scenario.frames[:42])
        (short,) = cut_episodes(town, [scenario], HISTORY_S)
        plans = reckless(short.scene.ego[short.start], 16, 0)
        ours, official = score_plans(short, plans), official_loop(short, plans, 0)
        for name in METRICS:
            np.testing.assert_allclose(ours[name], official[name], atol=1e-9, err_msg=name)


def test_known_answers_before_a_parked_car():
    plans = [east(8), east(8, acceleration=-2), east(8, acceleration=-8), east(8, drift=-0.2)]
    scores = score_plans(episode([thing(32)]), plans)
    assert scores[COLLISION].tolist() == [0, 1, 1, 1]
    assert scores[COMFORT][:3].tolist() == [1, 1, 0]
    assert scores[ON_ROAD].tolist() == [1, 1, 1, 0]
    assert scores["score"].argmax() == 1 and scores["score"][[0, 3]].tolist() == [0, 0]
    assert scores["progress_m"][0] == pytest.approx(32, abs=1e-3)
    assert scores[PROGRESS][1] == pytest.approx(scores["progress_m"][1] / 32)


@pytest.mark.parametrize("x", [20.0, 105.0, 130.0])
def test_progress_counts_from_where_the_ego_is_in_any_block(x):
    ego = [x, 0, 0, 4, 0, 0, 0]
    scores = score_plans(episode(speed=10, steps=150), [east(4, x)], 100, ego=ego)
    assert scores["progress_m"] == pytest.approx([16], abs=1e-3)
    assert scores[PROGRESS] == pytest.approx([0.4], abs=1e-3)


def test_a_planner_that_takes_the_best_of_its_plans_stops_for_a_parked_car():
    world = episode([thing(45)], steps=100)
    simulation = Simulation([world])
    (now,) = simulation.reset()
    while now.step < world.steps - 1:
        x, speed = now.ego[0], max(now.ego[3], 1e-3)
        plans = np.array([east(speed, x, acceleration) for acceleration in (0, -0.5, -1, -2, -3)])
        scores = score_plans(world, plans, now.step, ego=now.ego)
        best = plans[(scores[TTC] * scores["progress_m"]).argmax()]
        (now,) = simulation.step([Plan.from_poses(np.vstack([now.ego[:3], best]), now.time_us, 0.5)])
    simulation.step([straight_on(now)])
    (rollout,) = simulation.results()
    assert score_rollout(rollout).metrics[COLLISION].score == 1 and rollout.ego[-1, 0] > 25


def test_a_plan_scores_the_same_in_any_company_and_no_plans_give_no_scores():
    world = episode([thing(32), thing(-12, speed=12)], jitter_us=500)
    plans = reckless(world.scene.ego[world.start], 20, 0)
    together = score_plans(world, plans)
    for index in range(len(plans)):
        alone = score_plans(world, plans[index : index + 1])
        assert {name: value[0] for name, value in alone.items()} == {
            name: value[index] for name, value in together.items()
        }
    assert score_plans(world, plans[:0])["score"].shape == (0,)


def test_the_boxes_of_a_simulation_can_stand_in_for_the_logged_ones():
    simulation = Simulation([episode([thing(32)])])
    observations = simulation.reset()
    ego = observations[0].ego
    while observations:
        observations = simulation.step([straight_on(observations[0])])
    scorers = (
        PlanScorer(episode([thing(300)]), simulation.results()[0].objects),
        PlanScorer(episode([thing(300)])),
    )
    assert [one.score(0, ego, east(8)[None], 500_000)[0][0, 0] for one in scorers] == [0, 1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"plans": east(8)}, r"plans: must have the shape \[plans, 8 to 100 poses, 3\], not \[16, 3\]"),
        ({"plans": [east(8)[:7]]}, "plans: must have the shape"),
        ({"plans": [east(8), east(8)[:9]]}, "plans: must be an array of numbers"),
        ({"plans": [east(np.nan)]}, "plans: holds NaN"),
        ({"plans": [east(8), east(1e300)]}, "plan 1 are too large"),
        ({"plans": [east(8, 5000)]}, "to_world"),
        ({"plans": [east(8, -4)]}, "first pose must be the one after 0.5 s"),
        ({"step": 59}, "step=59.*under 59"),
        ({"step": -1}, "step=-1"),
        ({"ego": [0, 0, 0]}, "ego: must have the shape"),
        ({"episode": "token"}, "episode"),
    ],
)
def test_bad_input_is_refused_with_its_cause(arguments, cause):
    with pytest.raises(InputError, match=cause):
        score_plans(**{"episode": episode(), "plans": [east(8)]} | arguments)


def test_it_needs_no_torch_and_lets_other_threads_run():
    program = (
        "import sys, planner; from tests.simulation.test_plan_scores import east, episode;"
        "planner.score_plans(episode(), [east(8)]); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
    assert _score.targetoptions["nogil"]
