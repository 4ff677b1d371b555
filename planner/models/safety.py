"""Losses for leaving the road and for touching others. Whatever the expert itself did costs nothing."""

import torch
from torch import Tensor

from planner.models.batch import SceneGraph
from planner.models.layers import sum_into
from planner.models.model import Prediction

_HORIZON_POSES = 8  # later poses are too uncertain to be held to either rule
_LANE_PLAY_M = 0.75
_LANE_IN_SIGHT_M = 4.0
_CLEARANCE_M = 0.5


def _plans_and_target(prediction: Prediction, graph: SceneGraph) -> Tensor:
    """[samples, 2, poses, 4]: the likeliest mode and the target, as box centres with a heading's cosine and sine."""
    poses = torch.stack([prediction.likeliest, graph.target], dim=1)[:, :, :_HORIZON_POSES]
    heading = torch.stack([poses[..., 2].cos(), poses[..., 2].sin()], dim=-1)
    return torch.cat(
        [poses[..., :2] + graph.ego_center_offset[:, None, None, None] * heading, heading], dim=-1
    )


def _length(vectors: Tensor) -> Tensor:
    return (vectors.square().sum(dim=-1) + 1e-6).sqrt()


def off_road(prediction: Prediction, graph: SceneGraph) -> Tensor:
    """How much further from every lane's centreline the plan is than the expert was."""
    centers = _plans_and_target(prediction, graph)[..., :2]
    offset = centers.index_select(0, graph.lane_batch) - graph.lane_position[:, None, None]
    direction = graph.lane_direction[:, None, None]
    along = ((offset * direction).sum(dim=-1) / _length(direction).square()).clamp(-0.5, 0.5)
    distances = _length(offset - along[..., None] * direction)
    index = graph.lane_batch[:, None, None].expand_as(distances)
    far = distances.new_full(centers.shape[:3], 2 * _LANE_IN_SIGHT_M)
    planned, expert = far.scatter_reduce(0, index, distances, "amin").unbind(dim=1)
    counted = graph.target_valid[:, :_HORIZON_POSES] & (expert < _LANE_IN_SIGHT_M)
    return ((planned - expert.detach().clamp(min=_LANE_PLAY_M)).relu() * counted).mean(dim=1)


def collision(prediction: Prediction, graph: SceneGraph) -> Tensor:
    """How much nearer than the expert the plan comes to others, within a clearance. A box is three discs."""
    egos = graph.actor_ptr[:-1]
    own = _discs(_plans_and_target(prediction, graph), graph.actor_size[egos, None, None])
    others = _discs(graph.actor_future[:, None, :_HORIZON_POSES], graph.actor_size[:, None, None])
    apart = _length(own.index_select(0, graph.actor_batch)[..., None, :] - others[..., None, :, :]).amin(
        dim=(3, 4)
    )
    radii = (graph.actor_size[:, 1] + graph.actor_size[egos[graph.actor_batch], 1]) / 2
    planned, expert = (apart - radii[:, None, None]).unbind(dim=1)
    is_other = torch.arange(graph.actor_batch.size(0), device=egos.device) != egos[graph.actor_batch]
    counted = (graph.actor_future_valid & graph.target_valid[graph.actor_batch])[
        :, :_HORIZON_POSES
    ] & is_other[:, None]
    depth = (expert.detach().clamp(max=_CLEARANCE_M) - planned).relu() * counted
    return sum_into(depth.mean(dim=1), graph.actor_batch, egos.size(0))


def _discs(boxes: Tensor, size: Tensor) -> Tensor:
    """[..., 3, 2] centres of the discs that cover [..., 4] boxes."""
    reach = (size[..., :1] - size[..., 1:]).clamp(min=0) / 2 * boxes[..., 2:]
    return torch.stack([boxes[..., :2] - reach, boxes[..., :2], boxes[..., :2] + reach], dim=-2)
