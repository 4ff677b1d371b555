"""Loss terms. Each takes a Prediction and its SceneGraph, and returns one value for each sample.

`LOSSES`, in this package's `__init__`, gives each its name.
"""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad, smooth_l1_loss

from planner.models.batch import SceneGraph
from planner.models.layers import sum_into
from planner.models.model import Prediction, of_mode

Term = Callable[[Prediction, SceneGraph], Tensor]
Terms = Mapping[str, tuple[float, Term | None]]  # a weight, and a function unless `Model.loss` gives the term

HORIZON_POSES = 8  # later poses are too uncertain to be held to a rule

_HEADING_WEIGHT = 3.0
_LOSER_SHARE = 0.05  # of the imitation loss; it keeps modes that seldom win on the road


def masked_mean(values: Tensor, valid: Tensor) -> Tensor:
    """Over the last axis; 0 where nothing is valid."""
    return torch.where(valid, values, 0).sum(dim=-1) / valid.sum(dim=-1).clamp(min=1)


def angle_between(a: Tensor, b: Tensor) -> Tensor:
    return _wrapped(a - b)


def _wrapped(angle: Tensor) -> Tensor:
    return torch.remainder(angle + torch.pi, 2 * torch.pi) - torch.pi


def _ranks(values: Tensor) -> Tensor:
    """1, 2, 3 and on, along the last axis."""
    return torch.arange(1, values.size(-1) + 1, device=values.device)


def _huber(values: Tensor, beta: float, wanted: Tensor | None = None) -> Tensor:
    wanted = values.new_zeros(()) if wanted is None else wanted
    return smooth_l1_loss(values, wanted.expand_as(values), reduction="none", beta=beta)


def _nearest_mode(prediction: Prediction, graph: SceneGraph) -> Tensor:
    distances = (prediction.trajectories.detach()[..., :2] - graph.target[:, None, :, :2]).norm(dim=-1)
    return (distances * graph.target_valid[:, None]).sum(dim=2).argmin(dim=1)


def imitation(prediction: Prediction, graph: SceneGraph) -> Tensor:
    """The error of the mode nearest the target. Early poses weigh more: they are the ones that get driven."""
    (points, headings), target = prediction.trajectories.split(2, dim=3), graph.target[:, None]
    errors = _huber(points, 0.25, target[..., :2]).sum(dim=3)
    errors = errors.add(
        _huber(angle_between(headings.squeeze(3), target[..., 2]), 0.05), alpha=_HEADING_WEIGHT
    )
    weights = _ranks(errors).rsqrt()
    by_mode = masked_mean(errors * (weights / weights.mean()), graph.target_valid[:, None])
    return torch.lerp(of_mode(by_mode, _nearest_mode(prediction, graph)), by_mode.mean(dim=1), _LOSER_SHARE)


def likeliest(prediction: Prediction, graph: SceneGraph) -> Tensor:
    """The ADE of the mode that gets driven. It keeps that mode central, and leaves the extremes to the others."""
    return masked_mean(_length(prediction.likeliest[..., :2] - graph.target[..., :2]), graph.target_valid)


def speed(prediction: Prediction, graph: SceneGraph) -> Tensor:
    """The error in metres from pose to pose. Every mode answers for the first, the nearest alone for the last."""
    errors = _huber(_strides(prediction.trajectories), 0.05, _strides(graph.target[:, None]))
    # Not `of_mode`: for a gather here, torch 2.11 generates invalid C++.
    modes = torch.arange(errors.size(1), device=errors.device)
    is_nearest = _nearest_mode(prediction, graph)[:, None] == modes
    nearest = (errors * is_nearest[..., None]).sum(dim=1)
    shared = torch.exp(1 - _ranks(errors) / 2).clamp(_LOSER_SHARE, 1)
    return _soonest_first(torch.lerp(nearest, errors.mean(dim=1), shared), graph.target_valid)


def progress(prediction: Prediction, graph: SceneGraph) -> Tensor:
    """How far the mode that gets driven falls behind the expert. In closed loop such lags add up."""
    behind_m = (_strides(graph.target) - _strides(prediction.likeliest)).cumsum(dim=1).relu()
    return masked_mean(behind_m[:, :HORIZON_POSES], graph.target_valid[:, :HORIZON_POSES])


