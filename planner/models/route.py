"""The route ahead as a network reads it, and where other actors stand on it."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from planner.models.batch import SceneGraph
from planner.models.layers import POSITION_SCALE_M, seen_from

_AHEAD_S = (0.0, 1.5, 3.0)  # an actor is placed where its present velocity takes it in each of these times
_FAR_M = 1e3
PLACE_WIDTH = 6 * len(_AHEAD_S)


def along_route(values: Tensor, graph: SceneGraph) -> Tensor:
    """[samples, route nodes, columns] of [lane nodes, columns] values; 0 past the route's end."""
    rows = torch.where(graph.route_nodes < 0, 0, graph.route_nodes + graph.lane_ptr[:-1, None] + 1)
    return pad(values, (0, 0, 1, 0)).index_select(0, rows.flatten()).view(*rows.shape, values.size(1))


def from_the_ego(route: Tensor, graph: SceneGraph) -> Tensor:
    """Slides the rows of `along_route` to start half a node ahead of the ego, so they do not jump as it moves."""
    first = along_route(torch.cat([graph.lane_position, graph.lane_direction], dim=1), graph)[:, 0]
    ahead = (first[:, :2] * first[:, 2:]).sum(dim=1) / first[:, 2:].square().sum(dim=1).clamp(min=1e-3)
    share = (0.5 - ahead).clamp(0, 1)[:, None, None].to(route.dtype)
    return torch.lerp(route, pad(route[:, 1:], (0, 0, 0, 1)), share)


def places_on_route(lane_poses: Tensor, graph: SceneGraph) -> Tensor:
    """[actors, PLACE_WIDTH]: how far along and beside the route each actor is, and which way it faces there."""
    now, batch = graph.actor_history[:, -1], graph.actor_batch
    route = along_route(lane_poses, graph)
    exists = graph.route_nodes >= 0
    gaps = (route[:, 1:, :2] - route[:, :-1, :2]).norm(dim=2)
    arc = pad(gaps.cumsum(dim=1), (1, 0)) + route[:, :1, 0]
    points = torch.stack([now[:, :2] + time_s * now[:, 4:] for time_s in _AHEAD_S], dim=1)
    nodes = torch.where(exists[..., None], route[..., :2], _FAR_M)[batch]
    gap_x, gap_y = (points[:, :, None, axis] - nodes[:, None, :, axis] for axis in (0, 1))
    nearest = (gap_x * gap_x + gap_y * gap_y).argmin(dim=2)
    pose = route[batch[:, None], nearest]
    offset = seen_from(points - pose[..., :2], pose[..., 2:])
    columns = [
        (arc[batch[:, None], nearest][..., None] + offset[..., :1]) / POSITION_SCALE_M,
        offset[..., 1:] / POSITION_SCALE_M,
        torch.tanh(offset[..., 1:] / 3),
        1 / (1 + (offset[..., 1:] / 2) ** 4),  # near 1 for an actor in the ego's way
        seen_from(now[:, None, 2:4], pose[..., 2:]),
    ]
    return (torch.cat(columns, dim=2) * exists[batch, :1, None]).flatten(1)
