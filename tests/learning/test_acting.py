"""How PPO collects a round: with which weights, and in which processes."""

import os
import signal
import subprocess
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from planner import DrivingEnv, Observer
from planner.learning import reinforcement
from planner.learning.acting import Actor, ActorProcesses, Turn
from planner.learning.ppo import PPOTask
from planner.learning.settings import PPO, Environment
from planner.models.policy import MLPPolicy
from planner.planners.policy_checkpoint import build_policy
from tests.cli.launchers import PLANNER
from tests.learning.reinforcing import small
from tests.trainer.ranks import wait_until
from tests.trainer.toys import assert_same_weights, saved

pytestmark = pytest.mark.slow


def test_a_round_is_driven_midway_along_the_last_step(cli, town_root, monkeypatch):
    before_steps, driving = [], []
    learn, act = PPOTask.training_step, Actor.__call__

    def learning(task, batch):
        before_steps.append(deepcopy(task.policy.state_dict()))
        return learn(task, batch)

    def acting(actor, turn):
        rollout = act(actor, turn)
        driving.append(deepcopy(actor.policy.state_dict()))
        return rollout

    monkeypatch.setattr(PPOTask, "training_step", learning)
    monkeypatch.setattr(Actor, "__call__", acting)
    assert cli(*small(town_root, "run", "closed_loop.scenarios=0"))[0] == 0
    torch.testing.assert_close(driving[0], before_steps[0])
    for weights, start, end in zip(driving[1:], before_steps[3::4], before_steps[4::4], strict=False):
        assert not torch.allclose(start["scene.0.weight"], end["scene.0.weight"], rtol=0, atol=1e-5)
        torch.testing.assert_close(weights, {name: (start[name] + end[name]) / 2 for name in start})
    assert len(driving) == 3


def test_processes_give_the_rollouts_of_their_actors_side_by_side(town):
    policy = build_policy(MLPPolicy, {}, Observer, 4)
    make_env = partial(DrivingEnv, town, observation=Observer(), scenarios_in_memory=4)
    actors = [
        Actor(deepcopy(policy), partial(make_env, 2 + index, shard=(index, 2)), 40, None)
        for index in range(2)
    ]
    processes = ActorProcesses(deepcopy(actors), torch.device("cpu"))
    for round_index in range(2):
        weights = {name: one + 0.01 * round_index for name, one in policy.state_dict().items()}
        joint = processes(Turn(weights, 7, round_index))
        seeds = np.random.SeedSequence(7).generate_state(2).tolist()
        first, second = (
            act(Turn(weights, seed, round_index)) for act, seed in zip(actors, seeds, strict=True)
        )
        for whole, left, right in zip(
            (joint.observations["agents"], *joint[1:]),
            (first.observations["agents"], *first[1:]),
            (second.observations["agents"], *second[1:]),
            strict=True,
        ):
            torch.testing.assert_close(whole, torch.cat([left, right], dim=1))
    processes.close()


def test_a_signal_that_also_kills_the_actors_loses_nothing(cli, town_root, tmp_path):
    keys = "ppo.actors=2", "ppo.samples=6400", "closed_loop.scenarios=0"
    with subprocess.Popen([*PLANNER, *small(town_root, "run", *keys)], start_new_session=True) as process:
        wait_until(lambda: process.poll() is not None or Path("run/checkpoints/last.pt").exists(), 300)
        os.killpg(process.pid, signal.SIGTERM)
        assert process.wait() == 130
    assert 0 < saved(Path("run"))["step"] < 80
    for name in ("run", "whole"):
        status, printed = cli(*small(town_root, name, *keys))
        assert status == 0, printed
    assert_same_weights(Path("run"), Path("whole"))


def failing_reward(views, info):
    raise ZeroDivisionError("in my reward")


def test_an_error_in_an_actor_reaches_the_user(cli, town_root):
    with pytest.raises(ZeroDivisionError, match="in my reward") as raised:
        cli(*small(town_root, "run", "ppo.actors=2", f"env.reward={__name__}:failing_reward"))
    assert "in failing_reward" in raised.value.__notes__[0]


class Unusual(MLPPolicy):
    def __init__(self, shapes, privileged_size):
        super().__init__(shapes, privileged_size, width=16)
        self.alias = self.actor
        self.register_buffer("halves", torch.ones(2, dtype=torch.bfloat16))

    def get_extra_state(self):
        return {"version": 1}

    def set_extra_state(self, state):
        assert state == {"version": 1}


def test_any_state_reaches_the_actors_and_tied_weights_are_centred(cli, town_root):
    status, printed = cli(*small(town_root, "run", "ppo.actors=2", f"policy={__name__}:Unusual"))
    assert status == 0, printed
    task = PPOTask(build_policy(Unusual, {}, Observer, 4), PPO(horizon=1), None, 1)
    task.policy.actor.bias.data += 1
    task.old_policy.load_state_dict(task.centred_weights())
    assert task.old_policy.actor.bias.tolist() == pytest.approx([0.5, 0.5], abs=0.01)


@pytest.mark.parametrize(
    ("scenarios", "in_memory", "parts", "held"),
    [(96, 60, 3, 20), (95, 60, 1, 60), (96, 30, 3, 16), (96, 4, 3, 4)],
)
def test_actors_divide_the_slots_and_all_but_few_scenarios(monkeypatch, scenarios, in_memory, parts, held):
    monkeypatch.setattr(reinforcement, "DrivingEnv", dict)
    modes = Environment(reactive=0.2).arguments(10)["mode"]
    given = {"scenarios": scenarios, "scenarios_in_memory": in_memory, "mode": modes}
    envs = [reinforcement._make_env(10, (1, 2), (index, 3), **given) for index in range(3)]
    assert [mode for env in envs for mode in env["mode"]] == modes
    assert [env["num_envs"] for env in envs] == [3, 3, 4]
    rows = [range(scenarios)[env["shard"][0] :: env["shard"][1]] for env in envs]
    assert sorted(row for own in rows[:parts] for row in own) == list(range(1, scenarios, 2))
    assert {env["scenarios_in_memory"] for env in envs} == {held}
