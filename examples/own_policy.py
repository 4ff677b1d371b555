"""A policy with a network, an observation and a reward of your own.

planner reinforce data.root=DATA output_dir=runs/own policy=examples/own_policy.py:Attentive \
    env.observation=examples/own_policy.py:Nearby env.reward=examples/own_policy.py:lawful_progress
planner simulate data.root=DATA planner=policy planner.checkpoint=runs/own/checkpoints/last.pt \
    plugins=examples/own_policy.py
"""

import numpy as np
import torch
from torch import nn

from planner import Observer, Policy


class Nearby(Observer):
    """The ego, the route ahead and the six nearest objects, scaled to about -1 to 1."""

    def __call__(self, views):
        ego, route, objects = views.ego(), views.route([0, 5, 10, 20]), views.objects(6, radius_m=40)
        nearness = 5 / (5 + np.column_stack([ego["red_light_m"], ego["stop_sign_m"]]).clip(min=0))
        limit = route["speed_limit_mps"][:, 0].clip(max=30)
        ahead = np.dstack([route["pose"][..., 1:] / [3, 1], route["free_m"] / 3]).reshape(len(views), -1)
        xy, heading = objects["pose"][..., :2], objects["pose"][..., 2]
        others = [xy / [15, 8], np.cos(heading), np.sin(heading), objects["velocity"] / 5, objects["valid"]]
        return {
            "own": np.column_stack(
                [ego["velocity"] / 5, ego["acceleration"] / 2, limit / 10, nearness, ahead]
            ),
            "others": np.dstack(others),
        }


class Attentive(Policy):
    """The ego attends to the objects. The actor and the critic share that."""

    def __init__(self, shapes, privileged_size, width: int = 64):
        super().__init__()
        self.own, self.other = _mlp(shapes["own"][0], width, width), _mlp(shapes["others"][1], width, width)
        self.actor, self.critic = _mlp(2 * width, width, 2), _mlp(2 * width + privileged_size, width, 1)

    def encode(self, observations):
        own, others = self.own(observations["own"]), self.other(observations["others"])
        attention = (others * own[:, None]).sum(dim=2, keepdim=True).softmax(dim=1)
        return torch.cat([own, (attention * others).sum(dim=1)], dim=1)

    def act(self, observations):
        return self.actor(self.encode(observations))

    def forward(self, observations, privileged):
        scene = self.encode(observations)
        return self.actor(scene), self.critic(torch.cat([scene, privileged], dim=1))[:, 0]


def lawful_progress(views, info):
    """The official score's gain, less a fine for each light or sign that is run."""
    return info["score_gain"] - 0.3 * info["ran_red_light"] - 0.2 * info["ran_stop_sign"]


def _mlp(inputs, width, outputs):
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, outputs))
