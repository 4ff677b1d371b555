"""Open-loop errors, measured in validation. Like a loss, each gives one value for each sample.

`METRICS`, in this package's `__init__`, names them, and a feature set lists those that suit it in its `metrics`.
Those of `FORECAST_METRICS` give a value for each actor, and are measured whenever a model forecasts.
"""

import torch
from torch import Tensor

from planner.models.batch import SceneGraph
from planner.models.losses import angle_between, last_valid, logged_futures, masked_mean, nearest_ending
from planner.models.model import Prediction, of_mode

_MISS_M = 16.0  # nuPlan's threshold at 8 s
_AGENT_MISS_M = 2.0  # Argoverse's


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


def agent_min_ade(prediction: Prediction, graph: SceneGraph) -> Tensor:
    return masked_mean(_forecast_distances(prediction, graph), graph.actor_future_valid)


def agent_min_fde(prediction: Prediction, graph: SceneGraph) -> Tensor:
    return masked_mean(_forecast_distances(prediction, graph), last_valid(graph.actor_future_valid))


def agent_miss_rate(prediction: Prediction, graph: SceneGraph) -> Tensor:
    return (~(agent_min_fde(prediction, graph) <= _AGENT_MISS_M)).float()


FORECAST_METRICS = {metric.__name__: metric for metric in (agent_min_ade, agent_min_fde, agent_miss_rate)}


def _forecast_distances(prediction: Prediction, graph: SceneGraph) -> Tensor:
    """Of each actor's mode that ends nearest, in the shape of `actor_future_valid`."""
    modes, (future, _) = prediction.actor_modes, logged_futures(graph)
    assert modes is not None
    distances = (of_mode(modes, nearest_ending(modes, graph)) - future).norm(dim=2)
    return distances.view(graph.actor_future_valid.shape)


def at_last_pose(values: Tensor, graph: SceneGraph) -> Tensor:
    """Of [samples, poses] values, those at the last pose that each target has."""
    return values.gather(1, (graph.target_valid.sum(dim=1, keepdim=True) - 1).clamp(min=0))[:, 0]


def _distances(prediction: Prediction, graph: SceneGraph) -> Tensor:
    return (prediction.likeliest[..., :2] - graph.target[..., :2]).norm(dim=-1)


def _turns(prediction: Prediction, graph: SceneGraph) -> Tensor:
    return angle_between(prediction.likeliest[..., 2], graph.target[..., 2]).abs()
