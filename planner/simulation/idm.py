"""The intelligent driver model, and the choice of whom to follow."""

import math
from typing import Any, NamedTuple

from planner.scene.boxes import Box
from planner.scene.corridor import Bounds
from planner.support.kernels import leaf


class IDMParameters(NamedTuple):
    min_gap_m: float
    headway_s: float
    accel_max: float
    decel_max: float
    exponent: int

    @classmethod
    def of(cls, settings: Any, exponent: int) -> "IDMParameters":
        """From an object that has the settings under their official names."""
        values = settings.min_gap_to_lead_agent, settings.headway_time, settings.accel_max, settings.decel_max
        return cls._make((*map(float, values), exponent))


@leaf
def acceleration(
    idm: IDMParameters, speed: float, target_speed: float, gap_m: float, lead_speed: float
) -> float:
    closing_m = speed * (speed - lead_speed) / (2 * math.sqrt(idm.accel_max * idm.decel_max))
    wanted_m = idm.min_gap_m + speed * idm.headway_s + closing_m
    free = 1 - (speed / target_speed) ** idm.exponent - (wanted_m / max(gap_m, idm.min_gap_m)) ** 2
    return min(max(idm.accel_max * free, -idm.decel_max), idm.accel_max)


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
