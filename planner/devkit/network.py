"""nuplan-devkit's LaneGCN: the same function of the same weights, computed on a whole batch at once."""

from collections.abc import Mapping
from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor, nn

from planner.devkit.features import AGENT_WIDTH, DevkitFeatures
from planner.devkit.lane_segments import STATUS_WIDTH
from planner.devkit.layers import SegmentConv, SumAttention
from planner.features.feature_set import FeatureSet
from planner.models.batch import SceneGraph
from planner.models.model import Model
from planner.models.sparse import Adjacency
from planner.support.errors import InputError
from planner.support.validation import (
    PositiveInt,
    check,
)


class DevkitLaneGCN(Model):
    """Lane convolutions, then attention from actors to lanes, from lanes to actors, and among actors."""

    loss_weights: ClassVar[Mapping[str, float]] = {"devkit_imitation": 1.0}

    def __init__(
        self, features: FeatureSet, *, width: int = 128, lane_blocks: int = 3, attention_layers: int = 4
    ) -> None:
        super().__init__(features)
        if not isinstance(features, DevkitFeatures):
            raise InputError(f"model=lanegcn_devkit reads features=devkit, not {features.name}.")
        check(PositiveInt, "model.width", width)
        check(PositiveInt, "model.lane_blocks", lane_blocks)
        check(PositiveInt, "model.attention_layers", attention_layers)

        frames, self.relations = features.history_poses + 1, 2 * features.lane_hops

        self.position_encoder, self.direction_encoder = _encoder(2, width), _encoder(2, width)
        self.lane_convs = nn.ModuleList(SegmentConv(width, self.relations) for _ in range(lane_blocks))
        self.ego_encoder = _encoder(3 * frames, width, width)
        self.agent_encoder = _encoder(AGENT_WIDTH * frames, width, width)
        self.status_encoder = _encoder(width + STATUS_WIDTH, outputs=width)
        self.actors_to_lanes, self.lanes_to_actors, self.actors_to_actors = (
            nn.ModuleList(SumAttention(width) for _ in range(attention_layers)) for _ in range(3)
        )
        self.head = nn.Sequential(*_hidden(width, width, width), nn.Linear(width, 3 * features.future_poses))

    def forward(self, graph: SceneGraph) -> Tensor:
        lanes = (
            self.position_encoder(graph.lane_position) + self.direction_encoder(graph.lane_direction)
        ).relu()
        links = Adjacency(graph.lane_to_lane, graph.lane_relation, lanes.size(0), self.relations)
        for conv in self.lane_convs:
            lanes = conv(lanes, links)
        lanes = self.status_encoder(torch.cat([lanes, graph.lane_status], dim=1))
        egos = graph.actor_ptr[:-1]
        actors = self.agent_encoder(graph.agent_history.flatten(1))
        actors = actors.index_copy(0, egos, self.ego_encoder(graph.ego_history.flatten(1)))

        lane, actor = graph.lane_to_actor[0], graph.lane_to_actor[1]
        offsets = graph.lane_position[lane] - graph.actor_position[actor]
        for layer in self.actors_to_lanes:
            lanes = layer(actors, lanes, actor, lane, -offsets)
        for layer in self.lanes_to_actors:
            actors = layer(lanes, actors, lane, actor, offsets)
        other, actor = graph.actor_to_actor[0], graph.actor_to_actor[1]
        offsets = graph.actor_position[other] - graph.actor_position[actor]
        for layer in self.actors_to_actors:
            actors = layer(actors, actors, other, actor, offsets)
        return self.head(actors.index_select(0, egos)).view(-1, self.features.future_poses, 3)


def _hidden(*widths: int) -> list[nn.Module]:
    return [layer for size in pairwise(widths) for layer in (nn.Linear(*size), nn.ReLU(inplace=True))]


def _encoder(*widths: int, outputs: int | None = None) -> nn.Sequential:
    """Hidden layers of these widths, then a normalised linear map."""
    outputs = outputs or widths[-1]
    return nn.Sequential(*_hidden(*widths), nn.Linear(widths[-1], outputs, bias=False), nn.LayerNorm(outputs))
