"""Losses for leaving the road and for touching others. Whatever the expert itself did costs nothing."""

from collections.abc import Sequence

import torch
from torch import Tensor

from planner.models.batch import SceneGraph
from planner.models.layers import sum_into
from planner.models.model import Prediction

_HORIZON_POSES = 8  # later poses are too uncertain to be held to either rule
_LANE_PLAY_M = 0.75
_LANE_IN_SIGHT_M = 4.0
_CLEARANCE_M = 0.5


def _plans_and_target(prediction: Prediction, graph: SceneGraph) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The box centre's x and y and the heading's cosine and sine, of the likeliest mode and of the target.

    Each is [samples, 2, poses]. They are kept apart because arithmetic is slow along an axis of two.
    """
    x, y, heading = torch.stack([prediction.likeliest, graph.target], dim=1)[:, :, :_HORIZON_POSES].unbind(-1)
    cos, sin, offset = heading.cos(), heading.sin(), graph.ego_center_offset[:, None, None]
    return x + offset * cos, y + offset * sin, cos, sin


def _squared_length(x: Tensor, y: Tensor) -> Tensor:
    return x.square() + y.square()


def _root(squared: Tensor) -> Tensor:
    """With a gradient at 0."""
    return (squared + 1e-6).sqrt()


def off_road(prediction: Prediction, graph: SceneGraph) -> Tensor:
    """How much further from every lane's centreline the plan is than the expert was."""
    x, y, _, _ = _plans_and_target(prediction, graph)
    lane_x, lane_y = graph.lane_position[:, None, None].unbind(-1)
    ahead_x, ahead_y = graph.lane_direction[:, None, None].unbind(-1)
    far = torch.full_like(x, (2 * _LANE_IN_SIGHT_M) ** 2)
    x, y = x.index_select(0, graph.lane_batch) - lane_x, y.index_select(0, graph.lane_batch) - lane_y
    # The nearest point of a piece needs no gradient: moving it does not change the distance to first order.
    along = torch.addcmul(x.detach() * ahead_x, y.detach(), ahead_y) / (
        _squared_length(ahead_x, ahead_y) + 1e-6
    )
    along = along.clamp(-0.5, 0.5)
    squared = _squared_length(x.addcmul(along, ahead_x, value=-1), y.addcmul(along, ahead_y, value=-1))
    index = graph.lane_batch[:, None, None].expand_as(squared)
    planned, expert = _root(far.scatter_reduce(0, index, squared, "amin")).unbind(dim=1)
    counted = graph.target_valid[:, :_HORIZON_POSES] & (expert < _LANE_IN_SIGHT_M)
    return ((planned - expert.detach().clamp(min=_LANE_PLAY_M)).relu() * counted).mean(dim=1)


def collision(prediction: Prediction, graph: SceneGraph) -> Tensor:
    """How much nearer than the expert the plan comes to others, within a clearance. A box is three discs."""
    egos, batch, size = graph.actor_ptr[:-1], graph.actor_batch, graph.actor_size.flatten(0, -2)
    future, valid = graph.actor_future.flatten(0, -3), graph.actor_future_valid.flatten(0, -2)
    places = torch.arange(-1, 2, device=size.device)[:, None]
    reach = (places * (size[:, 0] - size[:, 1]).clamp(min=0) / 2)[..., None, None]
    own_x, own_y = _discs(_plans_and_target(prediction, graph), reach[:, egos])
    x, y = _discs(future[:, None, :_HORIZON_POSES].unbind(-1), reach)
    gap_x, gap_y = own_x.index_select(1, batch)[:, None] - x, own_y.index_select(1, batch)[:, None] - y
    own_ego = egos[batch]
    radii = (size[:, 1] + size[own_ego, 1]) / 2
    apart = _root(_squared_length(gap_x, gap_y).amin(dim=(0, 1))) - radii[:, None, None]
    planned, expert = apart.unbind(dim=1)
    is_other = torch.arange(batch.size(0), device=egos.device) != own_ego
    counted = (valid & graph.target_valid[batch])[:, :_HORIZON_POSES] & is_other[:, None]
    depth = (expert.detach().clamp(max=_CLEARANCE_M) - planned).relu() * counted
    return sum_into(depth.mean(dim=1), batch, egos.size(0))


def _discs(boxes: Sequence[Tensor], reach: Tensor) -> tuple[Tensor, Tensor]:
    """The x and the y, each [3, boxes, ...], of discs that lie `reach` ahead of the boxes' centres."""
    x, y, cos, sin = boxes
    return x + reach * cos, y + reach * sin
