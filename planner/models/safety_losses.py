"""Losses for leaving the road and for touching others. Whatever the expert itself did costs nothing."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from planner.models.batch import SceneGraph
from planner.models.layers import sum_into
from planner.models.losses import HORIZON_POSES
from planner.models.model import Prediction

_LANE_PLAY_M = 0.75
_LANE_IN_SIGHT_M = 4.0
_CLEARANCE_M = 0.5
_HEADWAY_POSES, _HEADWAY_CLEARANCE_M = 6, 0.7

Boxes = tuple[Tensor, ...]  # the centre's x and y, and the heading's cosine and sine


def _plans_and_target(prediction: Prediction, graph: SceneGraph) -> Boxes:
    """The ego's boxes in the likeliest mode and in the target.

    Each part is [samples, 2, poses]. They are kept apart because arithmetic is slow along an axis of two.
    """
    x, y, heading = torch.stack([prediction.likeliest, graph.target], dim=1)[:, :, :HORIZON_POSES].unbind(-1)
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
    counted = graph.target_valid[:, :HORIZON_POSES] & (expert < _LANE_IN_SIGHT_M)
    return ((planned - expert.detach().clamp(min=_LANE_PLAY_M)).relu() * counted).mean(dim=1)


def collision(prediction: Prediction, graph: SceneGraph) -> Tensor:
    """How much nearer than the expert the plan comes to others, within a clearance."""
    others, valid = _logged(graph)
    depth = _intrusion(_plans_and_target(prediction, graph), others, graph, _CLEARANCE_M) * valid
    return sum_into(depth.mean(dim=1), graph.actor_batch, graph.target.size(0))


def time_to_collision(prediction: Prediction, graph: SceneGraph) -> Tensor:
    """`collision` with those ahead, if from each pose all kept their speed and heading for two more."""
    (others, valid), own = _logged(graph), _plans_and_target(prediction, graph)
    x, y, cos, sin = (part.detach()[:, :1].index_select(0, graph.actor_batch) for part in own)
    is_ahead = ((others[0] - x) * cos + (others[1] - y) * sin)[:, 0] > 0
    counted = valid & pad(valid[:, 1:], (0, 1))
    depth = _intrusion(_slid(own), _slid(others), graph, _HEADWAY_CLEARANCE_M) * (counted & is_ahead)
    return sum_into(depth[:, :_HEADWAY_POSES].mean(dim=1), graph.actor_batch, graph.target.size(0))


def _logged(graph: SceneGraph) -> tuple[Boxes, Tensor]:
    """The actors' boxes, each part [actors, 1, poses], and where those of others and the target both exist."""
    future, valid = graph.actor_future.flatten(0, -3), graph.actor_future_valid.flatten(0, -2)
    batch = graph.actor_batch
    is_other = torch.arange(batch.size(0), device=batch.device) != graph.actor_ptr[batch]
    counted = (valid & graph.target_valid[batch])[:, :HORIZON_POSES] & is_other[:, None]
    return future[:, None, :HORIZON_POSES].unbind(-1), counted


def _intrusion(own: Boxes, others: Boxes, graph: SceneGraph, clearance_m: float) -> Tensor:
    """[actors, poses]: how much nearer the plan is than the expert, within a clearance. A box is three discs."""
    egos, batch, size = graph.actor_ptr[:-1], graph.actor_batch, graph.actor_size.flatten(0, -2)
    places = torch.arange(-1, 2, device=size.device)[:, None]
    reach = (places * (size[:, 0] - size[:, 1]).clamp(min=0) / 2)[..., None, None]
    (own_x, own_y), (x, y) = _discs(own, reach[:, egos]), _discs(others, reach)
    gap_x, gap_y = own_x.index_select(1, batch)[:, None] - x, own_y.index_select(1, batch)[:, None] - y
    radii = (size[:, 1] + size[egos[batch], 1]) / 2
    planned, expert = (_root(_squared_length(gap_x, gap_y).amin(dim=(0, 1))) - radii[:, None, None]).unbind(
        dim=1
    )
    return (expert.detach().clamp(max=clearance_m) - planned).relu()


def _discs(boxes: Boxes, reach: Tensor) -> tuple[Tensor, Tensor]:
    """The x and the y, each [3, boxes, ...], of discs that lie `reach` ahead of the boxes' centres."""
    x, y, cos, sin = boxes
    return x + reach * cos, y + reach * sin


def _slid(boxes: Boxes) -> Boxes:
    """Straight on, by twice their move to the next pose. The last stay."""
    x, y, cos, sin = boxes
    ahead_m = 2 * pad(_root(_squared_length(x.diff(dim=2), y.diff(dim=2))), (0, 1))
    return x + ahead_m * cos, y + ahead_m * sin, cos, sin
