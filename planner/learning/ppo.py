"""Proximal policy optimisation (Schulman et al., 2017). Each round acts, estimates advantages, and updates."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.distributions import Normal
from torch.nn.functional import smooth_l1_loss

from planner.envs.action import ACTION_SIZE
from planner.envs.driving_env import DrivingEnv
from planner.envs.privileged import CLONING_MASK, EXPERT_ACTION, privileged_values
from planner.envs.self_play import SelfPlayObserver
from planner.learning.closed_loop import ValidatedByDriving
from planner.learning.guidance import guidance_loss, hints_of
from planner.learning.settings import PPO
from planner.models.policy import Observations, Policy
from planner.scoring.closed_loop import METRICS
from planner.scoring.rules import RED_LIGHT, STOP_SIGN
from planner.support.randomness import separate_randomness
from planner.support.validation import require
from planner.trainer import Step
from planner.trainer.runtime import autocast
from planner.trainer.training import Epoch, Training

_LOGGED = (*METRICS, RED_LIGHT, STOP_SIGN, "return")  # of episodes
_BOUNDS_WEIGHT = 0.01
_UNIT_NORMAL_ENTROPY = 0.5 * math.log(2 * math.pi * math.e)


class Rollout(NamedTuple):
    """[horizon, envs, ...], on the policy's device. `values` has one more step, to bootstrap from."""

    observations: Observations
    privileged: Tensor  # what the critic alone is told
    hints: Tensor  # for `guidance_loss`
    actions: Tensor
    log_probs: Tensor
    values: Tensor
    rewards: np.ndarray
    dones: np.ndarray


class Experience(NamedTuple):
    """[samples, ...], on the policy's device."""

    observations: Observations
    privileged: Tensor
    hints: Tensor
    actions: Tensor
    log_probs: Tensor
    values: Tensor
    advantages: Tensor
    returns: Tensor

    def map(self, change: Callable[[Tensor], Tensor]) -> "Experience":
        observations = {name: change(values) for name, values in self.observations.items()}
        return Experience(observations, *map(change, self[1:]))

    def take(self, rows: Tensor) -> "Experience":
        return self.map(lambda column: column.index_select(0, rows))


