"""PPO's experience stays on the device, and its updates take nothing from the CPU."""

from copy import deepcopy
from functools import partial

import numpy as np
import pytest

from planner import DrivingEnv, Observer
from planner.envs.action import ACTION_SIZE
from planner.learning.acting import Actor, Turn
from planner.learning.ppo import PPOTask
from planner.learning.settings import PPO, PPO_TRAINER
from planner.models.policy import MLPPolicy
from planner.planners.policy_checkpoint import build_policy
from planner.trainer.distributed import ProcessGroup
from planner.trainer.optimization import OptimizerStep
from planner.trainer.step_log import BatchLog, StepLog
from tests.trainer.meta import META, Crossings

SETTINGS = PPO(envs=4, horizon=40, minibatches=3)


@pytest.mark.slow
def test_only_actions_come_back_and_no_update_waits_for_the_device(town):
    policy = build_policy(MLPPolicy, {}, Observer, 4)
    task = PPOTask(policy, SETTINGS, None, 1)
    task.cloning_weight, group, random = 1.0, ProcessGroup(META), np.random.default_rng(0)
    updater, step_log = OptimizerStep(task.model.to(META), PPO_TRAINER, group), StepLog(group, 1)
    make_env, task.episode_metrics = partial(DrivingEnv, town, SETTINGS.envs, observation=Observer()), {}
    actor = Actor(deepcopy(policy), make_env, SETTINGS.horizon, None)
    with Crossings() as driving:
        experience = task.estimate_advantages(actor(Turn(policy.state_dict(), 0, 0)))
        minibatches = task.draw_minibatches(len(experience.actions), random)
    assert driving.read_back == [(SETTINGS.envs, ACTION_SIZE)] * SETTINGS.horizon
    assert all(part.is_meta for part in (*experience.observations.values(), *experience[1:]))

    with Crossings() as updating:
        for number, rows in enumerate(minibatches):
            updater.start_step()
            step = task.training_step(experience.take(rows))
            updater.backward(step.loss, step.size)
            step_log.add(number, updater.finish_step(step.size, 1e-3, None), [BatchLog.of(step)])
    assert updating.on_cpu == updating.read_back == []
    assert step.loss.is_meta
