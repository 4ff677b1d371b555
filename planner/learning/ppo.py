"""Proximal policy optimisation (Schulman et al., 2017). Each round acts, estimates advantages, and updates."""

import logging
import math
from collections.abc import Callable
from contextlib import closing
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import smooth_l1_loss

from planner.envs.driving_env import DrivingEnv
from planner.envs.privileged import CLONING_MASK, EXPERT_ACTION
from planner.envs.self_play import SelfPlayObserver
from planner.learning.acting import LOGGED, Actor, ActorProcesses, Rollout, Turn, distribution_and_values
from planner.learning.closed_loop import ValidatedByDriving, is_accelerator
from planner.learning.guidance import guidance_loss
from planner.learning.settings import PPO
from planner.models.policy import Observations, Policy
from planner.support.processes import WorkerLost
from planner.support.validation import require
from planner.trainer import Step
from planner.trainer.runtime import AUTOCAST_DTYPES, precision_on
from planner.trainer.training import Epoch, Training

_FEWEST_ENVS_AN_ACTOR = 64  # with fewer, Python takes most of a step
_BOUNDS_WEIGHT = 0.01
_UNIT_NORMAL_ENTROPY = 0.5 * math.log(2 * math.pi * math.e)

log = logging.getLogger(__name__)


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
    """A round is the trainer's epoch. It follows from the seed, its number, the old policy and the actors' count.

    Checkpoints keep the old policy, as `driver`, so a training that stopped within a round collects it again.
    """

    def __init__(
        self,
        policy: Policy,
        settings: PPO,
        make_env: Callable[..., DrivingEnv],
        processes: int,
        cores: int = 1,
    ) -> None:
        """`cores` are for each of the processes."""
        self.settings, self.make_env, self.cores = settings, make_env, cores
        self.policy, self.old_policy = policy, deepcopy(policy).requires_grad_(False)
        self.model = nn.ModuleDict({"policy": self.policy, "driver": self.old_policy})
        self.is_guided = isinstance(getattr(policy, "observer", None), SelfPlayObserver)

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
        with closing(self.make_actors(training)) as act:
            while not training.stop_reason:
                self.run_round(act, training)

    def make_actors(self, training: Training) -> Actor | ActorProcesses:
        group, precision = training.group, training.config.precision
        make_env = partial(self.make_env, self.num_envs, (group.rank, group.size))
        usual = min(self.cores, self.num_envs // _FEWEST_ENVS_AN_ACTOR) if is_accelerator(group.device) else 1
        count = max(min(self.settings.actors or usual, self.num_envs), 1)
        make_env = partial(make_env, threads=max(self.cores // count, 1))
        if count == 1:
            dtype = AUTOCAST_DTYPES.get(precision_on(group.device.type, precision))
            return Actor(deepcopy(self.policy), make_env, self.horizon, dtype)
        dtype = None if precision == "fp32" else AUTOCAST_DTYPES.get(precision_on("cpu", "auto"))
        log.info("Driving with ppo.actors=%d.", count)
        policy = deepcopy(self.policy).cpu()
        actors = [Actor(policy, partial(make_env, (one, count)), self.horizon, dtype) for one in range(count)]
        return ActorProcesses(actors, group.device)

    def run_round(self, act: Callable[[Turn], Rollout], training: Training) -> None:
        settings, (round_index, samples_done) = self.settings, training.state.next_position
        half_lives = round_index * self.samples_a_round / settings.cloning_half_life
        self.cloning_weight = cast(float, settings.cloning_weight) * 0.5**half_lives
        seeds = np.random.SeedSequence([training.seed, training.group.rank, round_index]).generate_state(2)
        weights = self.old_policy.state_dict() if samples_done else self.centred_weights()
        training.throughput.start()  # so that acting counts towards the speed

        experience = self.collect(partial(act, Turn(weights, int(seeds[0]), round_index)), training)
        self.old_policy.load_state_dict(weights)
        minibatches = self.draw_minibatches(len(experience.actions), np.random.default_rng(seeds[1]))

        for index in range(samples_done // self.epoch.step_size, len(minibatches)):
            if is_last := index + 1 == len(minibatches):
                self.old_policy.load_state_dict(self.policy.state_dict())
            # This calls `training_step`, updates the weights, and logs or validates when that is due.
            training.step([experience.take(minibatches[index])], more=not is_last)
            if training.stop_reason:
                return
        training.save()

    def centred_weights(self) -> dict[str, Tensor]:
        """Those midway along the last step, whose start the old policy holds between rounds.

        Steps of a fixed length, such as Muon's, swing the mean action to and fro. If every round began on one side
        of that swing, the clip would keep pulling the policy that way, in the end to a standstill.
        """
        weights, starts = self.policy.state_dict(), self.old_policy.named_parameters(remove_duplicate=False)
        return weights | {name: start.lerp(weights[name], 0.5) for name, start in starts}

    def collect(self, act: Callable[[], Rollout], training: Training) -> Experience:
        """A signal to the whole job also kills actors, and must end the training as any other does."""
        try:
            rollout: Rollout | WorkerLost = act()
        except WorkerLost as error:
            rollout = error
        is_lost = isinstance(rollout, WorkerLost)
        if all(training.group.sum_counts(is_lost, training.callbacks.should_stop())):
            training.interrupt()
        if isinstance(rollout, WorkerLost):
            raise rollout
        means = rollout.outcomes.mean(dim=1).tolist()
        self.episode_metrics = dict(zip(LOGGED, means, strict=True)) if rollout.outcomes.numel() else {}
        return self.estimate_advantages(rollout)

    def estimate_advantages(self, rollout: Rollout) -> Experience:
        """Generalised advantage estimation. The advantages are normalised over the round."""
        gamma, gae_lambda, values = self.settings.gamma, self.settings.gae_lambda, rollout.values
        rewards, dones = rollout.rewards, rollout.dones.numpy()
        nonterminal = self._on_device(~dones)
        advantages = torch.zeros_like(values)
        for step in reversed(range(len(rewards))):
            future = values[step + 1] + gae_lambda * advantages[step + 1]
            advantages[step] = rewards[step] + gamma * nonterminal[step] * future - values[step]
        returns = advantages + values

        # In the step after an episode's end, an environment resets and ignores its action.
        is_reset = np.vstack([np.zeros_like(dones[0]), dones[:-1]])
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
        distribution, values = distribution_and_values(self.policy, batch.observations, batch.privileged)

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

    def _on_device(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.policy.log_std.device)
