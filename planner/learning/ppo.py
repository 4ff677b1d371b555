"""Proximal policy optimisation, as a task and a hook of the trainer. Each of its epochs is one round of driving."""

import math
from collections.abc import Callable
from copy import deepcopy
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import ArrayLike, DTypeLike
from torch import Tensor, nn
from torch.nn.functional import smooth_l1_loss

from planner.envs.action import ACTION_SIZE
from planner.envs.driving_env import DrivingEnv
from planner.envs.metrics import METRICS
from planner.learning.settings import PPO
from planner.models.policy import Policy
from planner.support.validation import require
from planner.trainer import Pause, Step, Task

# What the critic alone is told: the metrics so far, four values about what is left, and the cloning loss's inputs.
_CLONING_MASK = len(METRICS) + 4
_EXPERT_ACTION = slice(_CLONING_MASK + 1, _CLONING_MASK + 1 + ACTION_SIZE)
PRIVILEGED_SIZE = _EXPERT_ACTION.stop
_NEAR_EXPERT_M = 5.0
_BOUNDS_WEIGHT = 0.01


class Experience(NamedTuple):
    observations: Tensor
    privileged: Tensor
    actions: Tensor
    log_probs: Tensor
    advantages: Tensor
    returns: Tensor


class Learner(nn.Module):
    """A checkpoint also keeps the old policy, so that resuming can collect the round's experience again."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy, self.driver = policy, deepcopy(policy).requires_grad_(False)

    @property
    def old_policy(self) -> Policy:
        """Checkpoints store it as `driver`."""
        return self.driver


class PPOTask(Task):
    """It is its own data and its own hook: before each epoch it collects experience, and then hands out minibatches.

    The experience stays on the model's device, so all that passes through the loader is a minibatch's number.
    """

    model: Learner

    def __init__(
        self,
        policy: Policy,
        settings: PPO,
        make_env: Callable[..., DrivingEnv],
        processes: int,
        seed: int,
    ) -> None:
        self.model, self.settings, self.make_env = Learner(policy), settings, make_env
        self.processes, self.seed, self.rank = processes, seed, 0
        self.envs = math.ceil(settings.envs / processes)
        self.horizon = cast(int, settings.horizon)
        own_samples = self.envs * self.horizon
        cause = "must be at most half of the samples that a process takes in a round"
        require(2 * settings.minibatches <= own_samples, "ppo.minibatches", settings.minibatches, cause)
        self.batch_size = math.ceil(own_samples / settings.minibatches)
        self.samples_a_round = own_samples * processes
        self.steps_a_round = settings.passes * settings.minibatches
        self._passes = settings.passes
        self.rounds = math.ceil(settings.samples / self.samples_a_round)
        self.steps = range(self.steps_a_round, self.rounds * self.steps_a_round, self.steps_a_round)

    @cached_property
    def env(self) -> DrivingEnv:
        return self.make_env(self.envs, shard=(self.rank, self.processes))

    def __call__(self, pause: Pause) -> None:
        """Starts a round. It follows from the seed, its number and the old policy alone."""
        settings, self.rank = self.settings, pause.group.rank
        round_index, step_in_round = divmod(pause.step, self.steps_a_round)
        if step_in_round == 0:
            self.model.old_policy.load_state_dict(self.model.policy.state_dict())
        half_lives = round_index * self.samples_a_round / settings.cloning_half_life
        self.cloning_weight = settings.cloning_weight * 0.5**half_lives

        seed = np.random.SeedSequence([self.seed, self.rank, round_index]).generate_state(1)[0]
        random = np.random.default_rng(int(seed))
        self.experience, self.episode_metrics = self._collect(round_index, random)
        size = len(self.experience.actions)
        update_epochs = self._tensor([random.permutation(size) for _ in range(settings.passes)], np.int64)
        self.minibatches = [
            rows for order in update_epochs for rows in order.tensor_split(settings.minibatches)
        ]

    def _tensor(self, values: ArrayLike, dtype: DTypeLike = np.float32) -> Tensor:
        return torch.from_numpy(np.asarray(values, dtype)).to(self.model.old_policy.log_std.device)

    @torch.no_grad()
    def _collect(self, round_index: int, random: np.random.Generator) -> tuple[Experience, dict[str, float]]:
        """Rolls out the old policy. Also gives the mean metrics of each slot's first episode."""
        env, old_policy, tensor = self.env, self.model.old_policy, self._tensor
        shape = self.horizon, env.num_envs
        steps_so_far = round_index * self.horizon * env.num_envs * env.action_repeat
        next_observations, info = env.reset(seed=int(random.integers(2**63)), options={"steps": steps_so_far})
        transitions, rewards, dones = [], np.empty(shape), np.empty(shape, bool)
        final_metrics, in_first_episode = [], np.ones(env.num_envs, bool)
        for step, noise in enumerate(tensor(random.standard_normal((*shape, ACTION_SIZE)))):
            observations, privileged = tensor(next_observations), tensor(_privileged(info))
            distribution, values = old_policy(observations, privileged)
            actions = distribution.mean + distribution.stddev * noise
            log_probs = distribution.log_prob(actions).sum(dim=1)
            transitions.append((observations, privileged, actions, log_probs, values))
            next_observations, rewards[step], terminated, truncated, info = env.step(actions.cpu().numpy())
            # The score is final when time is up, and the critic knows the time. So nothing is bootstrapped.
            dones[step] = terminated | truncated
            # A slot's later episodes end within the round only if they end badly.
            counted = dones[step] & in_first_episode
            final_metrics.append(np.column_stack([info[name][counted] for name in METRICS]))
            in_first_episode &= ~dones[step]

        observations, privileged, actions, log_probs, values = map(
            torch.stack, zip(*transitions, strict=True)
        )
        _, last_values = old_policy(tensor(next_observations), tensor(_privileged(info)))
        advantages = self._advantages(tensor(rewards), torch.cat([values, last_values[None]]), tensor(~dones))
        columns = observations, privileged, actions, log_probs, advantages, advantages + values

        is_reset = np.vstack([np.zeros_like(dones[0]), dones[:-1]])  # such a slot ignores its action
        rows = tensor(np.flatnonzero(~is_reset), np.int64)
        experience = Experience(*(column.flatten(0, 1).index_select(0, rows) for column in columns))
        advantages = experience.advantages
        advantages = (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8)
        finished = np.concatenate(final_metrics)
        means = dict(zip(METRICS, finished.mean(axis=0).tolist(), strict=True)) if len(finished) else {}
        return experience._replace(advantages=advantages), means

    def _advantages(self, rewards: Tensor, values: Tensor, nonterminal: Tensor) -> Tensor:
        """Generalised advantage estimation."""
        gamma, advantages = self.settings.gamma, torch.zeros_like(values)
        for step in reversed(range(len(rewards))):
            future = values[step + 1] + self.settings.gae_lambda * advantages[step + 1]
            advantages[step] = rewards[step] + gamma * nonterminal[step] * future - values[step]
        return advantages[:-1]

    def __len__(self) -> int:
        return self.steps_a_round * self.batch_size * self.processes

    def batch(self, indices: np.ndarray, seeds: np.ndarray) -> int:
        return int(indices[0]) // (self.batch_size * self.processes)

    def training_step(self, minibatch: int) -> Step:
        settings, policy, rows = self.settings, self.model.policy, self.minibatches[minibatch]
        batch = Experience(*(column.index_select(0, rows) for column in self.experience))
        distribution, values = policy(batch.observations, batch.privileged)

        log_ratio = distribution.log_prob(batch.actions).sum(dim=1) - batch.log_probs
        ratio = log_ratio.exp()
        clipped = ratio.clamp(1 - settings.clip, 1 + settings.clip)
        surrogate = torch.minimum(ratio * batch.advantages, clipped * batch.advantages).mean()
        value_loss = (values - batch.returns).square().mean()
        entropy = policy.log_std.sum()
        # The environment clips actions, so nothing else would bring back a mean that lies outside.
        bounds_loss = (distribution.mean.abs() - 1).clamp(min=0).square().mean()
        loss = settings.value_weight * value_loss - surrogate - settings.entropy_weight * entropy
        loss = loss + _BOUNDS_WEIGHT * bounds_loss

        mask, expert_actions = batch.privileged[:, _CLONING_MASK], batch.privileged[:, _EXPERT_ACTION]
        errors = smooth_l1_loss(distribution.mean, expert_actions, reduction="none", beta=0.2)
        cloning_loss = (mask * errors.sum(dim=1)).mean()
        loss = loss + self.cloning_weight * cloning_loss

        logs: dict[str, Any] = {
            "cloning": cloning_loss,
            "value_loss": value_loss,
            "kl": (ratio - 1 - log_ratio).mean(),
            "std": dict(zip(("acceleration", "offset"), distribution.stddev[0], strict=True)),
            "episode": self.episode_metrics,
        }
        return Step(loss, len(values), logs)


def _privileged(info: dict[str, Any]) -> np.ndarray:
    to_score_m = info["expert_progress_m"] * (1 - info["ego_progress_along_expert_route"])
    ahead = info["ahead_of_expert_m"] / _NEAR_EXPERT_M
    outlook = [info["steps_left"] / 100, to_score_m / 40, np.tanh(ahead / 3), info["reactive"]]
    # The logged driver is a guide only near where they were, and among the traffic that they met.
    cloning_mask = np.exp(-(ahead**2)) * ~info["reactive"]
    return np.column_stack([*(info[name] for name in METRICS), *outlook, cloning_mask, info["expert_action"]])