def path(prediction: Prediction, graph: SceneGraph) -> Tensor:
    """How far every mode is beside and askew of the target's path, at whatever time it gets there."""
    plans, target = prediction.trajectories, pad(graph.target, (0, 0, 1, 0))
    strides = _strides(graph.target) * graph.target_valid
    reached, ends = _strides(plans.detach()).cumsum(dim=2), strides.cumsum(dim=1)
    # The target's pose after the same distance: each stride counts as far as it has been driven.
    driven = (
        (reached[..., None] - (ends - strides)[:, None, None]) / strides.clamp(min=1e-3)[:, None, None]
    ).clamp(0, 1)
    moves = target.diff(dim=1) * graph.target_valid[..., None]
    moves = torch.cat([moves[..., :2], _wrapped(moves[..., 2:])], dim=2)
    there = (driven[..., None] * moves[:, None, None]).sum(dim=3)
    (x, y, turn), heading = (plans - there).unbind(dim=3), there[..., 2]
    aside = y * heading.cos() - x * heading.sin()
    errors = _huber(aside, 0.1).add(_huber(_wrapped(turn), 0.02), alpha=_HEADING_WEIGHT)
    return _soonest_first((errors * (reached < ends[:, -1:, None])).mean(dim=1), graph.target_valid)


def _strides(poses: Tensor) -> Tensor:
    return _length(pad(poses[..., :2], (0, 0, 1, 0)).diff(dim=-2))


def _length(vectors: Tensor) -> Tensor:
    """With a gradient at 0."""
    return (vectors.square().sum(dim=-1) + 1e-8).sqrt()


def _soonest_first(errors: Tensor, valid: Tensor) -> Tensor:
    weights = _ranks(errors).reciprocal()
    return (errors * (valid * (weights / weights.sum()))).sum(dim=1)


def mode_choice(prediction: Prediction, graph: SceneGraph) -> Tensor:
    """Teaches the logits to name the mode nearest the target."""
    loss = cross_entropy(prediction.logits, _nearest_mode(prediction, graph), reduction="none")
    return loss * graph.target_valid.any(dim=1)


def logged_futures(graph: SceneGraph) -> tuple[Tensor, Tensor]:
    """[actors, poses, 2] positions, and which of them the log has. Padded actors become those of a graph."""
    return graph.actor_future[..., :2].flatten(0, -3), graph.actor_future_valid.flatten(0, -2)


def last_valid(valid: Tensor) -> Tensor:
    """A mask of the last true entry along the last axis."""
    ranks = valid * _ranks(valid)
    return valid & (ranks == ranks.amax(dim=-1, keepdim=True))


def nearest_ending(modes: Tensor, graph: SceneGraph) -> Tensor:
    """For each actor, the mode that is nearest at the last step that its log has."""
    future, valid = logged_futures(graph)
    distances = (modes.detach() - future[:, None]).norm(dim=3)
    return masked_mean(distances, last_valid(valid)[:, None]).argmin(dim=1)


def forecast(prediction: Prediction, graph: SceneGraph) -> Tensor:
    """The error of the actors' forecasts, over the steps at which they were seen.

    Of several modes, it trains the one that ends nearest, and teaches the logits to name that.
    """
    samples = graph.target.size(0)
    if (modes := prediction.actor_modes) is None:
        return graph.target.new_zeros(samples)
    future, valid = logged_futures(graph)
    if prediction.actor_logits is None:
        errors = _huber(modes[:, 0], 1.0, future).sum(dim=2)
    else:
        nearest = nearest_ending(modes, graph)
        choice = cross_entropy(prediction.actor_logits.flatten(0, -2), nearest, reduction="none")
        errors = _huber(of_mode(modes, nearest), 1.0, future).sum(dim=2) + choice[:, None]
    total = sum_into((errors * valid).sum(dim=1), graph.actor_batch, samples)
    return total / sum_into(valid.sum(dim=1), graph.actor_batch, samples).clamp(min=1)
