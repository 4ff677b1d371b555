"""The network that `planner reinforce` trains: from an observation to an action and a value."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d

from planner.datasets.selection.splits import from_metadata
from planner.models.policy_shape import PolicyShape
from planner.support.checkpoint_file import PROVENANCE, Checkpoint, load_checkpoint, load_weights
from planner.support.errors import InputError, describe

_CRITIC_WIDTH = 64


class Policy(nn.Module):
    """Road users are encoded one by one and pooled. Actor and critic share all but their last layers.

    `sizes` are those of the road, of one road user, of an action, and of what only the critic is told.
    """

    training_logs: Sequence[str] = ()
    drawn_split = False

    def __init__(self, shape: PolicyShape, sizes: tuple[int, int, int, int], action_repeat: int) -> None:
        super().__init__()
        self.shape, self.sizes, self.action_repeat = shape, sizes, action_repeat
        self.road_size, self.agent_size, action_size, privileged_size = sizes
        self.agent = _layers(self.agent_size, shape.agent_width, shape.agent_width)[:-1]
        self.scene = _layers(self.road_size + shape.agent_width, *[shape.width] * shape.depth)
        self.actor, self.log_std = (
            nn.Linear(shape.width, action_size),
            nn.Parameter(torch.full((action_size,), -1.4)),
        )
        self.critic = nn.Sequential(
            *_layers(shape.width + privileged_size, _CRITIC_WIDTH), nn.Linear(_CRITIC_WIDTH, 1)
        )
        with torch.no_grad():  # it starts by keeping its speed along the reference line
            for head in (self.actor, self.critic[-1]):
                for parameter in head.parameters():
                    parameter.mul_(0.01)

    def encode(self, observations: Tensor) -> Tensor:
        road, agents = observations[:, : self.road_size], observations[:, self.road_size :]
        agents = agents.unflatten(1, (-1, self.agent_size))
        encoded = self.agent(agents)[:, :, None].permute(0, 3, 1, 2)
        pooled = max_pool2d(encoded, encoded.shape[2:]).flatten(1).relu()  # on a CPU, much faster than `max`
        return self.scene(torch.cat([road, pooled], dim=1))

    def act(self, observations: Tensor) -> Tensor:
        """The likeliest actions."""
        return self.actor(self.encode(observations))

    def forward(self, observations: Tensor, privileged: Tensor) -> tuple[torch.distributions.Normal, Tensor]:
        scene = self.encode(observations)
        actions = torch.distributions.Normal(
            self.actor(scene).float(), self.log_std.exp(), validate_args=False
        )
        return actions, self.critic(torch.cat([scene, privileged], dim=1)).squeeze(1).float()


class HoldsAPolicy(InputError):
    """A checkpoint that was expected to hold a model."""


def is_policy(checkpoint: Checkpoint) -> bool:
    return isinstance(checkpoint["metadata"], dict) and {"policy", "env"} <= checkpoint["metadata"].keys()


def load_policy(path: Path) -> Policy:
    checkpoint = load_checkpoint(path)
    if not is_policy(checkpoint):
        raise InputError(f"{path}: not a checkpoint of `planner reinforce`. For a model, use planner=ml.")
    try:
        metadata, stored = checkpoint["metadata"], checkpoint["model"].items()
        policy = Policy(
            PolicyShape(**metadata["policy"]), tuple(metadata["sizes"]), metadata["env"]["action_repeat"]
        )
        policy.training_logs = from_metadata(metadata)
        policy.drawn_split = metadata[PROVENANCE]["drawn_split"]
        weights = {
            name.removeprefix("policy."): value for name, value in stored if name.startswith("policy.")
        }
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: damaged, as its policy cannot be built ({describe(error)}).") from error
    load_weights(policy, weights, path)
    return policy.eval()


def _layers(*widths: int) -> nn.Sequential:
    linears = [nn.Linear(before, after) for before, after in pairwise(widths)]
    for linear in linears:
        nn.init.orthogonal_(linear.weight, 2**0.5)
        nn.init.zeros_(linear.bias)
    return nn.Sequential(*(layer for linear in linears for layer in (linear, nn.ReLU(inplace=True))))
