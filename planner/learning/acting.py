"""Collecting a round of PPO: here, or in processes that keep every core driving for one GPU."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Normal

from planner.envs.action import ACTION_SIZE
from planner.envs.driving_env import DrivingEnv
from planner.envs.privileged import privileged_values
from planner.learning.guidance import hints_of
from planner.models.policy import Observations, Policy
from planner.scoring.closed_loop import METRICS
from planner.scoring.rules import RED_LIGHT, STOP_SIGN
from planner.support.processes import RemoteFailure
from planner.support.randomness import separate_randomness
from planner.support.serving import ServedWorkers, ask
from planner.trainer.loading import to_device

LOGGED = (*METRICS, RED_LIGHT, STOP_SIGN, "return")  # of episodes


class Rollout(NamedTuple):
    """[horizon, envs, ...]. `values` has one more step, to bootstrap from."""

    observations: Observations
    privileged: Tensor  # what the critic alone is told
    hints: Tensor  # for `guidance_loss`
    actions: Tensor
    log_probs: Tensor
    values: Tensor
    rewards: Tensor
    dones: Tensor
    outcomes: Tensor  # [LOGGED, episodes], of the first episode of each environment


class Turn(NamedTuple):
    """All that a rollout follows from."""

    weights: Mapping[str, Any]
    seed: int
    round_index: int


class Actor:
    """Drives an environment with a policy, whose weights it overwrites. `dtype` is that of autocast, if any."""

    def __init__(
        self, policy: Policy, make_env: Callable[[], DrivingEnv], horizon: int, dtype: torch.dtype | None
    ) -> None:
        self.policy = policy.eval()  # it acts as it will drive
        self.make_env, self.horizon, self.dtype = make_env, horizon, dtype

    @cached_property
    def env(self) -> DrivingEnv:
        return self.make_env()

    def __call__(self, turn: Turn) -> Rollout:
        env, device = self.env, self.policy.log_std.device
        self.policy.load_state_dict(turn.weights)
        steps = turn.round_index * self.horizon * env.num_envs * env.action_repeat
        # The user's code may draw.
        with separate_randomness(turn.seed), torch.no_grad():
            return self._roll_out(np.random.default_rng(turn.seed), steps, device)

    def close(self) -> None:
        if env := vars(self).pop("env", None):
            env.close()

    def _roll_out(self, random: np.random.Generator, steps_so_far: int, device: torch.device) -> Rollout:
        env, shape = self.env, (self.horizon, self.env.num_envs)

        def floats(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values.astype(np.float32)).to(device)

        def look(seen: Any, info: dict[str, Any]) -> tuple[Observations, Tensor, Normal, Tensor]:
            given = self.policy.tensors(seen), floats(privileged_values(info, env.shares_worlds))
            with torch.autocast(device.type, self.dtype) if self.dtype else nullcontext():
                return *given, *distribution_and_values(self.policy, *given)

        seen, info = env.reset(seed=int(random.integers(2**63)), options={"steps": steps_so_far})
        transitions, rewards, dones = [], np.empty(shape), np.empty(shape, bool)
        # Later episodes end within the round only if they end badly, so they would bias the means.
        in_first_episode, final = np.ones(env.num_envs, bool), np.empty((len(LOGGED), env.num_envs))
        returns = np.zeros(env.num_envs)
        for step, noise in enumerate(floats(random.standard_normal((*shape, ACTION_SIZE)))):
            observations, privileged, distribution, values = look(seen, info)
            actions = distribution.mean + distribution.stddev * noise
            hints, log_probs = floats(hints_of(seen, info)), distribution.log_prob(actions).sum(dim=1)
            transitions.append((observations, privileged, hints, actions, log_probs, values))

            seen, rewards[step], terminated, truncated, info = env.step(actions.cpu().numpy())
            # An episode is over when time is up, and the critic knows the time. So nothing is bootstrapped.
            dones[step] = terminated | truncated
            returns += rewards[step]
            ended, outcomes = dones[step] & in_first_episode, info | {"return": returns}
            final[:, ended] = [outcomes[name][ended] for name in LOGGED]
            in_first_episode &= ~dones[step]

        *taken, values = _combine(transitions, torch.stack)
        values = torch.cat([values, look(seen, info)[-1][None]])
        ends = torch.from_numpy(dones), torch.from_numpy(final[:, ~in_first_episode])
        return Rollout._make([*taken, values, floats(rewards), *ends])


class ActorProcesses:
    """Each actor in a process of its own, on the CPU. Their rollouts meet on `device`, side by side."""

    def __init__(self, actors: Sequence[Actor], device: torch.device) -> None:
        self._device, self._task, self._count = device, _OneOf(actors), len(actors)
        self._workers = ServedWorkers(len(actors), serve=self._receive, teams=len(actors))
        self._rollouts: dict[int, Any] = {}

    def __call__(self, turn: Turn) -> Rollout:
        pickled = pickle.dumps(to_device(turn, torch.device("cpu")))  # once for all
        for _, error in self._workers.run(self._task, [(index, pickled) for index in range(self._count)]):
            if error:
                raise error.exception() if isinstance(error, RemoteFailure) else error
        parts = [self._rollouts.pop(index) for index in range(self._count)]
        *on_device, dones, outcomes = _combine(parts, lambda each: torch.cat(each, dim=1))
        return Rollout._make([*on_device, dones.cpu(), outcomes.cpu()])

    def close(self) -> None:
        self._workers.close()

    def _receive(self, requests: list[tuple[int, Any]]) -> list[None]:
        for index, arrays in requests:
            self._rollouts[index] = _combine(
                [arrays], lambda each: torch.from_numpy(each[0]).to(self._device, copy=True)
            )
        return [None] * len(requests)


@dataclass(frozen=True)
class _OneOf:
    """A worker's task."""

    actors: Sequence[Actor]

    def __call__(self, item: tuple[int, bytes]) -> RemoteFailure | None:
        index, turn = item[0], pickle.loads(item[1])
        seed = int(np.random.SeedSequence(turn.seed).generate_state(index + 1)[index])
        try:
            rollout = self.actors[index](turn._replace(seed=seed))
        except Exception as error:
            return RemoteFailure.of(error, "In an actor")
        return ask((index, _combine([rollout], lambda each: each[0].contiguous().numpy())))


def distribution_and_values(
    policy: Policy, observations: Observations, privileged: Tensor
) -> tuple[Normal, Tensor]:
    means, values = policy(observations, privileged)
    return Normal(means.float(), policy.log_std.exp(), validate_args=False), values.float()


def _combine(rows: Sequence[Sequence[Any]], join: Callable[[Any], Any]) -> list[Any]:
    """Joins each column of some rows. The first column holds named observations."""
    observations, *others = zip(*rows, strict=True)
    named = {name: join([one[name] for one in observations]) for name in observations[0]}
    return [named, *map(join, others)]
