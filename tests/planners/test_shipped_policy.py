"""The policy that ships."""

import runpy
import sys
from pathlib import Path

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
from planner.learning.dagger.rounds import teacher_of
from planner.learning.settings import RolloutTraining
from planner.planners import policy_checkpoint
from planner.planners.hybrid import HybridPlanner
from planner.planners.idm import IDMPlanner
from planner.planners.policy_checkpoint import SHIPPED, load_policy
from planner.scoring.rules import RED_LIGHT
from planner.support.checkpoint_file import load_checkpoint
from planner.support.hashing import file_digest
from planner.support.text import read_yaml
from tests.conftest import ROOT
from tests.simulation.worlds import episode, run_episodes, thing

TINY = "data=generated", "data.worlds=10", "ppo.envs=16", "ppo.samples=1000", "closed_loop.scenarios=1"


def run_script(path, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [path, *map(str, arguments)])
    runpy.run_path(str(ROOT / path), run_name="__main__")


def test_it_is_small_and_has_learnt_from_generated_worlds_alone():
    assert SHIPPED.stat().st_size < 2e6
    assert {name.rpartition("-")[0] for name in PolicyPlanner().training_logs} == {"world-1000", "world-1001"}


def test_it_drives_as_it_learnt_to():
    """This pins the meaning of each value of its observation."""
    things = [
        thing(85, 0.5, 5.0),
        thing(50, 3.5, 9.0),
        thing(95, -2.5, kind=ObjectKind.PEDESTRIAN, size=(0.6, 0.6)),
    ]
    (rollout,) = run_episodes([episode(things, at=(60.0, 0.4), light=LightStatus.YELLOW)], PolicyPlanner)
    np.testing.assert_allclose(rollout.ego[-1, :4], [92.464, 0.096, -0.003, 1.673], rtol=0, atol=1e-2)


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


@pytest.mark.slow
def test_its_name_alone_drives_the_ego_and_the_traffic(cli):
    keys = "data=generated", "data.worlds=3", "planner=policy", "mode=reactive", "traffic=policy", "workers=1"
    status, printed = cli("simulate", *keys, "output_dir=run")
    assert status == 0, printed
    run = Run.open("run")
    assert any(rollout.traffic["driven"] for rollout, _ in run)
    assert run.settings["checkpoint"] == {"file": file_digest(SHIPPED)}


def test_its_name_gives_way_to_whatever_the_user_has_called_so(checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert HybridPlanner(checkpoint, policy="shipped").policy.checkpoint == SHIPPED
    teaching = RolloutTraining(at_steps=(1,), teacher=Path("shipped"))
    assert teacher_of(teaching).checkpoint == SHIPPED
    assert teaching.describe()["teacher"] == file_digest(SHIPPED)
    Path("shipped").mkdir()
    with pytest.raises(InputError, match="shipped: cannot be read"):
        PolicyPlanner("./shipped/")
    assert PolicyPlanner().checkpoint == SHIPPED


def test_hybrids_policy_cannot_replace_the_keys_of_the_planner_of_that_name(cli):
    status, printed = cli("simulate", "data=generated", "planner=hybrid,policy", "planner.policy=mine.pt")
    assert status == 2 and "planner.hybrid.policy" in printed


@pytest.mark.slow
def test_a_training_goes_gently_on_from_it_and_the_result_can_ship(cli, tmp_path, monkeypatch, policy):
    status, printed = cli("reinforce", *TINY, "start_from=shipped", "workers=1", "output_dir=run")
    assert status == 0, printed
    assert read_yaml(tmp_path / "run/config.yaml")["trainer"]["optimizer"]["lr"] == "0.0003"
    monkeypatch.setattr(policy_checkpoint, "SHIPPED", tmp_path / "shipped.pt")
    with pytest.raises(SystemExit, match="real logs"):
        run_script("tools/ship_policy.py", monkeypatch, policy)
    run_script("tools/ship_policy.py", monkeypatch, "run/checkpoints/last.pt")
    before, after = (load_policy(path) for path in (SHIPPED, tmp_path / "shipped.pt"))
    assert 0 < (before.actor.weight - after.actor.weight).abs().max() < 0.1
    assert "start_from" not in load_checkpoint(tmp_path / "shipped.pt")["record"]["settings"]
    assert not after.rolls_back and type(after.observer) is type(before.observer)
