"""The policy that ships, and the recipe that trains it."""

import runpy
import sys

import numpy as np
import pytest

from planner import (
    Generated,
    InputError,
    LightStatus,
    ObjectKind,
    PolicyPlanner,
    Run,
    load_episodes,
    score_rollout,
)
from planner.planners import policy_checkpoint
from planner.planners.idm import IDMPlanner
from planner.planners.policy_checkpoint import SHIPPED, load_policy
from planner.scoring.rules import RED_LIGHT
from tests.conftest import ROOT
from tests.simulation.worlds import episode, run_episodes, thing

TINY = (
    "recipe=self_play",
    "data.worlds=10",
    "ppo.envs=16",
    "ppo.samples=1000",
    "closed_loop.scenarios=1",
    "workers=1",
)


def run_script(path, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [path, *map(str, arguments)])
    runpy.run_path(str(ROOT / path), run_name="__main__")


def test_it_is_small_and_has_learnt_from_generated_worlds_alone():
    assert SHIPPED.stat().st_size < 2e6
    assert {name.rpartition("-")[0] for name in PolicyPlanner().training_logs} == {"world-1000"}


def test_it_drives_as_it_learnt_to():
    """This pins the meaning of each value of its observation."""
    things = [
        thing(85, 0.5, 5.0),
        thing(50, 3.5, 9.0),
        thing(95, -2.5, kind=ObjectKind.PEDESTRIAN, size=(0.6, 0.6)),
    ]
    (rollout,) = run_episodes([episode(things, at=(60.0, 0.4), light=LightStatus.YELLOW)], PolicyPlanner)
    np.testing.assert_allclose(rollout.ego[-1, :4], [0, 0, 0, 0], rtol=0, atol=1e-2)


def test_it_beats_idm_on_worlds_that_it_has_not_seen():
    episodes = load_episodes(Generated(worlds=30), split="all")
    ours, idm = (
        np.mean([score_rollout(one).score for one in run_episodes(episodes, kind)])
        for kind in (PolicyPlanner, IDMPlanner)
    )
    assert ours > idm


def test_it_waits_at_a_red_light_without_rolling_back():
    (rollout,) = run_episodes([episode(at=(50.0, 0.0), light=LightStatus.RED, steps=150)], PolicyPlanner)
    assert score_rollout(rollout).metrics[RED_LIGHT].score == 1
    assert rollout.ego[-1, 0] > 80 and rollout.ego[:, 3].min() > -1e-3


def test_its_pace_sets_its_speed():
    def final_speed(pace):
        scene = episode(at=(130.0, 0.0), steps=100)
        return run_episodes([scene], lambda: PolicyPlanner(temperament=(pace, 0, 0)))[0].ego[-1, 3]

    assert final_speed(-1) + 1.5 < final_speed(1) < 10.5


def test_a_temperament_is_checked(policy):
    for checkpoint, temperament in ((None, (2, 0, 0)), (None, (0, 0)), (policy, (0, 0, 0))):
        with pytest.raises(InputError, match=r"planner\.temperament"):
            PolicyPlanner(checkpoint, temperament=temperament)


@pytest.mark.slow
def test_it_drives_the_traffic_which_can_be_compared_with_the_logs(cli, capsys, monkeypatch):
    shared = "simulate", "data=generated", "data.worlds=4", "planner=log_future", "workers=1"
    assert cli(*shared, "output_dir=logged")[0] == 0
    assert cli(*shared, "mode=reactive", "traffic=policy", "output_dir=driven")[0] == 0
    assert any(rollout.traffic["driven"] for rollout, _ in Run.open("driven"))
    run_script("examples/traffic_realism.py", monkeypatch, "logged", "logged", "driven")
    same, driven = capsys.readouterr().out.splitlines()
    assert same.count(": 0.00") == 3 and not driven.count(": 0.00")


@pytest.mark.slow
def test_the_recipe_goes_on_from_it_and_the_result_can_ship(cli, tmp_path, monkeypatch, policy):
    status, printed = cli("reinforce", *TINY, "start_from=policy", "trainer.precision=fp32", "output_dir=run")
    assert status == 0, printed
    monkeypatch.setattr(policy_checkpoint, "SHIPPED", tmp_path / "shipped.pt")
    with pytest.raises(SystemExit, match="real logs"):
        run_script("tools/ship_policy.py", monkeypatch, policy)
    run_script("tools/ship_policy.py", monkeypatch, "run/checkpoints/last.pt")
    before, after = (load_policy(path) for path in (SHIPPED, tmp_path / "shipped.pt"))
    assert 0 < (before.actor.weight - after.actor.weight).abs().max() < 0.1
    assert not after.rolls_back and type(after.observer) is type(before.observer)


def test_the_reward_of_self_play_needs_its_observation(cli):
    status, printed = cli("reinforce", *TINY, "env.observation=null", "output_dir=run")
    assert status == 2 and "env.observation=self_play" in printed
