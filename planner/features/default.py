"""The default features: actor histories with masks, and a graph of short lane pieces."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, ClassVar

import numpy as np

from planner.features.actor_features import ActorFeatures, route_and_lights, sketch_actors
from planner.features.actors import ACTOR_KEYS, actor_pairs
from planner.features.addresses import viewed
from planner.features.batching import Sample, node_index
from planner.features.columns import (
    BatchArrays,
    Columns,
    append_arrays,
    append_indices,
    empty_columns,
    filled,
)
from planner.features.cut_map import NOT_CUT, CutMap, cut_map, nodes_within
from planner.features.feature_set import Hops, Sketch
from planner.features.lanes import (
    CROSSWALK,
    STOP_LINE,
    FrameLights,
    LaneSettings,
    count_lane_nodes,
    cut_lanes,
    lane_attributes,
    lane_relations,
    local_segments,
    route_ahead,
)
from planner.features.moment import Moment
from planner.features.stored import StoredMoments, StoredSettings, stored_actors
from planner.scene.lane_map import Areas, LaneMap, Lanes
from planner.scene.scene import Scene
from planner.scene.shapes import near
from planner.support.kernels import kernel
from planner.support.settings import option
from planner.support.validation import NonNegative, Positive, between, check_fields, require, whole

_PAIR_TIE_M = 1e-3  # float32 positions on a regular grid often lie at exactly a round radius
_LANE_KEYS = (
    "lane_position",
    "lane_direction",
    "lane_flags",
    "lane_speed_limit",
    "route_nodes",
    "lane_relation",
)
_EDGE_KEYS = ("lane_to_lane", "lane_to_actor", "actor_to_actor", "actor_to_lane")
_INDICES = np.empty(0, np.int32)

Roads = tuple[Lanes, np.ndarray, Areas, CutMap]  # the array holds the blocks' ids


@dataclass(frozen=True, kw_only=True)
class DefaultFeatures(ActorFeatures):
    """docs/training.md lists the arrays. All are in the frame of the ego's rear axle."""

    name: ClassVar[str] = "default"
    is_compact: ClassVar[bool] = True
    encodes_batches: ClassVar[bool] = True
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

    @property
    def _pair_radii_m(self) -> tuple[float, float]:
        return self.actor_pair_m + _PAIR_TIE_M, self.lane_pair_m + _PAIR_TIE_M

    def roads_of(self, lane_map: LaneMap, is_shared: bool = False) -> Roads:
        cut = cut_map(lane_map, float(self.lane_node_m)) if is_shared else NOT_CUT
        return lane_map.lanes, lane_map.blocks.id, lane_map.areas, cut

    def encode(self, moment: Moment) -> Sample:
        sample, origin = self._actors(moment), moment.scene.ego[moment.present, :3].copy()
        *of_nodes, edges, relation, ahead = lane_arrays(
            self.roads_of(moment.lane_map), *route_and_lights(moment), origin, self._lane_settings
        )
        of_actors, of_lanes, lanes_near = actor_pairs(
            sample["actor_position"], of_nodes[0], *self._pair_radii_m
        )
        of_graph = *of_nodes, ahead, relation, edges, of_lanes, of_actors, lanes_near[::-1]
        return sample | dict(zip(_LANE_KEYS + _EDGE_KEYS, of_graph, strict=True))

    def encode_batch(self, moments: StoredMoments, roads_like: tuple) -> BatchArrays:
        relation_like = np.empty(0, np.uint8 if self.relations <= 256 else np.int32)
        columns, like = _encode_graphs(
            moments,
            (roads_like, relation_like),
            self._stored_settings,
            self._lane_settings,
            self._pair_radii_m,
        )
        keys, found = ACTOR_KEYS + _LANE_KEYS, filled(columns, [*like, *[_INDICES] * 2 * len(_EDGE_KEYS)])
        arrays: BatchArrays = {}
        for nodes in ("actor", "lane"):
            arrays |= node_index(nodes, found[keys.index(f"{nodes}_position")][1])
        rows = (values for values, _ in found)
        return (
            arrays | {key: next(rows) for key in keys} | {key: (next(rows), next(rows)) for key in _EDGE_KEYS}
        )

    def sketch(self, sample: Sample) -> Sketch:
        return Sketch(
            *sketch_actors(sample), sample["lane_position"], sample["lane_direction"], sample["lane_flags"]
        )

    def count_each(self, scene: Scene, lane_map: LaneMap, past: np.ndarray, future: np.ndarray) -> np.ndarray:
        points = scene.ego[past[:, -1], :2]
        nodes = count_lane_nodes(lane_map.lanes, points, float(self.lane_radius_m), float(self.lane_node_m))
        return np.column_stack([self._count_agents(scene, past[:, -1]), nodes])


