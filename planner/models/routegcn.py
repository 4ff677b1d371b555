"""The default network: a small LaneGCN whose plans follow the route unless it learns to depart from it."""

from collections.abc import Mapping
from typing import ClassVar

from torch import Tensor

from planner.features.feature_set import FeatureSet
from planner.models.lanegcn import LaneGCN
from planner.models.motion import bends_along
from planner.models.route import Route


class RouteGCN(LaneGCN):
    """The route's own bends carry over to any road, whereas bends that are predicted must have been seen.

    It is also penalised for falling behind the expert and for tailgating, which cost little in open loop.
    """

    loss_weights: ClassVar[Mapping[str, float]] = {
        **LaneGCN.loss_weights,
        "progress": 0.5,
        "time_to_collision": 6.0,
    }

    def __init__(
        self,
        features: FeatureSet,
        *,
        width: int = 64,
        lane_width: int | None = None,
        lane_blocks: int = 1,
        fusion_layers: int = 2,
        heads: int = 4,
        modes: int = 4,
        ego_history: bool = False,
        ego_dropout: float = 0.75,
    ) -> None:
        """`lane_width` is by default at most 4 a head."""
        super().__init__(
            features,
            width=width,
            lane_width=min(width, 4 * heads) if lane_width is None else lane_width,
            lane_blocks=lane_blocks,
            fusion_layers=fusion_layers,
            heads=heads,
            modes=modes,
            ego_history=ego_history,
            ego_dropout=ego_dropout,
        )

    def _path(self, bends: Tensor, route: Route) -> Tensor:
        return bends + bends_along(route.arcs_m, route.turns)[:, None]
