"""A feature set with its own batching, an augmentation, and a model that reads them.

planner train data.root=DATA features=examples/own_features.py:Neighbours \\
    augmentation=examples/own_features.py:DropObjects,perturb model=examples/own_features.py:DeepSet
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from planner import Augmentation, FeatureSet, Model, to_local


@dataclass(frozen=True)
class Neighbours(FeatureSet):
    """The ego's speed, and the poses of the objects near it."""

    radius_m: float = 30.0

    def encode(self, moment):
        history = moment.history
        ego, now = history.ego[-1], history.objects.take(np.array([len(history) - 1]))
        x, y, heading = to_local(np.column_stack([now.position, now.heading]), ego[:3]).T
        poses = np.column_stack([x, y, np.cos(heading), np.sin(heading)])
        return {"speed": ego[3:4], "neighbours": poses[np.hypot(x, y) < self.radius_m]}

    def batch(self, samples):
        """Pads the neighbours. A last column of ones marks the real ones."""
        rows = [
            torch.from_numpy(np.pad(one["neighbours"], ((0, 0), (0, 1)), constant_values=1))
            for one in samples
        ]
        return {
            "speed": np.stack([one["speed"] for one in samples]),
            "neighbours": pad_sequence(rows, batch_first=True),
        }


@dataclass
class DropObjects(Augmentation):
    """Removes whole tracks at random."""

    rate: float = 0.2

    def vary(self, moment, random):
        objects = moment.scene.objects
        tracks = np.unique(objects.track)
        kept = np.isin(objects.track, tracks[random.random(len(tracks)) >= self.rate])
        return replace(moment, scene=replace(moment.scene, objects=objects.where(kept)))


class DeepSet(Model):
    def __init__(self, features, width: int = 32):
        super().__init__(features)
        self.each = nn.Sequential(nn.Linear(4, width), nn.ReLU())
        self.head = nn.Linear(width + 1, 3 * features.future_poses)

    def forward(self, graph):
        summed = (self.each(graph.neighbours[..., :4] / 10) * graph.neighbours[..., 4:]).sum(dim=1)
        return self.head(torch.cat([summed, graph.speed], dim=1)).unflatten(1, (-1, 3)).cumsum(dim=1)
