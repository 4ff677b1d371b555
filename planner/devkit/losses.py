"""The losses and validation metrics of nuplan-devkit's vector model."""

import torch
from torch import Tensor

from planner.models.batch import SceneGraph
from planner.models.losses import angle_between, masked_mean
from planner.models.metrics import at_last_pose
from planner.models.model import Prediction


def devkit_imitation(prediction: Prediction, graph: SceneGraph) -> Tensor:
    """nuplan-devkit's objective: the squared position error, plus the heading error with no wrapping."""
    errors = prediction.likeliest - graph.target
    return masked_mean(errors[..., :2].square().mean(dim=-1) + errors[..., 2].abs(), graph.target_valid)


def devkit_decay(prediction: Prediction, graph: SceneGraph) -> Tensor:
    """Its other objective: absolute errors, which count for less the later they are."""
    errors, poses = (prediction.likeliest - graph.target).abs(), graph.target.size(1)
    decay = torch.exp(-torch.arange(poses, device=errors.device) / poses)
    return masked_mean((errors[..., :2].mean(dim=-1) + errors[..., 2]) * decay, graph.target_valid)


def avg_heading_error(prediction: Prediction, graph: SceneGraph) -> Tensor:
    return masked_mean(_heading_errors(prediction, graph), graph.target_valid)


def final_heading_error(prediction: Prediction, graph: SceneGraph) -> Tensor:
    return at_last_pose(_heading_errors(prediction, graph), graph)


def _heading_errors(prediction: Prediction, graph: SceneGraph) -> Tensor:
    """The devkit counts an error above pi as negative."""
    errors = (prediction.likeliest[..., 2] - graph.target[..., 2]).abs()
    return angle_between(errors, torch.zeros_like(errors))
