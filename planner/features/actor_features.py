"""What the default and the polyline features share: the ego and the nearest objects, in the ego's frame."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, ClassVar

import numpy as np

from planner.features.actors import (
    ACTOR_KEYS,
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
from planner.features.stored import TABLE_TYPES, StoredSettings
from planner.scene.frames import moved_ahead
from planner.scene.scene import Objects, Scene, Vehicle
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
        vehicle = Vehicle(*map(float, scene.vehicle))
        tracks, arrays = actor_arrays(
            scene.objects, scene.ego, moment.past, moment.future, vehicle, self._actor_settings
        )
        tracks[1:] = track_numbers(scene.track_ids, tracks[1:])
        return dict(zip(ACTOR_KEYS, arrays, strict=True))

    @property
    def _stored_settings(self) -> StoredSettings:
        return StoredSettings(TABLE_TYPES, self.history_steps, float(self.pose_step_s), self._actor_settings)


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
