"""Open-loop errors, measured in validation. Like a loss, each gives one value for each sample.

`METRICS`, in this package's `__init__`, names them, and a feature set lists those that suit it in its `metrics`.
"""

import torch
from torch import Tensor

from planner.models.batch import SceneGraph
from planner.models.losses import angle_between, masked_mean
from planner.models.model import Prediction

_MISS_M = 16.0  # nuPlan's threshold at 8 s


def ade(prediction: Prediction, graph: SceneGraph) -> Tensor:
    return masked_mean(_distances(prediction, graph), graph.target_valid)


def fde(prediction: Prediction, graph: SceneGraph) -> Tensor:
    return at_last_pose(_distances(prediction, graph), graph)


def ahe(prediction: Prediction, graph: SceneGraph) -> Tensor:
    return masked_mean(_turns(prediction, graph), graph.target_valid)


def fhe(prediction: Prediction, graph: SceneGraph) -> Tensor:
    return at_last_pose(_turns(prediction, graph), graph)


def miss_rate(prediction: Prediction, graph: SceneGraph) -> Tensor:
    furthest_m = torch.where(graph.target_valid, _distances(prediction, graph), 0).amax(dim=1)
    return (~(furthest_m <= _MISS_M)).float()


def min_ade(prediction: Prediction, graph: SceneGraph) -> Tensor:
    by_mode = (prediction.trajectories[..., :2] - graph.target[:, None, :, :2]).norm(dim=-1)
    return masked_mean(by_mode, graph.target_valid[:, None]).amin(dim=1)


def constant_velocity_ade(prediction: Prediction, graph: SceneGraph) -> Tensor:
    """The baseline that a model's ADE should beat."""
    times_s = torch.arange(1, graph.target.size(1) + 1, device=graph.target.device) * graph.pose_step_s
    coasting = graph.actor_history.flatten(0, -3)[graph.actor_ptr[:-1], -1, None, 4:] * times_s[:, None]
    return masked_mean((coasting - graph.target[..., :2]).norm(dim=-1), graph.target_valid)


def at_last_pose(values: Tensor, graph: SceneGraph) -> Tensor:
    """Of [samples, poses] values, those at the last pose that each target has."""
    return values.gather(1, (graph.target_valid.sum(dim=1, keepdim=True) - 1).clamp(min=0))[:, 0]


def _distances(prediction: Prediction, graph: SceneGraph) -> Tensor:
    return (prediction.likeliest[..., :2] - graph.target[..., :2]).norm(dim=-1)


def _turns(prediction: Prediction, graph: SceneGraph) -> Tensor:
    return angle_between(prediction.likeliest[..., 2], graph.target[..., 2]).abs()
