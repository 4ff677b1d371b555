"""The default features: actor histories with masks, and a graph of short lane pieces."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from planner.features.actors import (
    EGO_KIND,
    actor_states,
    ego_motion,
    local_poses,
    nearest_rows,
    pairs_within,
    rows_in_use,
)
from planner.features.feature_set import GRID_S, FeatureSet, Moment, Sample
from planner.features.lanes import (
    lane_attributes,
    lane_nodes,
    lane_relations,
    local_segments,
    mark_areas,
    route_ahead,
)
from planner.scene.lane_map import LaneMap
from planner.scene.ragged import offsets_of
from planner.scene.scene import Scene, X, Y
from planner.scene.shapes import Shapes
from planner.support.settings import option, require

_PAIR_TIE_M = 1e-3  # float32 positions on a regular grid often lie at exactly a round radius


@dataclass(frozen=True, kw_only=True)
class DefaultFeatures(FeatureSet):
    """docs/training.md lists the arrays. All are in the frame of the ego's rear axle."""

    name: ClassVar[str] = "default"
    history_s: float = option(2.0, "how far back the actors' histories reach")
    history_step_s: float = option(0.1, "time between two states of a history")
    future_s: float = option(8.0, "how far ahead the target reaches")
    future_poses: int = option(16, "poses in the target")
    max_agents: int = option(32, "the nearest objects to keep, of all kinds")
    agent_radius_m: float = option(80.0, "objects further away are left out")
    lane_radius_m: float = option(50.0, "lane nodes further away are left out")
    lane_node_m: float = option(2.0, "the rough length of a lane node")
    lane_scales: tuple[int, ...] = option((1, 2, 4, 8), "hop counts at which lane nodes are linked")
    route_nodes: int = option(24, "lane nodes listed along the route ahead")
    lane_pair_m: float = option(5.0, "agents and lane nodes this near exchange messages; the ego hears all")
    actor_pair_m: float = option(15.0, "agents this near exchange messages; the ego hears all")

    def __post_init__(self) -> None:
        for key in (
            "history_step_s",
            "future_s",
            "future_poses",
            "agent_radius_m",
            "lane_radius_m",
            "lane_node_m",
            "route_nodes",
        ):
            require(
                0 < getattr(self, key) < np.inf, f"features.{key}", getattr(self, key), "must be positive"
            )
        for key in ("history_s", "max_agents", "lane_pair_m", "actor_pair_m"):
            require(
                0 <= getattr(self, key) < np.inf, f"features.{key}", getattr(self, key), "must be 0 or more"
            )
        for key, span, step in (
            ("history_step_s", self.history_step_s, GRID_S),
            ("history_s", self.history_s, self.history_step_s),
            ("future_s", self.future_s, self.future_poses * GRID_S),
        ):
            whole = abs(span / step - round(span / step)) < 1e-6
            require(
                whole, f"features.{key}", span, f"must be a multiple of {step:g}, to fit a {GRID_S} s grid"
            )
        scales = list(self.lane_scales)
        rising = bool(scales) and scales == sorted(set(scales)) and scales[0] > 0
        require(rising, "features.lane_scales", scales, "must be increasing positive counts")

    @property
    def history_steps(self) -> int:
        return round(self.history_s / self.history_step_s) + 1

    @property
    def relations(self) -> int:
        return 2 * len(self.lane_scales) + 2

    @cached_property
    def _scales(self) -> np.ndarray:
        return np.array(self.lane_scales, np.int64)

    def offsets(self, step_s: float) -> tuple[np.ndarray, np.ndarray]:
        past = np.arange(1 - self.history_steps, 1) * round(self.history_step_s / step_s)
        return past, np.arange(1, self.future_poses + 1) * round(self.pose_step_s / step_s)

    def object_rows(self, scene: Scene, past: np.ndarray, future: np.ndarray) -> np.ndarray:
        return rows_in_use(
            scene.objects, scene.ego, past, future, float(self.agent_radius_m), self.max_agents
        )

    def map_to_store(self, lane_map: LaneMap) -> LaneMap:
        def blank(count: int) -> Shapes:
            return Shapes.from_flat(offsets_of(np.zeros(count, np.int64)), np.empty((0, 2)))

        no_lanes, no_blocks = blank(len(lane_map.lanes.id)), blank(len(lane_map.blocks.id))
        lanes = lane_map.lanes._replace(polygons=no_lanes, outlines=no_lanes)
        return replace(lane_map, lanes=lanes, blocks=lane_map.blocks._replace(polygons=no_blocks))

    def encode(self, moment: Moment, origin: np.ndarray | None = None) -> Sample:
        """`origin` is a world pose to see the scene from, in place of the ego's own."""
        if origin is None:
            origin = moment.scene.ego[moment.present, :3].copy()
        sample = self._actors(moment, origin) | self._lanes(moment, origin)
        actors, lanes = sample["actor_position"], sample["lane_position"]
        for name, sources, radius_m in (
            ("lane", lanes, self.lane_pair_m),
            ("actor", actors, self.actor_pair_m),
        ):
            radii_m = np.full(len(actors), radius_m + _PAIR_TIE_M)
            radii_m[0] = np.inf
            sample[f"{name}_to_actor"] = pairs_within(sources, actors, radii_m)
        radii_m = np.full(len(actors), self.lane_pair_m + _PAIR_TIE_M)
        sample["actor_to_lane"] = pairs_within(lanes, actors, radii_m)[::-1]
        return sample

    def _actors(self, moment: Moment, origin: np.ndarray) -> Sample:
        scene, present = moment.scene, moment.present
        objects, ego = scene.objects, scene.ego
        x, y = ego[present, X], ego[present, Y]
        rows = nearest_rows(objects, present, x, y, float(self.agent_radius_m), self.max_agents)
        history, valid = actor_states(objects, rows, ego, moment.past, origin)
        future, future_valid = actor_states(objects, rows, ego, moment.future, origin)
        # The ego's past moves with it when it is seen from elsewhere.
        history[0] = actor_states(objects, rows[:0], ego, moment.past, ego[present, :3].copy())[0][0]
        kind, size = np.full(len(history), EGO_KIND), np.empty((len(history), 2), np.float32)
        kind[1:], size[1:], size[0] = objects.kind[rows], objects.size[rows], scene.vehicle[:2]
        return {
            "actor_position": history[:, -1, :2].copy(),
            "actor_history": history,
            "actor_history_valid": valid,
            "actor_kind": kind,
            "actor_size": size,
            "actor_future": future[..., :4],
            "actor_future_valid": future_valid,
            "ego_motion": ego_motion(ego, moment.past, float(self.history_step_s)),
            "ego_center_offset": np.array([scene.vehicle.rear_axle_to_center_m], np.float32),
            "target": local_poses(ego, moment.future, origin),
            "target_valid": future_valid[:1].copy(),
        }

    def _lanes(self, moment: Moment, origin: np.ndarray) -> Sample:
        lane_map, lights, present = moment.lane_map, moment.scene.lights, moment.present
        x, y, radius_m = origin[X], origin[Y], float(self.lane_radius_m)
        node_lane, geometry, links = lane_nodes(lane_map.lanes, x, y, radius_m, float(self.lane_node_m))
        lit, route = slice(lights.offsets[present], lights.offsets[present + 1]), moment.scene.route(present)
        flags, limits = lane_attributes(
            lane_map.lanes,
            lane_map.blocks.id,
            node_lane,
            route.copy(),
            lights.lane_id[lit].copy(),
            lights.status[lit].copy(),
        )
        mark_areas(flags, lane_map.areas, geometry, x, y, radius_m + self.lane_node_m)
        position, direction = local_segments(geometry, origin)
        edges, relation = lane_relations(len(node_lane), links, self._scales)
        return {
            "lane_position": position,
            "lane_direction": direction,
            "lane_flags": flags,
            "lane_speed_limit": limits,
            "lane_to_lane": edges,
            "lane_relation": relation,
            "route_nodes": route_ahead(position, direction, flags, links, self.route_nodes)[None],
        }