class PPOTask(ValidatedByDriving):
    """A round is the trainer's epoch. It follows from the seed, its number and the old policy alone.

    Checkpoints keep the old policy, as `driver`, so a training that stopped within a round collects it again.
    """

    def __init__(
        self, policy: Policy, settings: PPO, make_env: Callable[..., DrivingEnv], processes: int
    ) -> None:
        self.settings, self.make_env = settings, make_env
        self.policy, self.old_policy = policy, deepcopy(policy).requires_grad_(False)
        self.model = nn.ModuleDict({"policy": self.policy, "driver": self.old_policy})

        self.is_guided = isinstance(getattr(policy, "observer", None), SelfPlayObserver)
        self.precision: Callable[[], AbstractContextManager[Any]] = nullcontext  # of the old policy

        self.num_envs = math.ceil(settings.envs / processes)
        self.horizon = cast(int, settings.horizon)
        own_samples = self.num_envs * self.horizon
        cause = "must be at most half of the samples that a process takes in a round"
        require(2 * settings.minibatches <= own_samples, "ppo.minibatches", settings.minibatches, cause)
        self.minibatch_size = math.ceil(own_samples / settings.minibatches)
        self.samples_a_round = own_samples * processes
        self.rounds = math.ceil(settings.samples / self.samples_a_round)
        step_size = self.minibatch_size * processes
        self.epoch = Epoch(settings.passes * settings.minibatches * step_size, step_size, settings.passes)

    def train(self, training: Training) -> None:
        env = self.make_env(self.num_envs, shard=(training.group.rank, training.group.size))
        self.old_policy.eval()  # it acts as it will drive
        self.precision = partial(autocast, training.config, self.policy.log_std.device)
        while not training.stop_reason:
            self.run_round(env, training)

    def run_round(self, env: DrivingEnv, training: Training) -> None:
        settings, (round_index, samples_done) = self.settings, training.state.next_position
        if not samples_done:
            self.old_policy.load_state_dict(self.policy.state_dict())
        half_lives = round_index * self.samples_a_round / settings.cloning_half_life
        self.cloning_weight = cast(float, settings.cloning_weight) * 0.5**half_lives
        seed = np.random.SeedSequence([training.seed, training.group.rank, round_index]).generate_state(1)[0]
        random = np.random.default_rng(int(seed))
        training.throughput.start()  # so that acting counts towards the speed

        with separate_randomness(int(seed)):  # the user's code may draw
            rollout, self.episode_metrics = self.act(env, round_index, random)
        experience = self.estimate_advantages(rollout)
        minibatches = self.draw_minibatches(len(experience.actions), random)

        for index in range(samples_done // self.epoch.step_size, len(minibatches)):
            # This calls `training_step`, updates the weights, and logs or validates when that is due.
            training.step([experience.take(minibatches[index])], more=index + 1 < len(minibatches))
            if training.stop_reason:
                return
        training.save()

    @torch.no_grad()
    def act(
        self, env: DrivingEnv, round_index: int, random: np.random.Generator
    ) -> tuple[Rollout, dict[str, float]]:
        """Rolls out the old policy. Also gives the mean metrics of each environment's first episode."""
        shape = self.horizon, env.num_envs
        steps_so_far = round_index * self.horizon * env.num_envs * env.action_repeat
        next_observations, info = env.reset(seed=int(random.integers(2**63)), options={"steps": steps_so_far})
        transitions, rewards, dones = [], np.empty(shape), np.empty(shape, bool)
        # Later episodes end within the round only if they end badly, so they would bias the means.
        in_first_episode, final = np.ones(env.num_envs, bool), np.empty((len(_LOGGED), env.num_envs))
        returns = np.zeros(env.num_envs)
        for step, noise in enumerate(self._floats(random.standard_normal((*shape, ACTION_SIZE)))):
            observations, privileged = (
                self.policy.tensors(next_observations),
                self._floats(privileged_values(info, env.shares_worlds)),
            )
            distribution, values = self._old_outputs(observations, privileged)
            actions = distribution.mean + distribution.stddev * noise
            log_probs = distribution.log_prob(actions).sum(dim=1)
            transitions.append(
                (
                    observations,
                    privileged,
                    self._floats(hints_of(next_observations, info)),
                    actions,
                    log_probs,
                    values,
                )
            )

            next_observations, rewards[step], terminated, truncated, info = env.step(actions.cpu().numpy())
            # An episode is over when time is up, and the critic knows the time. So nothing is bootstrapped.
            dones[step] = terminated | truncated
            returns += rewards[step]
            ended, outcomes = dones[step] & in_first_episode, info | {"return": returns}
            final[:, ended] = [outcomes[name][ended] for name in _LOGGED]
            in_first_episode &= ~dones[step]

        each_step, *others = zip(*transitions, strict=True)
        observations = {name: torch.stack([one[name] for one in each_step]) for name in each_step[0]}
        privileged, hints, actions, log_probs, values = map(torch.stack, others)
        _, last_values = self._old_outputs(
            self.policy.tensors(next_observations),
            self._floats(privileged_values(info, env.shares_worlds)),
        )
        values = torch.cat([values, last_values[None]])
        finished = final[:, ~in_first_episode]
        means = dict(zip(_LOGGED, finished.mean(axis=1).tolist(), strict=True)) if finished.size else {}
        return Rollout(observations, privileged, hints, actions, log_probs, values, rewards, dones), means

    def estimate_advantages(self, rollout: Rollout) -> Experience:
        """Generalised advantage estimation. The advantages are normalised over the round."""
        gamma, gae_lambda, values = self.settings.gamma, self.settings.gae_lambda, rollout.values
        rewards, nonterminal = self._floats(rollout.rewards), self._floats(~rollout.dones)
        advantages = torch.zeros_like(values)
        for step in reversed(range(len(rewards))):
            future = values[step + 1] + gae_lambda * advantages[step + 1]
            advantages[step] = rewards[step] + gamma * nonterminal[step] * future - values[step]
        returns = advantages + values

        # In the step after an episode's end, an environment resets and ignores its action.
        is_reset = np.vstack([np.zeros_like(rollout.dones[0]), rollout.dones[:-1]])
        taken = rollout.observations, rollout.privileged, rollout.hints, rollout.actions, rollout.log_probs
        by_step = Experience(*taken, values[:-1], advantages[:-1], returns[:-1])
        every_step = by_step.map(lambda column: column.flatten(0, 1))
        experience = every_step.take(self._on_device(np.flatnonzero(~is_reset)))
        mean, std = experience.advantages.mean(), experience.advantages.std(correction=0)
        return experience._replace(advantages=(experience.advantages - mean) / (std + 1e-8))

    def draw_minibatches(self, samples: int, random: np.random.Generator) -> list[Tensor]:
        """The rows of each, for all update epochs. A few come twice, as each new size would cost a new kernel."""
        shape = self.settings.minibatches, self.minibatch_size
        orders = [np.resize(random.permutation(samples), shape) for _ in range(self.settings.passes)]
        return list(self._on_device(np.concatenate(orders)))

    def training_step(self, batch: Experience) -> Step:
        settings = self.settings
        distribution, values = _distribution_and_values(self.policy, batch.observations, batch.privileged)

        log_ratio = distribution.log_prob(batch.actions).sum(dim=1) - batch.log_probs
        ratio = log_ratio.exp()
        clipped = ratio.clamp(1 - settings.clip, 1 + settings.clip)
        policy_loss = -torch.minimum(ratio * batch.advantages, clipped * batch.advantages).mean()
        value_loss = (values - batch.returns).square().mean()
        entropy = (self.policy.log_std + _UNIT_NORMAL_ENTROPY).sum()
        # The environment clips actions, so nothing else would bring back a mean that lies outside.
        bounds_loss = (distribution.mean.abs() - 1).clamp(min=0).square().mean()
        loss = settings.value_weight * value_loss + policy_loss - settings.entropy_weight * entropy
        loss = loss + _BOUNDS_WEIGHT * bounds_loss

        mask, expert_actions = batch.privileged[:, CLONING_MASK], batch.privileged[:, EXPERT_ACTION]
        errors = smooth_l1_loss(distribution.mean, expert_actions, reduction="none", beta=0.2)
        cloning_loss = (mask * errors.sum(dim=1)).mean()
        loss = loss + self.cloning_weight * cloning_loss
        if self.is_guided:
            loss = loss + guidance_loss(distribution.mean, batch.hints)

        unexplained = (batch.returns - batch.values).var(correction=0) / (
            batch.returns.var(correction=0) + 1e-12
        )
        logs: dict[str, Any] = {
            "policy_loss": policy_loss,
            "cloning": cloning_loss,
            "value_loss": value_loss,
            "kl": (ratio - 1 - log_ratio).mean(),
            "clip_fraction": (ratio != clipped).float().mean(),
            "explained_variance": 1 - unexplained,
            "entropy": entropy,
            "std": dict(zip(("acceleration", "offset"), distribution.stddev[0], strict=True)),
            "episode": self.episode_metrics,
        }
        return Step(loss, len(values), logs)

    def _old_outputs(self, observations: Observations, privileged: Tensor) -> tuple[Normal, Tensor]:
        with self.precision():
            return _distribution_and_values(self.old_policy, observations, privileged)

    def _floats(self, values: ArrayLike) -> Tensor:
        return self._on_device(np.asarray(values, np.float32))

    def _on_device(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.policy.log_std.device)


def _distribution_and_values(
    policy: Policy, observations: Observations, privileged: Tensor
) -> tuple[Normal, Tensor]:
    means, values = policy(observations, privileged)
    return Normal(means.float(), policy.log_std.exp(), validate_args=False), values.float()
