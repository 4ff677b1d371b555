"""Padded actors and map polylines with masks, as planTF (Cheng et al., 2024) and its successors read them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np

from planner.features.actor_features import ActorFeatures, Count, route_and_lights, sketch_actors
from planner.features.batching import Sample, join_padded
from planner.features.feature_set import Poses, Sketch
from planner.features.lanes import CROSSWALK, LANE_FLAGS, STOP_LINE, lane_attributes
from planner.features.map_lines import count_lines, lines_near, map_lines
from planner.features.moment import Moment
from planner.scene.lane_map import LaneMap
from planner.scene.scene import Scene
from planner.support.settings import option
from planner.support.validation import Positive, check_fields, whole

_STANDING_MPS = 0.2  # below this, a yaw rate says nothing of the steering


@dataclass(frozen=True, kw_only=True)
class PolylineFeatures(ActorFeatures):
    """docs/training.md lists the arrays. All are in the frame of the ego's rear axle."""

    name: ClassVar[str] = "polylines"
    is_compact: ClassVar[bool] = True
    future_poses: Poses = option(80, "poses in the target, and in the actors' futures")
    max_agents: Count = option(32, "the nearest vehicles, pedestrians and bicycles to keep")
    max_static: Count = option(10, "the nearest cones, barriers and other static objects to keep")
    agent_radius_m: Positive = option(100.0, "objects further away are left out")
    map_radius_m: Positive = option(100.0, "lanes and crosswalks further away are left out")
    line_pieces: Annotated[int, whole(1, 1000)] = option(20, "even pieces in each line of a polyline")

    def __post_init__(self) -> None:
        check_fields(self, PolylineFeatures, "features.")
        super().__post_init__()

    def encode(self, moment: Moment) -> Sample:
        sample = self._actors(moment)
        speed_mps, _, yaw_rate = sample["ego_motion"][0].tolist()
        curvature = yaw_rate / abs(speed_mps) if abs(speed_mps) >= _STANDING_MPS else 0.0
        steering = math.atan(curvature * moment.scene.vehicle.wheelbase_m)
        sample["ego_steering"] = np.array([[steering]], np.float32)
        sample["actor_valid"] = np.ones(len(sample["actor_kind"]), bool)
        return sample | self._map(moment)

    def batch(self, samples: Sequence[Sample]) -> Sample:
        return join_padded(samples, ("actor_", "map_"))

    def sketch(self, sample: Sample) -> Sketch:
        centres, sides = sample["map_lines"][:, 0], sample["map_lines"][:, 1:]
        position, direction = (centres[:, 1:] + centres[:, :-1]) / 2, np.diff(centres, axis=1)
        flags, outlines = (
            sample["map_flags"].repeat(self.line_pieces, axis=0),
            [line for pair in sides for line in pair],
        )
        return Sketch(
            *sketch_actors(sample), position.reshape(-1, 2), direction.reshape(-1, 2), flags, outlines
        )

    def count_each(self, scene: Scene, lane_map: LaneMap, past: np.ndarray, future: np.ndarray) -> np.ndarray:
        lines, points = map_lines(lane_map, self.line_pieces), scene.ego[past[:, -1], :2]
        return np.column_stack(
            [self._count_agents(scene, past[:, -1]), count_lines(lines, points, float(self.map_radius_m))]
        )

    def _map(self, moment: Moment) -> Sample:
        lanes, lines = moment.lane_map.lanes, map_lines(moment.lane_map, self.line_pieces)
        rows, points = lines_near(
            lines, moment.scene.ego[moment.present, :3].copy(), float(self.map_radius_m)
        )
        near = rows[: rows.searchsorted(len(lanes.id))]
        flags, limits = np.zeros((len(rows), LANE_FLAGS), bool), np.zeros(len(rows), np.float32)
        flags[: len(near)], limits[: len(near)] = lane_attributes(
            lanes, moment.lane_map.blocks.id, near, *route_and_lights(moment)
        )
        flags[: len(near), STOP_LINE] = lanes.stop_lines.offsets[near + 1] > lanes.stop_lines.offsets[near]
        flags[len(near) :, CROSSWALK] = True
        return {
            "map_lines": points,
            "map_flags": flags,
            "map_speed_limit": limits,
            "map_id": lines.id[rows],
            "map_valid": np.ones(len(rows), bool),
        }
