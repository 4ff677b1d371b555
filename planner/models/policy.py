"""The networks that `planner reinforce` trains: from an observation to an action and a value."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d

from planner.support.checkpoint_file import Checkpoint
from planner.support.errors import InputError
from planner.support.validation import PositiveInt, check, require

Observations = Mapping[str, Tensor]
Shapes = Mapping[str, tuple[int, ...]]

_ACTION_SIZE = 2
_CRITIC_WIDTH = 64


class Policy(nn.Module):
    """The base of every policy. A subclass defines `act` and `value`.

    It is built as `Subclass(shapes, privileged_size, **settings)`. `shapes` are those of one vehicle's named
    observations, and the settings are numbers, text or lists that a checkpoint can store.
    """

    # Set once it is built: what it was trained with, and on.
    description: dict[str, Any]
    observer: Any
    action_repeat: int
    training_logs: Sequence[str] = ()
    drawn_split = False
    rolls_back = False  # as those of release 0.2.0 do when they brake hard

    def __init__(self) -> None:
        super().__init__()
        self.log_std = nn.Parameter(torch.full((_ACTION_SIZE,), -1.4))  # of the noise that it explores with

    def act(self, observations: Observations) -> Tensor:
        """The actor: [vehicles, 2] mean actions."""
        raise InputError(f"policy={type(self).__name__}: must define `act`.")

    def value(self, observations: Observations, privileged: Tensor) -> Tensor:
        """The critic: the [vehicles] returns to expect. `privileged` tells the metrics so far, and what is left."""
        raise InputError(f"policy={type(self).__name__}: must define `value`.")

    def forward(self, observations: Observations, privileged: Tensor) -> tuple[Tensor, Tensor]:
        """Both, for training. Define it in place of `value` if they share layers."""
        return self.act(observations), self.value(observations, privileged)

    def tensors(self, observations: Mapping[str, np.ndarray]) -> Observations:
        """On its device."""
        return {
            name: torch.from_numpy(values).to(self.log_std.device) for name, values in observations.items()
        }


class MLPPolicy(Policy):
    """The rows of `agents` are encoded one by one and pooled, and all other arrays are flattened.

    Actor and critic share all but their last layers.
    """

    def __init__(
        self, shapes: Shapes, privileged_size: int, width: int = 128, depth: int = 3, agent_width: int = 64
    ) -> None:
        super().__init__()
        for key, size in (("width", width), ("depth", depth), ("agent_width", agent_width)):
            check(PositiveInt, f"policy.{key}", size)
        self.flat_names, self.has_agents = [name for name in shapes if name != "agents"], "agents" in shapes
        inputs = sum(math.prod(shapes[name]) for name in self.flat_names)
        if self.has_agents:
            cause = "pools over `agents`, whose shape must be [vehicles, agents, values]"
            require(len(shapes["agents"]) == 2, "policy", "mlp", cause)
            self.agent = _layers(shapes["agents"][1], agent_width, agent_width)[:-1]
            inputs += agent_width
        self.scene = _layers(inputs, *[width] * depth)
        self.actor = nn.Linear(width, _ACTION_SIZE)
        self.critic = nn.Sequential(
            *_layers(width + privileged_size, _CRITIC_WIDTH), nn.Linear(_CRITIC_WIDTH, 1)
        )
        with torch.no_grad():  # it starts by keeping its speed along the reference line
            for head in (self.actor, self.critic[-1]):
                for parameter in head.parameters():
                    parameter.mul_(0.01)

    def encode(self, observations: Observations) -> Tensor:
        parts = [observations[name].unsqueeze(-1).flatten(1) for name in self.flat_names]
        if self.has_agents:
            agents = observations["agents"]  # as a matrix, or the ReLU would work on a view, and copy
            encoded = self.agent(agents.flatten(0, 1)).unflatten(0, agents.shape[:2])
            encoded = encoded[:, :, None].permute(0, 3, 1, 2)
            # On a CPU, this is much faster than `max`.
            parts.append(max_pool2d(encoded, encoded.shape[2:]).flatten(1).relu())
        return self.scene(torch.cat(parts, dim=1))

    def act(self, observations: Observations) -> Tensor:
        return self.actor(self.encode(observations))

    def forward(self, observations: Observations, privileged: Tensor) -> tuple[Tensor, Tensor]:
        scene = self.encode(observations)
        return self.actor(scene), self.critic(torch.cat([scene, privileged], dim=1)).squeeze(1)


class HoldsAPolicy(InputError):
    """A checkpoint that was expected to hold a model."""


def is_policy(checkpoint: Checkpoint) -> bool:
    return isinstance(checkpoint["metadata"], dict) and {"policy", "env"} <= checkpoint["metadata"].keys()


def _layers(*widths: int) -> nn.Sequential:
    linears = [nn.Linear(before, after) for before, after in pairwise(widths)]
    for linear in linears:
        nn.init.orthogonal_(linear.weight, 2**0.5)
        nn.init.zeros_(linear.bias)
    return nn.Sequential(*(layer for linear in linears for layer in (linear, nn.ReLU(inplace=True))))
