"""The intelligent driver model, and the choice of whom to follow."""

import math
from typing import NamedTuple

import numpy as np

from planner.scene.boxes import Box, box_at, slid
from planner.scene.corridor import Bounds
from planner.scene.scene import HEADING, Objects, Vehicle, X, Y
from planner.simulation.settings import require_positive
from planner.support.kernels import leaf


class Law(NamedTuple):
    min_gap_m: float
    headway_s: float
    accel_max: float
    decel_max: float
    exponent: int

    @classmethod
    def of(cls, group: str, settings: object, exponent: int) -> "Law":
        """From an object that has the settings under their official names."""
        names = ("min_gap_to_lead_agent", "headway_time", "accel_max", "decel_max")
        values = {name: getattr(settings, name) for name in names}
        require_positive(group, **values)
        gap_m, headway_s, accel_max, decel_max = map(float, values.values())
        return cls(gap_m, headway_s, accel_max, decel_max, exponent)


@leaf
def acceleration(law: Law, speed: float, target_speed: float, gap_m: float, lead_speed: float) -> float:
    closing_m = speed * (speed - lead_speed) / (2 * math.sqrt(law.accel_max * law.decel_max))
    wanted_m = law.min_gap_m + speed * law.headway_s + closing_m
    free = 1 - (speed / target_speed) ** law.exponent - (wanted_m / max(gap_m, law.min_gap_m)) ** 2
    return min(max(law.accel_max * free, -law.decel_max), law.accel_max)


class Lead(NamedTuple):
    """The nearest obstacle so far."""

    gap_m: float
    middle_y: float  # of its bounds
    speed: float  # along the follower's heading


@leaf
def no_lead() -> Lead:
    return Lead(math.inf, math.inf, 0.0)


@leaf
def nearer(lead: Lead, gap_m: float, bounds: Bounds, speed: float) -> Lead:
    """Among obstacles that all overlap the follower, the official spatial index finds the southernmost."""
    middle_y = (bounds[1] + bounds[3]) / 2
    if gap_m < lead.gap_m or (gap_m == lead.gap_m and middle_y < lead.middle_y):
        return Lead(gap_m, middle_y, speed)
    return lead


@leaf
def speed_along(follower: Box, other: Box, speed: float) -> float:
    return speed * (follower.cos * other.cos + follower.sin * other.sin)


@leaf
def ego_box(state: np.ndarray, vehicle: Vehicle) -> Box:
    """The box of a state that starts with the rear axle's pose."""
    at_axle = box_at(state[X], state[Y], state[HEADING], vehicle.length_m, vehicle.width_m)
    return slid(at_axle, vehicle.rear_axle_to_center_m)


@leaf
def object_box(objects: Objects, row: int) -> Box:
    position, size = objects.position[row], objects.size[row]
    return box_at(position[0], position[1], objects.heading[row], size[0], size[1])


@leaf
def object_speed(objects: Objects, row: int) -> float:
    """An object whose velocity is unknown is taken to stand."""
    speed = math.sqrt(objects.velocity[row, 0] ** 2 + objects.velocity[row, 1] ** 2)
    return speed if math.isfinite(speed) else 0.0
