"""Every built-in model and feature set, and the examples of a user's own, at a small size."""

import numpy as np
import torch

from planner import DefaultFeatures, DevkitFeatures, PolylineFeatures, RouteGCN, collate
from planner.devkit.network import DevkitLaneGCN
from planner.learning.task import PlanningTask, loss_terms
from planner.models.example_scenes import Size, example_sample
from planner.support.plugins import load
from tests.conftest import ROOT


def example(name):
    return load(f"{ROOT / 'examples' / name}", "model")


NETWORKS = {
    "default": lambda: RouteGCN(DefaultFeatures(), width=16, lane_blocks=1, fusion_layers=1),
    "devkit": lambda: DevkitLaneGCN(DevkitFeatures(), width=16, lane_blocks=1, attention_layers=1),
    "polylines": lambda: example("transformer.py:Transformer")(PolylineFeatures(), width=16, layers=1),
    "own builder": lambda: example("own_model.py:SmallMLP")(
        DefaultFeatures(extra=(example("own_model.py:Crowding")(),))
    ),
    "own features": lambda: example("own_features.py:DeepSet")(example("own_features.py:Neighbours")()),
}


def task_of(name, **losses):
    torch.manual_seed(0)
    model = NETWORKS[name]()
    return PlanningTask(model, loss_terms(type(model), losses))


class Scenes:
    """Samples of many sizes. The first is empty, and some others have no objects or no lanes."""

    def __init__(self, features, count=24):
        sizes = np.random.default_rng(0).integers([7, 3, 4], size=(count - 1, 3)).tolist()
        self.features = features
        self.samples = [example_sample(features, Size(*size)) for size in [(0, 0, 0), *sizes]]

    def __len__(self):
        return len(self.samples)

    def batch(self, indices, seeds=None):
        graph = collate([self.samples[index] for index in indices], self.features)
        graph.loss_weight = torch.tensor([1.0 + index % 3 for index in indices])
        return graph
