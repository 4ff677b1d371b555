"""What the default and the polyline features share: the ego and the nearest objects, in the ego's frame."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, ClassVar

import numpy as np

from planner.features.actors import (
    ActorSettings,
    actor_arrays,
    count_agents,
    rows_in_use,
    rows_of_sample,
    track_numbers,
)
from planner.features.batching import Sample
from planner.features.feature_set import FeatureSet, Span
from planner.features.lanes import FrameLights
from planner.features.moment import Moment
from planner.scene.frames import moved_ahead
from planner.scene.scene import Objects, Scene
from planner.support.settings import option
from planner.support.validation import Positive, check_fields, whole

Count = Annotated[int, whole(0, 10**6)]


@dataclass(frozen=True, kw_only=True)
class ActorFeatures(FeatureSet):
    metrics: ClassVar[tuple[str, ...]] = (*FeatureSet.metrics, "constant_velocity_ade")
    history_step_s: Span = option(0.1, "time between two states of a history")
    max_agents: Count = option(32, "the nearest objects to keep, of all kinds")
    agent_radius_m: Positive = option(80.0, "objects further away are left out")

    def __post_init__(self) -> None:
        check_fields(self, ActorFeatures, "features.")
        super().__post_init__()

    @cached_property
    def _actor_settings(self) -> ActorSettings:
        max_static = getattr(self, "max_static", -1)
        return ActorSettings(
            float(self.agent_radius_m), self.max_agents, max_static, float(self.history_step_s)
        )

    def object_rows(self, scene: Scene, past: np.ndarray, future: np.ndarray) -> np.ndarray:
        return rows_in_use(scene.objects, scene.ego, past, future, self._actor_settings)

    def objects_of(self, moment: Moment, frames: np.ndarray) -> Objects:
        objects, ego = moment.scene.objects, moment.scene.ego[moment.present]
        offsets, rows = rows_of_sample(objects, frames, moment.present, ego, self._actor_settings)
        return Objects(offsets, *(column.take(rows, axis=0) for column in objects[1:]))

    def _count_agents(self, scene: Scene, frames: np.ndarray) -> np.ndarray:
        return count_agents(scene.objects, frames.copy(), scene.ego[frames, :2], self._actor_settings)

    def _actors(self, moment: Moment) -> Sample:
        scene = moment.scene
        history, valid, kind, size, ahead, ahead_valid, motion, target, rows = actor_arrays(
            scene.objects, scene.ego, moment.past, moment.future, self._actor_settings
        )
        size[0], tracks = scene.vehicle[:2], np.zeros(len(kind), np.int64)
        tracks[1:] = track_numbers(scene.track_ids, scene.objects.track[rows])
        return {
            "actor_position": history[:, -1, :2].copy(),
            "actor_history": history,
            "actor_history_valid": valid,
            "actor_kind": kind,
            "actor_size": size,
            "actor_track": tracks,
            "actor_future": ahead[..., :4],
            "actor_future_valid": ahead_valid,
            "ego_motion": motion,
            "ego_center_offset": np.array([scene.vehicle.rear_axle_to_center_m], np.float32),
            "target": target,
            "target_valid": ahead_valid[:1].copy(),
        }


def route_and_lights(moment: Moment) -> tuple[np.ndarray, FrameLights]:
    """Copies are writable wherever the scene is from, so kernels are compiled once."""
    lights, present = moment.scene.lights, moment.present
    lit = slice(lights.offsets[present], lights.offsets[present + 1])
    return moment.scene.route(present).copy(), (lights.lane_id[lit].copy(), lights.status[lit].copy())


def sketch_actors(sample: Sample) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The first fields of a Sketch."""
    now = sample["actor_history"][:, -1]
    poses = np.column_stack([now[:, :2], np.arctan2(now[:, 3], now[:, 2])])
    poses[0] = moved_ahead(poses[0], sample["ego_center_offset"][0])
    past, future = (
        np.where(sample[f"{name}_valid"][..., None], sample[name][..., :2], np.nan)
        for name in ("actor_history", "actor_future")
    )
    return poses, sample["actor_size"], sample["actor_kind"], past, future
