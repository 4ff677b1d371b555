"""The route ahead as a network reads it, and where other actors stand on it."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from planner.models.batch import SceneGraph
from planner.models.layers import POSITION_SCALE_M, seen_from

_AHEAD_S = (0.0, 1.5, 3.0)  # an actor is placed where its present velocity takes it in each of these times
_FAR_M = 1e3
PLACE_WIDTH = 6 * len(_AHEAD_S)


class Route:
    """The lane nodes that each sample lists along its route."""

    def __init__(self, graph: SceneGraph, lane_poses: Tensor) -> None:
        self.exists = graph.route_nodes >= 0
        self.rows = (graph.route_nodes + graph.lane_ptr[:-1, None] + 1) * self.exists
        nodes = self.along(torch.cat([lane_poses, graph.lane_direction], dim=1))
        self.poses, position, direction = nodes[..., :4], nodes[:, 0, :2], nodes[:, 0, 4:]
        ahead = (position * direction).sum(dim=1) / direction.square().sum(dim=1).clamp(min=1e-3)
        self.passed = (0.5 - ahead).clamp(0, 1)[:, None, None]  # the share of the first node behind the ego
        gaps_m = (self.poses[:, 1:, :2] - self.poses[:, :-1, :2]).norm(dim=2)
        self.lengths_m = pad(gaps_m.cumsum(dim=1), (1, 0))  # from the first node to each

    @property
    def arcs_m(self) -> Tensor:
        """[samples, route nodes]: how far along the route each node is ahead of the ego."""
        return self.lengths_m + seen_from(self.poses[:, :1, :2], self.poses[:, :1, 2:])[..., 0]

    @property
    def turns(self) -> Tensor:
        """[samples, route nodes - 1]: radians to the left from each node to the next; 0 past the route's end."""
        cos, sin = seen_from(self.poses[:, 1:, 2:], self.poses[:, :-1, 2:]).unbind(dim=2)
        return 2 * torch.atan(sin / (1 + cos).clamp(min=1e-3))

    def along(self, values: Tensor) -> Tensor:
        """[samples, route nodes, columns] of [lane nodes, columns] values; 0 past the route's end."""
        rows = self.rows
        return pad(values, (0, 0, 1, 0)).index_select(0, rows.flatten()).view(*rows.shape, values.size(1))

    def from_the_ego(self, values: Tensor) -> Tensor:
        """Slides the rows of `along` to start half a node ahead of the ego, so they do not jump as it moves."""
        route = self.along(values)
        return torch.lerp(route, pad(route[:, 1:], (0, 0, 0, 1)), self.passed.to(route.dtype))

    def places(self, now: Tensor, batch: Tensor) -> Tensor:
        """[actors, PLACE_WIDTH]: how far along and beside the route each actor is, and which way it faces there."""
        route = self.poses
        arc = self.lengths_m + route[:, :1, 0]
        points = torch.stack([now[:, :2].add(now[:, 4:], alpha=time_s) for time_s in _AHEAD_S], dim=1)
        nodes = torch.where(self.exists[..., None], route[..., :2], _FAR_M)[batch]
        gap_x, gap_y = (points[:, :, None, axis] - nodes[:, None, :, axis] for axis in (0, 1))
        nearest = torch.addcmul(gap_x * gap_x, gap_y, gap_y).argmin(dim=2)
        pose = route[batch[:, None], nearest]
        offset = seen_from(points - pose[..., :2], pose[..., 2:])
        columns = [
            (arc[batch[:, None], nearest][..., None] + offset[..., :1]) / POSITION_SCALE_M,
            offset[..., 1:] / POSITION_SCALE_M,
            torch.tanh(offset[..., 1:] / 3),
            (1 + (offset[..., 1:] / 2) ** 4).reciprocal(),  # near 1 for an actor in the ego's way
            seen_from(now[:, None, 2:4], pose[..., 2:]),
        ]
        return (torch.cat(columns, dim=2) * self.exists[batch, :1, None]).flatten(1)
