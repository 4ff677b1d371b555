"""The default features: actor histories with masks, and a graph of short lane pieces."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, ClassVar

import numpy as np

from planner.features.actor_features import ActorFeatures, route_and_lights, sketch_actors
from planner.features.actors import actor_pairs
from planner.features.batching import Sample
from planner.features.feature_set import Hops, Sketch
from planner.features.lanes import LaneSettings, count_lane_nodes, lane_arrays
from planner.features.moment import Moment
from planner.scene.lane_map import LaneMap
from planner.scene.scene import Scene
from planner.support.settings import option
from planner.support.validation import NonNegative, Positive, between, check_fields, require, whole

_PAIR_TIE_M = 1e-3  # float32 positions on a regular grid often lie at exactly a round radius


@dataclass(frozen=True, kw_only=True)
class DefaultFeatures(ActorFeatures):
    """docs/training.md lists the arrays. All are in the frame of the ego's rear axle."""

    name: ClassVar[str] = "default"
    is_compact: ClassVar[bool] = True
    lane_radius_m: Positive = option(50.0, "lane nodes further away are left out")
    lane_node_m: Annotated[float, between(0.01, 1e9)] = option(2.0, "the rough length of a lane node")
    lane_scales: tuple[Hops, ...] = option((1, 2, 4, 8), "hop counts at which lane nodes are linked")
    route_nodes: Annotated[int, whole(1, 10**4)] = option(24, "lane nodes listed along the route ahead")
    lane_pair_m: NonNegative = option(5.0, "an agent attends to lane nodes this near; the ego, to all")
    actor_pair_m: NonNegative = option(15.0, "an agent attends to others this near; the ego, to all")

    def __post_init__(self) -> None:
        check_fields(self, DefaultFeatures, "features.")
        super().__post_init__()
        scales = list(self.lane_scales)
        increasing = bool(scales) and scales == sorted(set(scales))
        require(increasing, "features.lane_scales", scales, "must be increasing counts")

    @property
    def relations(self) -> int:
        return 2 * len(self.lane_scales) + 2

    @cached_property
    def _lane_settings(self) -> LaneSettings:
        scales = np.array(self.lane_scales, np.int64)
        return LaneSettings(float(self.lane_radius_m), float(self.lane_node_m), scales, self.route_nodes)

    def encode(self, moment: Moment) -> Sample:
        lane_map, origin = moment.lane_map, moment.scene.ego[moment.present, :3].copy()
        sample, roads = self._actors(moment), (lane_map.lanes, lane_map.blocks.id, lane_map.areas)
        position, direction, flags, limits, edges, relation, ahead = lane_arrays(
            roads, *route_and_lights(moment), origin, self._lane_settings
        )
        radii_m = self.actor_pair_m + _PAIR_TIE_M, self.lane_pair_m + _PAIR_TIE_M
        of_actors, of_lanes, lanes_near = actor_pairs(sample["actor_position"], position, *radii_m)
        return sample | {
            "lane_position": position,
            "lane_direction": direction,
            "lane_flags": flags,
            "lane_speed_limit": limits,
            "lane_to_lane": edges,
            "lane_relation": relation,
            "route_nodes": ahead[None],
            "lane_to_actor": of_lanes,
            "actor_to_actor": of_actors,
            "actor_to_lane": lanes_near[::-1],
        }

    def sketch(self, sample: Sample) -> Sketch:
        return Sketch(
            *sketch_actors(sample), sample["lane_position"], sample["lane_direction"], sample["lane_flags"]
        )

    def count_each(self, scene: Scene, lane_map: LaneMap, past: np.ndarray, future: np.ndarray) -> np.ndarray:
        points = scene.ego[past[:, -1], :2]
        nodes = count_lane_nodes(lane_map.lanes, points, float(self.lane_radius_m), float(self.lane_node_m))
        return np.column_stack([self._count_agents(scene, past[:, -1]), nodes])
