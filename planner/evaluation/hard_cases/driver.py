"""The scripted driver, which knows how a case was laid out. It shows that the case can be solved."""

import math
from dataclasses import dataclass, replace

import numpy as np

from planner.evaluation.hard_cases.road import Road
from planner.scene.scene import STEP_S, VX
from planner.simulation import Observation, Plan

_PLAN_S = np.arange(21) * STEP_S
_HARDEST_MPS2, _BRISKEST_MPS2, _JERK_MPS3 = -3.0, 1.5, 3.0  # within the bounds of comfort
_EASING_MPS2 = 2.0
_CLEARANCE_M = 0.2
_GAP_M, _HEADWAY_S = 2.0, 0.8


@dataclass(frozen=True, eq=False)
class Script:
    """A path, and a place on it that the driver does not reach before some time."""

    path: Road
    speeds_mps: np.ndarray
    hold_m: float
    hold_s: float

    @classmethod
    def along(
        cls, road: Road, left_m: np.ndarray | float = 0.0, hold_m: float = 0.0, hold_s: float = 0.0
    ) -> "Script":
        x, y, heading = road.poses.T
        turn_rad = np.arctan(np.gradient(left_m + 0 * x))
        poses = np.column_stack(
            [x - left_m * np.sin(heading), y + left_m * np.cos(heading), heading + turn_rad]
        )
        return cls(replace(road, poses=poses), road.speeds_mps(), hold_m, hold_s)

    def slowed(self, first_m: float, last_m: float, speed_mps: float) -> "Script":
        arc_m = self.path.arc_m
        most = np.sqrt(speed_mps**2 + 2 * _EASING_MPS2 * (first_m - arc_m).clip(0))
        return replace(self, speeds_mps=np.minimum(self.speeds_mps, np.where(arc_m < last_m, most, np.inf)))


def swerve(road: Road, first_m: float, last_m: float) -> np.ndarray:
    """For each row of a road, a smooth step from 0 to 1."""
    share = np.interp(road.arc_m, [first_m, last_m], [0, 1])
    return share - np.sin(2 * np.pi * share) / (2 * np.pi)


class ScriptedDriver:
    """Follows a script, behind whatever is on its path."""

    def __init__(self, script: Script) -> None:
        self._script, self._acceleration = script, 0.0

    def plan(self, observation: Observation) -> Plan:
        script, ego, objects = self._script, observation.ego, observation.objects
        arcs_m, lefts_m = script.path.places(np.vstack([ego[:2], objects.position]))
        arc_m, speed = arcs_m[0], max(ego[VX], 0.0)
        wanted = np.interp(arc_m + speed, script.path.arc_m, script.speeds_mps)  # a second ahead
        if (left_s := script.hold_s - observation.step * STEP_S) > 0:
            even = max(script.hold_m - arc_m, 0.0) / left_s
            wanted = min(wanted, even - 2 * max(speed - even, 0.0))  # braking early loses the least

        vehicle, (lengths_m, widths_m) = observation.vehicle, objects.size.T
        is_in_the_way = np.abs(lefts_m[1:]) < (vehicle.width_m + widths_m) / 2 + _CLEARANCE_M
        front_m = arc_m + vehicle.rear_axle_to_center_m + vehicle.length_m / 2
        for row in np.flatnonzero(is_in_the_way & (arcs_m[1:] > front_m)):
            gap_m = arcs_m[1 + row] - lengths_m[row] / 2 - front_m
            lead_speed = objects.velocity[row] @ (math.cos(ego[2]), math.sin(ego[2]))
            if lead_speed >= 0:  # oncoming cars are a matter of timing
                wanted = min(wanted, lead_speed + (gap_m - _GAP_M - _HEADWAY_S * speed) / 2)

        change = np.clip(wanted - speed, _HARDEST_MPS2, _BRISKEST_MPS2) - self._acceleration
        self._acceleration += np.clip(change, -_JERK_MPS3 * STEP_S, _JERK_MPS3 * STEP_S)
        speeds = (speed + self._acceleration * _PLAN_S).clip(0)
        ahead_m = (speeds.cumsum() - speeds[0]) * STEP_S
        return Plan.from_poses(script.path.pose(arc_m + ahead_m), observation.time_us, STEP_S)
