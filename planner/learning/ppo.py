"""Proximal policy optimisation, as a task and a hook of the trainer. Each of its epochs is one round of driving."""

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
from planner.envs.referee import METRICS
from planner.learning.settings import PPO
from planner.models.policy import Policy
from planner.support.validation import require
from planner.trainer import Pause, Step, Task

PRIVILEGED_SIZE = len(METRICS) + 7
_TRUST = -3
_NEAR_EXPERT_M = 5.0


class Experience(NamedTuple):
    observations: Tensor
    privileged: Tensor
    actions: Tensor
    log_probs: Tensor
    advantages: Tensor
    returns: Tensor


class Learner(nn.Module):
    """A checkpoint also keeps the weights that drove the round, so that resuming can drive it again."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy, self.driver = policy, deepcopy(policy).requires_grad_(False)


class PPOTask(Task):
    """It is its own data and its own hook: before each epoch it drives, and then hands out minibatches.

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
        self.envs, self.horizon = -(-settings.envs // processes), cast(int, settings.horizon)
        cause = "must be at most half of the samples that a process takes in a round"
        require(
            2 * settings.minibatches <= self.envs * self.horizon,
            "ppo.minibatches",
            settings.minibatches,
            cause,
        )
        self.batch_size = -(-self.envs * self.horizon // settings.minibatches)
        self.steps_a_round, self._passes = settings.passes * settings.minibatches, settings.passes
        self.rounds = -(-settings.samples // (self.envs * processes * self.horizon))
        self.steps = range(self.steps_a_round, self.rounds * self.steps_a_round, self.steps_a_round)

    @cached_property
    def env(self) -> DrivingEnv:
        return self.make_env(self.envs, shard=(self.rank, self.processes))

    def __call__(self, pause: Pause) -> None:
        """A round follows from the seed, its number and the driver's weights alone."""
        number, step = divmod(pause.step, self.steps_a_round)
        if step == 0:
            self.model.driver.load_state_dict(self.model.policy.state_dict())
        self.rank = pause.group.rank
        driven = number * self.envs * self.processes * self.horizon
        self.cloning_weight = self.settings.cloning_weight * 0.5 ** (driven / self.settings.cloning_half_life)
        seed = int(np.random.SeedSequence([self.seed, self.rank, number]).generate_state(1)[0])
        random = np.random.default_rng(seed)
        self.experience, self.endings = self._drive(number, random)
        size = len(self.experience.actions)
        orders = self._tensor([random.permutation(size) for _ in range(self.settings.passes)], np.int64)
        self.minibatches = [
            rows for order in orders for rows in order.tensor_split(self.settings.minibatches)
        ]

    def _tensor(self, values: ArrayLike, dtype: DTypeLike = np.float32) -> Tensor:
        return torch.from_numpy(np.asarray(values, dtype)).to(self.model.driver.log_std.device)

    @torch.no_grad()
    def _drive(self, number: int, random: np.random.Generator) -> tuple[Experience, dict[str, float]]:
        env, driver, horizon, tensor = self.env, self.model.driver, self.horizon, self._tensor
        driven = number * horizon * env.num_envs * env.action_repeat
        seen, info = env.reset(seed=int(random.integers(2**63)), options={"steps": driven})
        steps, endings, is_first = [], [], np.ones(env.num_envs, bool)
        rewards, ended = np.empty((horizon, env.num_envs)), np.empty((horizon, env.num_envs), bool)
        for step, noise in enumerate(tensor(random.standard_normal((horizon, env.num_envs, ACTION_SIZE)))):
            observations, privileged = tensor(seen), tensor(_privileged(info))
            policy, values = driver(observations, privileged)
            actions = policy.mean + policy.stddev * noise
            steps.append((observations, privileged, actions, policy.log_prob(actions).sum(dim=1), values))
            seen, rewards[step], terminated, truncated, info = env.step(actions.cpu().numpy())
            # The score is final when time is up, and the critic knows the time. So nothing is bootstrapped.
            ended[step] = terminated | truncated
            # A slot's later episodes end within the round only if they end badly.
            endings.append(np.column_stack([info[name][ended[step] & is_first] for name in METRICS]))
            is_first &= ~ended[step]

        *taken, values = map(torch.stack, zip(*steps, strict=True))
        last_values = driver(tensor(seen), tensor(_privileged(info)))[1]
        advantages = self._advantages(tensor(rewards), torch.cat([values, last_values[None]]), tensor(~ended))
        restarts = np.vstack([np.zeros_like(ended[0]), ended[:-1]])  # such a slot ignores its action
        acted = tensor(np.flatnonzero(~restarts), np.int64)
        experience = Experience(
            *(part.flatten(0, 1).index_select(0, acted) for part in (*taken, advantages, advantages + values))
        )
        advantages = experience.advantages
        advantages = (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8)
        finished = np.concatenate(endings)
        means = dict(zip(METRICS, finished.mean(axis=0).tolist(), strict=True)) if len(finished) else {}
        return experience._replace(advantages=advantages), means

    def _advantages(self, rewards: Tensor, values: Tensor, goes_on: Tensor) -> Tensor:
        """Generalised advantage estimation."""
        gamma, advantages = self.settings.gamma, torch.zeros_like(values)
        for step in reversed(range(len(rewards))):
            future = values[step + 1] + self.settings.gae_lambda * advantages[step + 1]
            advantages[step] = rewards[step] + gamma * goes_on[step] * future - values[step]
        return advantages[:-1]

    def __len__(self) -> int:
        return self.steps_a_round * self.batch_size * self.processes

    def batch(self, indices: np.ndarray, seeds: np.ndarray) -> int:
        return int(indices[0]) // (self.batch_size * self.processes)

    def training_step(self, minibatch: int) -> Step:
        settings, rows = self.settings, self.minibatches[minibatch]
        batch = Experience(*(part.index_select(0, rows) for part in self.experience))
        policy, values = self.model.policy(batch.observations, batch.privileged)
        log_ratio = policy.log_prob(batch.actions).sum(dim=1) - batch.log_probs
        ratio = log_ratio.exp()
        clipped = ratio.clamp(1 - settings.clip, 1 + settings.clip)
        gain = torch.minimum(ratio * batch.advantages, clipped * batch.advantages).mean()
        value_loss, entropy = (values - batch.returns).square().mean(), self.model.policy.log_std.sum()
        beyond = (policy.mean.abs() - 1).clamp(min=0).square().mean()  # the environment clips actions
        loss = settings.value_weight * value_loss - gain - settings.entropy_weight * entropy + 0.01 * beyond
        trust, advised = batch.privileged[:, _TRUST], batch.privileged[:, _TRUST + 1 :]
        cloning = (trust * smooth_l1_loss(policy.mean, advised, reduction="none", beta=0.2).sum(dim=1)).mean()
        loss = loss + self.cloning_weight * cloning
        logs: dict[str, Any] = {
            "cloning": cloning,
            "value_loss": value_loss,
            "kl": (ratio - 1 - log_ratio).mean(),
        }
        logs["std"] = dict(zip(("acceleration", "offset"), policy.stddev[0], strict=True))
        return Step(loss, len(values), logs | {"episode": self.endings})


def _privileged(info: dict[str, Any]) -> np.ndarray:
    """What the critic alone is told: the metrics so far, the time left, and the distance that is left to score."""
    left_m = info["expert_progress_m"] * (1 - info["ego_progress_along_expert_route"])
    ahead = info["ahead_of_expert_m"] / _NEAR_EXPERT_M
    trust = np.exp(-(ahead**2)) * ~info["reactive"]
    known = [info["steps_left"] / 100, left_m / 40, np.tanh(ahead / 3), info["reactive"]]
    return np.column_stack([*(info[name] for name in METRICS), *known, trust, info["expert_action"]])
