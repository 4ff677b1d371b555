"""`recipe=self_play`, and driving with what it trains."""

import runpy
import sys
from functools import partial
from math import inf

import numpy as np
import pytest
import torch

from planner import InputError, PolicyPlanner, Run
from planner.cli import main
from planner.learning.guidance import guidance_loss
from planner.support.checkpoint_file import load_checkpoint, save_checkpoint
from planner.support.text import read_yaml
from planner.support.torch_threads import torch_threads
from tests.conftest import ROOT
from tests.simulation.worlds import episode, run_episodes, thing

TINY = "recipe=self_play", "data.worlds=10", "ppo.envs=16", "closed_loop.scenarios=1", "workers=1"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("self-play")
    for samples in (600, 1200):  # the second resumes
        assert main(["reinforce", *TINY, f"ppo.samples={samples}", f"output_dir={folder}"]) == 0
    return folder / "checkpoints/last.pt"


@pytest.mark.slow
def test_it_learns_from_generated_training_worlds_alone(trained):
    planner = PolicyPlanner(trained)
    assert [name[:16] for name in planner.training_logs] == [f"world-1000-{n:05d}" for n in range(8)]
    assert not planner.rolls_back


@pytest.mark.slow
def test_a_temperament_reaches_the_policy_and_is_checked(trained, policy):
    def drive(temperament):
        return run_episodes([episode()], lambda: PolicyPlanner(trained, temperament=temperament))[0].ego

    assert np.array_equal(drive(None), drive((0.6, -1, 1))) and not np.array_equal(
        drive(None), drive((-1, 0, 0))
    )
    for checkpoint, temperament in ((trained, (2, 0, 0)), (trained, (0, 0)), (policy, (0, 0, 0))):
        with pytest.raises(InputError, match=r"planner\.temperament"):
            PolicyPlanner(checkpoint, temperament=temperament)


@pytest.mark.slow
def test_it_drives_on_one_thread_and_leaves_the_others_to_the_caller(trained):
    planner, threads = PolicyPlanner(trained), set()
    planner.policy.actor.register_forward_hook(lambda *_: threads.add(torch.get_num_threads()))
    with torch_threads(2):
        run_episodes([episode()], lambda: planner)
        assert threads == {1} and torch.get_num_threads() == 2


@pytest.mark.slow
def test_it_drives_the_traffic_which_can_be_compared_with_the_logs(trained, cli, capsys, monkeypatch):
    shared = "simulate", "data=generated", "data.worlds=4", "planner=log_future", "workers=1"
    traffic = "mode=reactive", "traffic=policy", f"traffic.checkpoint={trained}"
    assert cli(*shared, "output_dir=logged")[0] == cli(*shared, *traffic, "output_dir=driven")[0] == 0
    assert any(rollout.traffic["driven"] for rollout, _ in Run.open("driven"))
    monkeypatch.setattr(sys, "argv", ["", "logged", "logged", "driven"])
    runpy.run_path(str(ROOT / "examples/traffic_realism.py"), run_name="__main__")
    same, driven = capsys.readouterr().out.splitlines()
    assert same.count(": 0.00") == 3 and not driven.count(": 0.00")


@pytest.mark.slow
def test_a_checkpoint_from_before_there_was_a_way_drives_without_it(trained, tmp_path):
    checkpoint, columns = load_checkpoint(trained), np.s_[73:98]
    weights = checkpoint["model"]["policy.scene.0.weight"]
    weights[:, columns] = 0
    save_checkpoint(tmp_path / "blind.pt", checkpoint)
    checkpoint["model"]["policy.scene.0.weight"] = torch.from_numpy(
        np.delete(weights.numpy(), columns, axis=1)
    )
    del checkpoint["metadata"]["_sees_way"]
    save_checkpoint(tmp_path / "early.pt", checkpoint)
    blind, early = (
        run_episodes([episode([thing(40)])], partial(PolicyPlanner, tmp_path / name, temperament=given))[
            0
        ].ego
        for name, given in (("blind.pt", (0.5, -0.5, 1)), ("early.pt", None))
    )
    np.testing.assert_allclose(early, blind, atol=1e-4)
    again = f"start_from={tmp_path / 'early.pt'}", "env.observation=null", "ppo.samples=600"
    assert main(["reinforce", *TINY, *again, f"output_dir={tmp_path / 'run'}"]) == 0
    assert PolicyPlanner(tmp_path / "run/checkpoints/last.pt").policy.scene[0].in_features == 201


@pytest.mark.slow
def test_a_training_on_logs_goes_on_from_it_at_a_lower_rate(trained, policy, town_root, cli, tmp_path):
    small = f"data.root={town_root}", "ppo.envs=16", "ppo.samples=600", "closed_loop.scenarios=1", "workers=1"
    for name, start, rate in ("adapted", trained, 3e-4), ("continued", policy, 2e-3):
        status, printed = cli("reinforce", *small, f"start_from={start}", f"output_dir={name}")
        assert status == 0, printed
        assert float(read_yaml(tmp_path / name / "config.yaml")["trainer"]["optimizer"]["lr"]) == rate


def test_the_reward_of_self_play_needs_its_observation(cli):
    status, printed = cli("reinforce", *TINY, "env.observation=null", "output_dir=run")
    assert status == 2 and "env.observation=self_play" in printed


def test_guidance_only_moves_an_action_that_is_outside_its_hint():
    holding, braking = [1, -0.2, inf, 0, 0], [1, -inf, -0.5, 0, 0]
    hints = [holding, holding, braking, braking, [0, -inf, inf, 0, 0.9], [0, -inf, inf, 1, 0.9]]
    actions = torch.tensor([[-1.0, 0.3], [0.5, 0.3]] * 3, requires_grad=True)
    guidance_loss(actions, torch.tensor(hints)).backward()
    assert actions.grad.sign().tolist() == [[-1, 0], [0, 0], [0, 0], [1, 0], [0, 0], [0, -1]]
