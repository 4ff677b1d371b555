"""Augmentation that swaps left and right."""

from dataclasses import dataclass, replace

import numpy as np

from planner.features.augmentation import Augmentation
from planner.features.moment import Moment
from planner.support.settings import option
from planner.support.validation import Probability, check_fields

_EGO_SIGNS = np.array([1, -1, -1, 1, -1, 1, -1.0])  # x, y, heading, vx, vy, ax, ay


@dataclass(frozen=True, kw_only=True)
class Mirror(Augmentation):
    """Reflects the whole scene and its map, so traffic keeps to the other side of the road."""

    probability: Probability = option(0.5, "the share of training samples that are mirrored")

    def __post_init__(self) -> None:
        check_fields(self, Mirror, "augmentation.")

    def vary(self, moment: Moment, random: np.random.Generator) -> Moment:
        if random.random() >= self.probability:
            return moment
        scene, objects = moment.scene, moment.scene.objects
        position, velocity = (
            column * _EGO_SIGNS[:2].astype(column.dtype) for column in (objects.position, objects.velocity)
        )
        objects = objects._replace(position=position, heading=-objects.heading, velocity=velocity)
        routes = scene.routes._replace(goal=scene.routes.goal * _EGO_SIGNS[:3])
        scene = replace(scene, ego=scene.ego * _EGO_SIGNS, objects=objects, routes=routes)
        return replace(moment, scene=scene, lane_map=moment.lane_map.mirrored)
