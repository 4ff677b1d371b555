"""The default features: actor histories with masks, and a graph of short lane pieces."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, ClassVar

import numpy as np

from planner.features.actors import ActorSettings, actor_arrays, actor_pairs, count_agents, rows_in_use
from planner.features.feature_set import FeatureSet, Hops, Moment, Sample, Sketch, Span
from planner.features.lanes import ON_ROUTE, LaneSettings, count_lane_nodes, lane_arrays
from planner.scene.frames import moved_ahead
from planner.scene.lane_map import LaneMap
from planner.scene.ragged import offsets_of
from planner.scene.scene import STEP_S, Scene
from planner.scene.shapes import Shapes
from planner.support.settings import option
from planner.support.validation import NonNegative, Positive, between, check_fields, require, whole

_PAIR_TIE_M = 1e-3  # float32 positions on a regular grid often lie at exactly a round radius


@dataclass(frozen=True, kw_only=True)
class DefaultFeatures(FeatureSet):
    """docs/training.md lists the arrays. All are in the frame of the ego's rear axle."""

    name: ClassVar[str] = "default"
    usual_augmentation: ClassVar[str] = "perturb"
    metrics: ClassVar[tuple[str, ...]] = (*FeatureSet.metrics, "constant_velocity_ade")
    history_s: Annotated[float, between(0, 600)] = option(2.0, "how far back the actors' histories reach")
    history_step_s: Span = option(0.1, "time between two states of a history")
    future_s: Span = option(8.0, "how far ahead the target reaches")
    future_poses: Annotated[int, whole(1, 10**5)] = option(16, "poses in the target")
    max_agents: Annotated[int, whole(0, 10**6)] = option(32, "the nearest objects to keep, of all kinds")
    agent_radius_m: Positive = option(80.0, "objects further away are left out")
    lane_radius_m: Positive = option(50.0, "lane nodes further away are left out")
    lane_node_m: Annotated[float, between(0.01, 1e9)] = option(2.0, "the rough length of a lane node")
    lane_scales: tuple[Hops, ...] = option((1, 2, 4, 8), "hop counts at which lane nodes are linked")
    route_nodes: Annotated[int, whole(1, 10**4)] = option(24, "lane nodes listed along the route ahead")
    lane_pair_m: NonNegative = option(5.0, "an agent attends to lane nodes this near; the ego, to all")
    actor_pair_m: NonNegative = option(15.0, "an agent attends to others this near; the ego, to all")

    def __post_init__(self) -> None:
        check_fields(self, DefaultFeatures, "features.")
        for key, span, step in (
            ("history_step_s", self.history_step_s, STEP_S),
            ("history_s", self.history_s, self.history_step_s),
            ("future_s", self.future_s, self.future_poses * STEP_S),
        ):
            fits = abs(span / step - round(span / step)) < 1e-6 and (span == 0 or round(span / step) > 0)
            rule = f"must be a multiple of {step:g}, to fit a {STEP_S} s grid"
            require(fits, f"features.{key}", span, rule)
        scales = list(self.lane_scales)
        increasing = bool(scales) and scales == sorted(set(scales))
        require(increasing, "features.lane_scales", scales, "must be increasing counts")

    @property
    def history_steps(self) -> int:
        return round(self.history_s / self.history_step_s) + 1

    @property
    def relations(self) -> int:
        return 2 * len(self.lane_scales) + 2

    @cached_property
    def _actor_settings(self) -> ActorSettings:
        return ActorSettings(float(self.agent_radius_m), self.max_agents, float(self.history_step_s))

    @cached_property
    def _lane_settings(self) -> LaneSettings:
        scales = np.array(self.lane_scales, np.int64)
        return LaneSettings(float(self.lane_radius_m), float(self.lane_node_m), scales, self.route_nodes)

    def offsets(self, step_s: float) -> tuple[np.ndarray, np.ndarray]:
        past = np.arange(1 - self.history_steps, 1) * round(self.history_step_s / step_s)
        return past, np.arange(1, self.future_poses + 1) * round(self.pose_step_s / step_s)

    def object_rows(self, scene: Scene, past: np.ndarray, future: np.ndarray) -> np.ndarray:
        return rows_in_use(
            scene.objects, scene.ego, past, future, float(self.agent_radius_m), self.max_agents
        )

    def count_each(self, scene: Scene, lane_map: LaneMap, past: np.ndarray, future: np.ndarray) -> np.ndarray:
        frames = past[:, -1].copy()
        points = scene.ego[frames, :2]
        agents = count_agents(scene.objects, frames, points, float(self.agent_radius_m), self.max_agents)
        nodes = count_lane_nodes(lane_map.lanes, points, float(self.lane_radius_m), float(self.lane_node_m))
        return np.column_stack([agents, nodes])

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
        radii_m = self.actor_pair_m + _PAIR_TIE_M, self.lane_pair_m + _PAIR_TIE_M
        of_actors, of_lanes, lanes_near = actor_pairs(actors, lanes, *radii_m)
        sample.update(lane_to_actor=of_lanes, actor_to_actor=of_actors, actor_to_lane=lanes_near[::-1])
        return sample

    def sketch(self, sample: Sample) -> Sketch:
        now, flags = sample["actor_history"][:, -1], sample["lane_flags"]
        poses = np.column_stack([now[:, :2], np.arctan2(now[:, 3], now[:, 2])])
        poses[0] = moved_ahead(poses[0], sample["ego_center_offset"][0])
        past, future = (
            np.where(sample[f"{name}_valid"][..., None], sample[name][..., :2], np.nan)
            for name in ("actor_history", "actor_future")
        )
        lights, on_route = flags[:, :ON_ROUTE], flags[:, ON_ROUTE]
        return Sketch(poses, sample["actor_size"], sample["actor_kind"], past, future, lights, on_route)

    def _actors(self, moment: Moment, origin: np.ndarray) -> Sample:
        scene, _, past, future = moment
        history, valid, kind, size, ahead, ahead_valid, motion, target = actor_arrays(
            scene.objects, scene.ego, past, future, origin, self._actor_settings
        )
        size[0] = scene.vehicle[:2]
        return {
            "actor_position": history[:, -1, :2].copy(),
            "actor_history": history,
            "actor_history_valid": valid,
            "actor_kind": kind,
            "actor_size": size,
            "actor_future": ahead[..., :4],
            "actor_future_valid": ahead_valid,
            "ego_motion": motion,
            "ego_center_offset": np.array([scene.vehicle.rear_axle_to_center_m], np.float32),
            "target": target,
            "target_valid": ahead_valid[:1].copy(),
        }

    def _lanes(self, moment: Moment, origin: np.ndarray) -> Sample:
        lane_map, lights, present = moment.lane_map, moment.scene.lights, moment.present
        lit = slice(lights.offsets[present], lights.offsets[present + 1])
        position, direction, flags, limits, edges, relation, ahead = lane_arrays(
            (lane_map.lanes, lane_map.blocks.id, lane_map.areas),
            # Copies are writable wherever the scene is from, so the kernel is compiled once.
            moment.scene.route(present).copy(),
            (lights.lane_id[lit].copy(), lights.status[lit].copy()),
            origin,
            self._lane_settings,
        )
        return {
            "lane_position": position,
            "lane_direction": direction,
            "lane_flags": flags,
            "lane_speed_limit": limits,
            "lane_to_lane": edges,
            "lane_relation": relation,
            "route_nodes": ahead[None],
        }