@kernel
def lane_arrays(
    roads: Roads, route: np.ndarray, lights: FrameLights, origin: np.ndarray, settings: LaneSettings
) -> tuple[np.ndarray, ...]:
    """The kernels of the lanes in one call, since handing a map to a kernel costs as much as most of them do."""
    (lanes, block_ids, areas, cut), (radius_m, node_m, scales, route_nodes) = roads, settings
    x, y = origin[0], origin[1]
    if len(cut.starts):
        close = near(lanes.centerlines, x, y, radius_m + node_m)
        node_lane, geometry, marks, links = nodes_within(cut, close, x, y, radius_m)
    else:
        node_lane, geometry, marks, links = cut_lanes(lanes, areas, x, y, radius_m, node_m)
    flags, limits = lane_attributes(lanes, block_ids, node_lane, route, lights)
    for node in range(len(flags)):
        flags[node, STOP_LINE], flags[node, CROSSWALK] = marks[node, 0], marks[node, 1]
    position, direction = local_segments(geometry, origin)
    edges, relation = lane_relations(len(node_lane), links, scales)
    ahead = route_ahead(position, direction, flags, links, route_nodes)
    return position, direction, flags, limits, edges, relation, ahead.reshape(1, route_nodes)


@kernel
def _encode_graphs(
    moments: StoredMoments,
    like: tuple[Roads, np.ndarray],
    stored: StoredSettings,
    lanes: LaneSettings,
    radii_m: tuple[float, float],
) -> tuple[Columns, tuple]:
    """A column for each key, but two for one of edges; and the last sample's arrays, for their types."""
    first_edges = len(ACTOR_KEYS) + len(_LANE_KEYS)
    columns = empty_columns(first_edges + 2 * len(_EDGE_KEYS), len(moments.frames))
    actors_before = nodes_before = 0
    for sample in range(len(moments.frames)):
        actors, origin, route, lights = stored_actors(moments, sample, stored)
        position, direction, flags, limits, edges, relation, ahead = lane_arrays(
            viewed(moments.roads[sample], like[0]), route, lights, origin, lanes
        )
        of_actors, of_lanes, lanes_near = actor_pairs(actors[0], position, radii_m[0], radii_m[1])
        arrays = (*actors, position, direction, flags, limits, ahead, relation.astype(like[1].dtype))
        append_arrays(columns, sample, arrays)
        ends = (
            (np.ascontiguousarray(edges[0]), nodes_before),
            (np.ascontiguousarray(edges[1]), nodes_before),
            (of_lanes[0], nodes_before),
            (of_lanes[1], actors_before),
            (of_actors[0], actors_before),
            (of_actors[1], actors_before),
            (lanes_near[1], actors_before),
            (lanes_near[0], nodes_before),
        )
        for column, (indices, shift) in enumerate(ends, first_edges):
            append_indices(columns, column, sample, indices, shift)
        actors_before, nodes_before = actors_before + len(actors[0]), nodes_before + len(position)
    return columns, arrays
