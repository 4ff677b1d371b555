"""Padded actors and map polylines with masks, as planTF (Cheng et al., 2024) and its successors read them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np

from planner.features.actor_features import ActorFeatures, Count, route_and_lights, sketch_actors
from planner.features.actors import ACTOR_KEYS
from planner.features.addresses import viewed
from planner.features.batching import Sample, join_padded, padded_arrays
from planner.features.columns import BatchArrays, Columns, append_arrays, empty_columns, filled
from planner.features.feature_set import Poses, Sketch
from planner.features.lanes import CROSSWALK, LANE_FLAGS, STOP_LINE, FrameLights, lane_attributes
from planner.features.map_lines import MapLines, count_lines, lines_near, map_lines
from planner.features.moment import Moment
from planner.features.stored import StoredMoments, StoredSettings, stored_actors
from planner.scene.lane_map import LaneMap, Lanes
from planner.scene.path import copy_rows
from planner.scene.scene import Scene, Vehicle
from planner.support.kernels import kernel
from planner.support.settings import option
from planner.support.validation import Positive, check_fields, whole

_STANDING_MPS = 0.2  # below this, a yaw rate says nothing of the steering
_KEYS = ("ego_steering", "actor_valid", "map_lines", "map_flags", "map_speed_limit", "map_id", "map_valid")
_PADDED = ("actor_", "map_")
_MOTION, _WHEELBASE = ACTOR_KEYS.index("ego_motion"), Vehicle._fields.index("wheelbase_m")

Roads = tuple[Lanes, np.ndarray, MapLines]  # the array holds the blocks' ids


@dataclass(frozen=True, kw_only=True)
class PolylineFeatures(ActorFeatures):
    """docs/training.md lists the arrays. All are in the frame of the ego's rear axle."""

    name: ClassVar[str] = "polylines"
    is_compact: ClassVar[bool] = True
    encodes_batches: ClassVar[bool] = True
    future_poses: Poses = option(80, "poses in the target, and in the actors' futures")
    max_agents: Count = option(32, "the nearest vehicles, pedestrians and bicycles to keep")
    max_static: Count = option(10, "the nearest cones, barriers and other static objects to keep")
    agent_radius_m: Positive = option(100.0, "objects further away are left out")
    map_radius_m: Positive = option(100.0, "lanes and crosswalks further away are left out")
    line_pieces: Annotated[int, whole(1, 1000)] = option(20, "even pieces in each line of a polyline")

    def __post_init__(self) -> None:
        check_fields(self, PolylineFeatures, "features.")
        super().__post_init__()

    def roads_of(self, lane_map: LaneMap, is_shared: bool = False) -> Roads:
        return lane_map.lanes, lane_map.blocks.id, map_lines(lane_map, self.line_pieces)

    def encode(self, moment: Moment) -> Sample:
        sample, origin = self._actors(moment), moment.scene.ego[moment.present, :3].copy()
        of_ego = _steering(sample["ego_motion"], float(moment.scene.vehicle.wheelbase_m))
        of_map = _map_arrays(
            self.roads_of(moment.lane_map), *route_and_lights(moment), origin, float(self.map_radius_m)
        )
        arrays = of_ego, np.ones(len(sample["actor_kind"]), bool), *of_map
        return sample | dict(zip(_KEYS, arrays, strict=True))

    def batch(self, samples: Sequence[Sample]) -> Sample:
        return join_padded(samples, _PADDED)

    def encode_batch(self, moments: StoredMoments, roads_like: tuple) -> BatchArrays:
        found = filled(*_encode_all(moments, roads_like, self._stored_settings, float(self.map_radius_m)))
        return {**padded_arrays(dict(zip(ACTOR_KEYS + _KEYS, found, strict=True)), _PADDED)}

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


@kernel
def _steering(motion: np.ndarray, wheelbase_m: float) -> np.ndarray:
    speed_mps, yaw_rate = abs(np.float64(motion[0, 0])), np.float64(motion[0, 2])
    curvature = yaw_rate / speed_mps if speed_mps >= _STANDING_MPS else 0.0
    return np.full((1, 1), math.atan(curvature * wheelbase_m), np.float32)


@kernel
def _map_arrays(
    roads: Roads, route: np.ndarray, lights: FrameLights, origin: np.ndarray, radius_m: float
) -> tuple[np.ndarray, ...]:
    lanes, block_ids, lines = roads
    rows, points = lines_near(lines, origin, radius_m)
    near = rows[: np.searchsorted(rows, len(lanes.id))]
    lane_flags, lane_limits = lane_attributes(lanes, block_ids, near, route, lights)
    flags, limits = np.zeros((len(rows), LANE_FLAGS), np.bool_), np.zeros(len(rows), np.float32)
    copy_rows(lane_flags, flags)
    for index, lane in enumerate(near):
        flags[index, STOP_LINE] = lanes.stop_lines.offsets[lane + 1] > lanes.stop_lines.offsets[lane]
        limits[index] = lane_limits[index]
    flags[len(near) :, CROSSWALK] = True
    return points, flags, limits, lines.id[rows], np.ones(len(rows), np.bool_)


@kernel
def _encode_all(
    moments: StoredMoments, roads_like: Roads, stored: StoredSettings, radius_m: float
) -> tuple[Columns, tuple]:
    """A column for each key, and the last sample's arrays, for their types."""
    columns = empty_columns(len(ACTOR_KEYS) + len(_KEYS), len(moments.frames))
    for sample in range(len(moments.frames)):
        actors, origin, route, lights = stored_actors(moments, sample, stored)
        steering = _steering(actors[_MOTION], moments.vehicle[sample, _WHEELBASE])
        of_map = _map_arrays(viewed(moments.roads[sample], roads_like), route, lights, origin, radius_m)
        arrays = (*actors, steering, np.ones(len(actors[0]), np.bool_), *of_map)
        append_arrays(columns, sample, arrays)
    return columns, arrays
