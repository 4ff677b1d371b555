"""LaneGCN (Liang et al., 2020), adapted to planning. The default network, RouteGCN, builds on it."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from planner.features.actors import EGO_KIND
from planner.features.default import DefaultFeatures
from planner.features.feature_set import FeatureSet
from planner.features.lanes import LANE_FLAGS
from planner.models.batch import SceneGraph
from planner.models.layers import (
    POSITION_SCALE_M,
    LaneConv,
    PairAttention,
    PairEncoder,
    mlp,
    seen_from,
    weights_cast_together,
)
from planner.models.model import Model, Prediction
from planner.models.motion import PATH_PIECES, distances, poses_along
from planner.models.route import PLACE_WIDTH, Route
from planner.models.sparse import Adjacency
from planner.support.errors import InputError
from planner.support.validation import (
    Probability,
    check,
    require,
    whole,
)

_SPEED_SCALE_MPS = 5.0
_OWN_BEND = 0.1
_LANE_INPUTS = 5 + LANE_FLAGS
# Bounded, so that a slip or a damaged file does not fill the memory.
_Count = Annotated[int, whole(1, 256)]
_Width = Annotated[int, whole(1, 4096)]


class LaneGCN(Model):
    """Actors inform lanes, lane convolutions spread that along the road, and lanes and actors inform actors.

    Lane nodes far outnumber actors, so they are narrower: `lane_width` is by default at most 16 a head.
    Without `ego_history`, and with `ego_dropout` on its acceleration and yaw rate, the network cannot get by on
    extrapolating the ego's motion, a habit that looks good in open loop and drifts in closed loop.
    """

    loss_weights: ClassVar[Mapping[str, float]] = {
        "imitation": 0.1,
        "likeliest": 0.4,
        "speed": 4.0,
        "path": 4.0,
        "mode_choice": 0.3,
        "forecast": 0.2,
        "off_road": 2.0,
        "collision": 4.0,
    }

    def __init__(
        self,
        features: FeatureSet,
        *,
        width: int = 128,
        lane_width: int | None = None,
        lane_blocks: int = 3,
        fusion_layers: int = 2,
        heads: int = 4,
        modes: int = 6,
        ego_history: bool = False,
        ego_dropout: float = 0.75,
    ) -> None:
        super().__init__(features)
        if not isinstance(features, DefaultFeatures):
            raise InputError(
                f"model={type(self).__name__.lower()} reads features=default, not {features.name}."
            )
        counts = {"lane_blocks": lane_blocks, "fusion_layers": fusion_layers, "heads": heads, "modes": modes}
        check(dict[str, _Count], "model", counts)
        check(Probability, "model.ego_dropout", ego_dropout)
        lane_width = min(width, 16 * heads) if lane_width is None else lane_width
        for key, value in (("model.width", width), ("model.lane_width", lane_width)):
            check(_Width, key, value)
            require(value % heads == 0, key, value, f"must be a multiple of model.heads, {heads}")
        require(lane_width <= width, "model.lane_width", lane_width, f"must be at most model.width, {width}")

        self.modes, self.poses, self.step_s = modes, features.future_poses, features.pose_step_s
        self.ego_history, self.ego_dropout, self.relations = ego_history, ego_dropout, features.relations

        self.lane_encoder = mlp(_LANE_INPUTS, lane_width)
        self.actor_encoder = mlp(7 * features.history_steps + 8 + PLACE_WIDTH, width)
        self.actor_kind = nn.Embedding(EGO_KIND + 1, width)
        self.ego_encoder = mlp(6 + features.route_nodes * (_LANE_INPUTS + 1), 2 * width, width)
        self.actor_lane_pairs, self.lane_actor_pairs = PairEncoder(lane_width), PairEncoder(lane_width)
        self.actor_pairs = PairEncoder(width)
        self.actors_to_lanes = PairAttention(width, lane_width, heads)
        self.lane_convs = nn.ModuleList(LaneConv(lane_width, features.relations) for _ in range(lane_blocks))
        self.route_encoder = nn.Linear(features.route_nodes * lane_width, width)
        self.lanes_to_actors = nn.ModuleList(
            PairAttention(lane_width, width, heads) for _ in range(fusion_layers)
        )
        self.actors_to_actors = nn.ModuleList(
            PairAttention(width, width, heads) for _ in range(fusion_layers)
        )
        self.norm = nn.LayerNorm(width)
        self.speed_head = mlp(2 * width, 2 * width, modes * (self.poses + 1))
        self.path_head = mlp(2 * width, 2 * width, (modes + 1) * PATH_PIECES)
        self.forecast_head = mlp(width, 2 * width, 2 * self.poses)

    def forward(self, graph: SceneGraph) -> Prediction:
        with weights_cast_together(self, graph.ego_motion.device):
            return self._predict(graph)

    def _predict(self, graph: SceneGraph) -> Prediction:
        egos, now = graph.actor_ptr[:-1], graph.actor_history[:, -1]
        lane_poses = torch.cat([graph.lane_position, normalize(graph.lane_direction, dim=1, eps=1e-3)], dim=1)
        actor_poses = now[:, :4]
        lane_inputs = torch.cat(
            [
                lane_poses[:, :2] / POSITION_SCALE_M,
                lane_poses[:, 2:],
                graph.lane_speed_limit[:, None] / _SPEED_SCALE_MPS,
                graph.lane_flags.to(lane_poses.dtype),
            ],
            dim=1,
        )
        lanes, route = self.lane_encoder(lane_inputs), Route(graph, lane_poses)
        ego = self._ego(graph, lane_inputs, route)
        actors = self._actors(graph, route.places(now, graph.actor_batch))
        actors = actors.index_add(0, egos, ego.to(actors.dtype))

        geometry = self.actor_lane_pairs(actor_poses, lane_poses, graph.actor_to_lane)
        lanes = self.actors_to_lanes(actors, lanes, graph.actor_to_lane, geometry)
        links = Adjacency(graph.lane_to_lane, graph.lane_relation, lanes.size(0), self.relations)
        for conv in self.lane_convs:
            lanes = conv(lanes, links)
        ahead = self.route_encoder(route.from_the_ego(lanes).flatten(1))
        actors = actors.index_add(0, egos, ahead.to(actors.dtype))
        lane_geometry = self.lane_actor_pairs(lane_poses, actor_poses, graph.lane_to_actor)
        actor_geometry = self.actor_pairs(actor_poses, actor_poses, graph.actor_to_actor)
        for from_lanes, from_actors in zip(self.lanes_to_actors, self.actors_to_actors, strict=True):
            actors = from_lanes(lanes, actors, graph.lane_to_actor, lane_geometry)
            actors = from_actors(actors, actors, graph.actor_to_actor, actor_geometry)
        actors = self.norm(actors)

        trajectories, logits = self._plan(torch.cat([actors.index_select(0, egos), ego], dim=1), graph, route)
        return Prediction(trajectories, logits, self._forecast(actors, now))

    def _actors(self, graph: SceneGraph, places: Tensor) -> Tensor:
        """Each history is taken in the actor's own frame, so that what one teaches holds for all."""
        history, now, valid = graph.actor_history, graph.actor_history[:, -1], graph.actor_history_valid
        moved, velocity = (
            (history[..., :2] - now[:, None, :2]) / POSITION_SCALE_M,
            history[..., 4:] / _SPEED_SCALE_MPS,
        )
        vectors = seen_from(torch.stack([moved, history[..., 2:4], velocity], dim=2), now[:, None, None, 2:4])
        if not self.ego_history:
            valid = valid & (graph.actor_kind != EGO_KIND)[:, None]
        steps = pad(vectors.flatten(2), (0, 1), value=1.0)
        present = [
            now[:, :2] / POSITION_SCALE_M,
            now[:, 2:4],
            velocity[:, -1],
            graph.actor_size / 2,
        ]
        inputs = torch.cat([(steps * valid[..., None]).flatten(1), *present, places], dim=1)
        return self.actor_encoder(inputs) + self.actor_kind(graph.actor_kind)

    def _ego(self, graph: SceneGraph, lane_inputs: Tensor, route: Route) -> Tensor:
        """The ego's motion, and the lane nodes along its route in order."""
        speed, rates = graph.ego_motion[:, :1] / _SPEED_SCALE_MPS, graph.ego_motion[:, 1:] * 2
        if self.training:
            known = (torch.rand_like(speed) >= self.ego_dropout).to(speed.dtype)
        else:
            known = torch.ones_like(speed) if self.ego_dropout < 1 else torch.zeros_like(speed)
        # The column of ones tells a node from the zeros past the route's end.
        ahead = route.from_the_ego(pad(lane_inputs, (0, 1), value=1.0))
        size = graph.actor_size[graph.actor_ptr[:-1]] / 2
        return self.ego_encoder(torch.cat([speed, rates * known, known, size, ahead.flatten(1)], dim=1))

    def _plan(self, ego: Tensor, graph: SceneGraph, route: Route) -> tuple[Tensor, Tensor]:
        """Modes differ mostly in speed, so they share a path from which each may depart."""
        speeds = self.speed_head(ego).float().view(-1, self.modes, self.poses + 1)
        bends = self.path_head(ego).float().view(-1, self.modes + 1, PATH_PIECES)
        logits, accelerations = speeds.split([1, self.poses], dim=2)
        shared, own = bends.split([1, self.modes], dim=1)
        driven_m = distances(accelerations, graph.ego_motion[:, 0], self.step_s)
        return poses_along(self._path(shared, route).add(own, alpha=_OWN_BEND), driven_m), logits.squeeze(2)

    def _path(self, bends: Tensor, route: Route) -> Tensor:
        """The [samples, 1, PATH_PIECES] bends that the modes share, from those that the network gives."""
        return bends

    def _forecast(self, actors: Tensor, now: Tensor) -> Tensor:
        """Each actor's departure from constant velocity, made in its own frame."""
        change = self.forecast_head(actors).float().view(-1, self.poses, 2)
        (ahead, left), heading = change.split(1, dim=2), now[:, None, 2:4]
        normal = torch.stack([-heading[..., 1], heading[..., 0]], dim=2)
        velocity = now[:, None, 4:] + ahead * heading + left * normal
        return now[:, None, :2].add(velocity.cumsum(dim=1), alpha=self.step_s)
