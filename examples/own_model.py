"""A feature builder, a model, a loss and a metric of your own.

planner train data.root=DATA features.extra=examples/own_model.py:Crowding model=examples/own_model.py:SmallMLP
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from planner import FeatureBuilder, Model


@dataclass
class Crowding(FeatureBuilder):
    """Counts the objects near the ego. The cache stores the count, and the radius that it was built with."""

    radius_m: float = 20.0

    def build(self, history, lane_map):
        now = history.objects.take(np.array([len(history) - 1]))
        near = np.hypot(*(now.position - history.ego[-1, :2]).T) < self.radius_m
        return {"crowding": np.array([[near.sum()]], np.float32)}


class SmallMLP(Model):
    """Plans from the ego's motion and the crowding alone."""

    def __init__(self, features, width: int = 64):
        super().__init__(features)
        self.layers = nn.Sequential(
            nn.Linear(4, width), nn.ReLU(), nn.Linear(width, features.future_poses * 3)
        )

    def forward(self, graph):
        inputs = torch.cat([graph.ego_motion, graph.crowding], dim=1)
        return self.layers(inputs / 10).view(len(inputs), -1, 3).cumsum(dim=1)


def smoothness(prediction, graph):
    """A loss: one value per sample."""
    return prediction.likeliest[..., :2].diff(n=2, dim=1).square().mean(dim=(1, 2))


def sideways_error(prediction, graph):
    """A validation metric: one value per sample."""
    return (prediction.likeliest[:, 0, 1] - graph.target[:, 0, 1]).abs()
