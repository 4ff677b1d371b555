"""The default network: LaneGCN (Liang et al., 2020), adapted to planning."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, softplus

from planner.features.actors import EGO_KIND
from planner.features.default import DefaultFeatures
from planner.features.feature_set import FeatureSet
from planner.features.lanes import LANE_FLAGS
from planner.models.batch import SceneGraph
from planner.models.layers import POSITION_SCALE_M, LaneConv, PairAttention, PairEncoder, mlp, seen_from
from planner.models.model import Model, Prediction
from planner.support.errors import InputError
from planner.support.settings import require

_SPEED_SCALE_MPS = 5.0
_LANE_INPUTS = 5 + LANE_FLAGS
_MOST_OF_A_PART, _WIDEST = 256, 4096  # so that a slip or a damaged file does not fill the memory


class LaneGCN(Model):
    """Actors inform lanes, lane convolutions spread that along the road, and lanes and actors inform actors.

    Without `ego_history`, and with `ego_dropout` on its acceleration and yaw rate, the network cannot get by on
    extrapolating the ego's motion, a habit that looks good in open loop and drifts in closed loop.
    """

    def __init__(
        self,
        features: FeatureSet,
        *,
        width: int = 128,
        lane_blocks: int = 3,
        fusion_layers: int = 2,
        heads: int = 4,
        modes: int = 6,
        ego_history: bool = False,
        ego_dropout: float = 0.75,
    ) -> None:
        super().__init__(features)
        if not isinstance(features, DefaultFeatures):
            raise InputError(f"model=lanegcn reads features=default, not {features.name}.")
        for key, value in {
            "lane_blocks": lane_blocks,
            "fusion_layers": fusion_layers,
            "heads": heads,
            "modes": modes,
        }.items():
            require(1 <= value <= _MOST_OF_A_PART, f"model.{key}", value, f"must be 1 to {_MOST_OF_A_PART}")
        require(width <= _WIDEST, "model.width", width, f"must be at most {_WIDEST}")
        require(
            width > 0 and width % heads == 0,
            "model.width",
            width,
            f"must be a multiple of model.heads, {heads}",
        )
        require(0 <= ego_dropout <= 1, "model.ego_dropout", ego_dropout, "must be 0 to 1")
        self.modes, self.poses, self.step_s = modes, features.future_poses, features.pose_step_s
        self.ego_history, self.ego_dropout = ego_history, ego_dropout

        self.lane_encoder = mlp(_LANE_INPUTS, width)
        self.actor_encoder = mlp(7 * features.history_steps + 8, width)
        self.actor_kind = nn.Embedding(EGO_KIND + 1, width)
        self.ego_encoder = mlp(4 + features.route_nodes * (_LANE_INPUTS + 1), 2 * width, width)
        self.actor_lane_pairs, self.lane_actor_pairs, self.actor_pairs = (
            PairEncoder(width) for _ in range(3)
        )
        self.actors_to_lanes = PairAttention(width, heads)
        self.lane_convs = nn.ModuleList(LaneConv(width, features.relations) for _ in range(lane_blocks))
        self.lanes_to_actors = nn.ModuleList(PairAttention(width, heads) for _ in range(fusion_layers))
        self.actors_to_actors = nn.ModuleList(PairAttention(width, heads) for _ in range(fusion_layers))
        self.norm = nn.LayerNorm(width)
        self.plan_head = nn.Sequential(
            mlp(2 * width, 4 * width),
            nn.ReLU(inplace=True),
            nn.Linear(4 * width, modes * (2 * self.poses + 1)),
        )
        self.forecast_head = mlp(width, 2 * width, 2 * self.poses)

    def forward(self, graph: SceneGraph) -> Prediction:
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
        lanes = self.lane_encoder(lane_inputs)
        ego = self._ego(graph, lane_inputs)
        actors = self._actors(graph)
        actors = actors.index_add(0, egos, ego.to(actors.dtype))

        geometry = self.actor_lane_pairs(actor_poses, lane_poses, graph.actor_to_lane)
        lanes = self.actors_to_lanes(actors, lanes, graph.actor_to_lane, geometry)
        for conv in self.lane_convs:
            lanes = conv(lanes, graph.lane_to_lane, graph.lane_relation)
        lane_geometry = self.lane_actor_pairs(lane_poses, actor_poses, graph.lane_to_actor)
        actor_geometry = self.actor_pairs(actor_poses, actor_poses, graph.actor_to_actor)
        for from_lanes, from_actors in zip(self.lanes_to_actors, self.actors_to_actors, strict=True):
            actors = from_lanes(lanes, actors, graph.lane_to_actor, lane_geometry)
            actors = from_actors(actors, actors, graph.actor_to_actor, actor_geometry)
        actors = self.norm(actors)

        planned = self.plan_head(torch.cat([actors.index_select(0, egos), ego], dim=1)).float()
        logits, controls = (
            planned[:, : self.modes],
            planned[:, self.modes :].view(-1, self.modes, self.poses, 2),
        )
        return Prediction(self._drive(controls, graph.ego_motion[:, 0]), logits, self._forecast(actors, now))

    def _actors(self, graph: SceneGraph) -> Tensor:
        """Each history is taken in the actor's own frame, so that what one teaches holds for all."""
        history, now, valid = graph.actor_history, graph.actor_history[:, -1], graph.actor_history_valid
        heading = now[:, None, 2:4]
        moved = seen_from(history[..., :2] - now[:, None, :2], heading) / POSITION_SCALE_M
        velocity = seen_from(history[..., 4:], heading) / _SPEED_SCALE_MPS
        if not self.ego_history:
            valid = valid & (graph.actor_kind != EGO_KIND)[:, None]
        steps = torch.cat(
            [moved, seen_from(history[..., 2:4], heading), velocity, torch.ones_like(moved[..., :1])], dim=2
        )
        present = [
            now[:, :2] / POSITION_SCALE_M,
            now[:, 2:4],
            now[:, 4:] / _SPEED_SCALE_MPS,
            graph.actor_size / 2,
        ]
        inputs = torch.cat([(steps * valid[..., None]).flatten(1), *present], dim=1)
        return self.actor_encoder(inputs) + self.actor_kind(graph.actor_kind)

    def _ego(self, graph: SceneGraph, lane_inputs: Tensor) -> Tensor:
        """The ego's motion, and the lane nodes along its route in order."""
        speed, rates = graph.ego_motion[:, :1] / _SPEED_SCALE_MPS, graph.ego_motion[:, 1:] * 2
        known = torch.full_like(speed, float(self.ego_dropout < 1))
        if self.training:
            known = (torch.rand_like(speed) >= self.ego_dropout).to(speed.dtype)
        # Row 0 of the table stands for no node, and its last column tells that apart from any real one.
        table = nn.functional.pad(nn.functional.pad(lane_inputs, (0, 1), value=1.0), (0, 0, 1, 0))
        rows = torch.where(graph.route_nodes < 0, 0, graph.route_nodes + graph.lane_ptr[:-1, None] + 1)
        return self.ego_encoder(torch.cat([speed, rates * known, known, table[rows].flatten(1)], dim=1))

    def _drive(self, controls: Tensor, speed: Tensor) -> Tensor:
        """Integrates changes of speed and heading, so that every plan is one that a car can follow."""
        start = speed[:, None, None].expand(-1, self.modes, 1)
        speeds = softplus(start + controls[..., 0].cumsum(dim=2) * self.step_s, beta=5.0)
        mean_speeds = (speeds + torch.cat([start, speeds[..., :-1]], dim=2)) / 2
        # A standing car cannot turn.
        turns = 0.1 * self.step_s * controls[..., 1] * torch.tanh(mean_speeds / 2)
        heading = turns.cumsum(dim=2)
        course, distance = heading - turns / 2, mean_speeds * self.step_s
        x, y = (distance * course.cos()).cumsum(dim=2), (distance * course.sin()).cumsum(dim=2)
        return torch.stack([x, y, heading], dim=3)

    def _forecast(self, actors: Tensor, now: Tensor) -> Tensor:
        """Each actor's departure from constant velocity, made in its own frame."""
        change = self.forecast_head(actors).float().view(-1, self.poses, 2)
        back = torch.stack([now[:, 2], -now[:, 3]], dim=1)[:, None]
        velocity = now[:, None, 4:] + seen_from(change, back)
        return now[:, None, :2] + velocity.cumsum(dim=1) * self.step_s
