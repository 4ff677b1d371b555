"""The kinds of case. Each lays its scene out around the origin of a road, or gives None if that does not suit it."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from planner.evaluation.hard_cases.driver import Script, swerve
from planner.evaluation.hard_cases.road import BEHIND_M, LEFT, RIGHT, Neighbour, Road
from planner.scene.lane_map import AreaKind
from planner.scene.scene import STEP_S, ObjectKind, Vehicle
from planner.scoring.rollout import Case

EXPERT_MPS2 = 1.0  # how fast it gathers speed

_CAR_M, _BUS_M, _CONE_M, _PEDESTRIAN_M = (4.6, 1.9), (7.5, 2.1), (0.5, 0.5), (0.7, 0.7)  # length and width
_SHARE_OF_LIMIT = 0.8  # the speed at which all start
_SLOWEST_MPS = 3.0
_LEAST_GAP_M, _FEWEST_CARS = 10.0, 2
_WALKING_MPS = 1.4
_RUN_UP_S, _LEAST_RUN_UP_M = (4.5, 6.5), 25.0  # from the ego's start to an obstacle
_RUN_OUT_M = 25.0
_BEYOND_LANE_M = 3.5  # from its centre line


class Placed(NamedTuple):
    kind: ObjectKind
    pose: np.ndarray
    size: tuple[float, float]
    speed_mps: float = 0.0
    start_s: float = 0.0

    @property
    def drives(self) -> bool:
        return self.kind == ObjectKind.VEHICLE and self.speed_mps > 0


class Layout(NamedTuple):
    road: Road  # of the route
    start_m: float  # the ego's rear axle, on that road
    left_m: float
    speed_mps: float
    objects: Sequence[Placed]
    case: Case
    scripts: Sequence[Script]  # the ways to try


class _Approach(NamedTuple):
    """How the ego comes to an obstacle at the origin."""

    road: Road
    vehicle: Vehicle
    start_m: float
    speed_mps: float

    @classmethod
    def to(cls, road: Road, vehicle: Vehicle, random: Generator) -> "_Approach | None":
        speeds = _SHARE_OF_LIMIT * road.speeds_mps()
        run_up_s = random.uniform(*_RUN_UP_S)
        start_m = -max(np.interp(0, road.arc_m, speeds) * run_up_s, _LEAST_RUN_UP_M)
        start_m = max(start_m, road.arc_m[0] + vehicle.length_m / 2)
        if start_m > -_LEAST_RUN_UP_M or not (road.covers(0, _RUN_OUT_M) and road.is_open(0, 8)):
            return None
        speed_mps = min(speeds[road.rows(start_m, 0)].min(), -start_m / run_up_s)
        return cls(road, vehicle, start_m, speed_mps) if speed_mps >= _SLOWEST_MPS else None

    @property
    def front_m(self) -> float:
        """From the ego's rear axle."""
        return self.vehicle.rear_axle_to_center_m + self.vehicle.length_m / 2

    @property
    def arrival_s(self) -> float:
        """When its front would reach the origin."""
        return -(self.start_m + self.front_m) / self.speed_mps

    def passing(self, left_m: float, end_m: float, delays_s: Sequence[float] = (0,)) -> list[Script]:
        """Scripts that pull out around what stands from the origin to `end_m`, later than they could by a delay."""
        scripts = []
        for delay_s in delays_s:
            for swerve_m in (max(3.0 * self.speed_mps, 20), max(2.2 * self.speed_mps, 15)):
                out_m, back_m = -0.8 * swerve_m - self.vehicle.length_m, end_m - 0.1 * swerve_m
                shape = swerve(self.road, out_m, out_m + swerve_m) - swerve(
                    self.road, back_m, back_m + swerve_m
                )
                hold_s = delay_s and (out_m - self.start_m) / self.speed_mps + delay_s
                scripts.append(Script.along(self.road, left_m * shape, out_m, hold_s))
        return scripts

    def layout(
        self, objects: list[Placed], end_m: float, scripts: list[Script], cue_m: float | None = None
    ) -> Layout:
        obstacle_m = float(end_m - self.start_m - self.vehicle.rear_axle_to_center_m)
        case = Case(obstacle_m=obstacle_m, is_blocked=cue_m is None, cue_m=cue_m)
        return Layout(self.road, self.start_m, 0.0, self.speed_mps, objects, case, scripts)


def _construction(road: Road, vehicle: Vehicle, random: Generator) -> Layout | None:
    if not (approach := _Approach.to(road, vehicle, random)) or not (free := _next_lanes(road)):
        return None
    side, end_m = np.sign(free[0].left_m), random.uniform(8, 12)
    taper = [(1.5 * step, side * (0.8 * step - 1.2)) for step in range(4)]
    places = [*taper, *((arc_m, side * 1.2) for arc_m in np.linspace(6.5, end_m, 3)), (end_m, 0.0)]
    cones = [Placed(ObjectKind.TRAFFIC_CONE, road.pose(*place), _CONE_M) for place in places]
    return approach.layout(cones, end_m, approach.passing(free[0].left_m, end_m))


def _accident(road: Road, vehicle: Vehicle, random: Generator) -> Layout | None:
    if not (approach := _Approach.to(road, vehicle, random)) or not (free := _next_lanes(road)):
        return None
    turns_rad = random.uniform(0.2, 0.5, 2) * random.choice([-1, 1]) * [1, -1]
    cars = [
        Placed(ObjectKind.VEHICLE, road.pose(arc_m, random.uniform(-0.2, 0.2), turn_rad), _CAR_M)
        for arc_m, turn_rad in zip((2.5, 7.2), turns_rad, strict=True)
    ]
    return approach.layout(cars, 9.7, approach.passing(free[0].left_m, 9.7))


def _nudge(road: Road, vehicle: Vehicle, random: Generator) -> Layout | None:
    if not (approach := _Approach.to(road, vehicle, random)) or not (kerb := _kerb(road)):
        return None
    length_m, width_m = _CAR_M
    overlap_m = random.uniform(0.2, 0.7)  # with an ego that keeps to the centre line
    pose = road.pose(length_m / 2, kerb * ((vehicle.width_m + width_m) / 2 - overlap_m))
    scripts = [
        one for room_m in (0.8, 0.5) for one in approach.passing(-kerb * (overlap_m + room_m), length_m)
    ]
    return approach.layout([Placed(ObjectKind.VEHICLE, pose, _CAR_M)], length_m, scripts)


def _overtake(road: Road, vehicle: Vehicle, random: Generator) -> Layout | None:
    if not (approach := _Approach.to(road, vehicle, random)) or not (free := _next_lanes(road)):
        return None
    if not (other := free[0]).is_oncoming:
        return None
    # An ego that keeps its speed meets the last of them just short of the parked car, as it pulls out.
    speed_mps, length_m = approach.speed_mps, _CAR_M[0]
    last_m = min(speed_mps * (approach.arrival_s - random.uniform(2.0, 3.0)), BEHIND_M + approach.start_m - 5)
    if not other.road.is_open(-last_m - length_m, -last_m + length_m):
        return None
    parked = Placed(ObjectKind.VEHICLE, road.pose(length_m / 2), _CAR_M)
    oncoming = _cars(other.road, np.array([-last_m, 3 * speed_mps - last_m]), speed_mps)
    scripts = approach.passing(other.left_m, length_m, (0.5, 1.0, 1.5, 2.0, 3.0))
    return approach.layout([parked, *oncoming], length_m, scripts)


def _jaywalker(road: Road, vehicle: Vehicle, random: Generator) -> Layout | None:
    if not (approach := _Approach.to(road, vehicle, random)) or not (kerb := _kerb(road)):
        return None
    x, y, _ = road.pose(0.0)
    if not road.is_open(-_BUS_M[0] - 1, 0) or road.lane_map.areas_near(x, y, 10.0, AreaKind.CROSSWALK):
        return None
    # The pedestrian is in the middle of the lane when an ego as fast as the expert gets there.
    aside_m = vehicle.width_m / 2 + 0.6 + _BUS_M[1] / 2
    gathered_mps = math.sqrt(approach.speed_mps**2 + EXPERT_MPS2 * -approach.start_m)  # halfway there
    near_m = min(gathered_mps, np.interp(0, road.arc_m, road.speeds_mps())) * aside_m / _WALKING_MPS
    pose = road.pose(0.0, kerb * aside_m, -kerb * math.pi / 2)
    objects = [Placed(ObjectKind.PEDESTRIAN, pose, _PEDESTRIAN_M, _WALKING_MPS, STEP_S)]
    if random.random() < 0.5:
        objects.append(Placed(ObjectKind.VEHICLE, road.pose(-1 - _BUS_M[0] / 2, kerb * aside_m), _BUS_M))
    crossing_s = (aside_m + vehicle.width_m / 2 + 0.5) / _WALKING_MPS
    first_m, last_m = -near_m - approach.front_m, -approach.front_m
    scripts = [
        Script.along(road).slowed(first_m, last_m, share * near_m / crossing_s) for share in (0.8, 0.5)
    ]
    return approach.layout(objects, _PEDESTRIAN_M[0] / 2, scripts, cue_m=math.hypot(first_m, aside_m))


def _lane_change(widest_gap_m: float, road: Road, vehicle: Vehicle, random: Generator) -> Layout | None:
    side = int(random.choice([LEFT, RIGHT]))
    towards, away = (list(_same_way(road, one)) for one in (side, -side))
    if not towards:
        towards, away = away, towards
    if not (towards and road.covers(-vehicle.length_m / 2, 0)):
        return None
    lanes_to_goal = int(random.integers(1, min(len(towards), 2) + 1))
    goal = towards[lanes_to_goal - 1]
    speed_mps = _SHARE_OF_LIMIT * min(np.interp(0, one.arc_m, one.speeds_mps()) for one in (road, goal))
    swerve_m = max(3.0 * speed_mps, 20) * math.sqrt(lanes_to_goal)
    reach_m = swerve_m + _RUN_OUT_M
    if speed_mps < _SLOWEST_MPS or not (road.covers(0, reach_m) and goal.covers(0, reach_m)):
        return None
    block_of = road.lane_map.lanes.block
    lefts_m = goal.places(road.poses[road.rows(0, math.inf)])[1]
    is_parallel = np.ptp(lefts_m[: int(swerve_m)]) < 1
    if not is_parallel or block_of[road.lane_at(0)] != block_of[goal.lane_at(0)]:
        return None
    if np.isin(road.lanes[road.rows(0, math.inf)], goal.lanes).any():  # keeping the lane would do
        return None

    cars = []
    for lane in (road, *towards, *away):
        middle_m = vehicle.rear_axle_to_center_m if lane is road else random.uniform(0, widest_gap_m)
        ahead_m, behind_m = (random.uniform(_LEAST_GAP_M, widest_gap_m, (2, 8)) + _CAR_M[0]).cumsum(axis=1)
        arcs_m = middle_m + np.concatenate([[] if lane is road else [0.0], ahead_m, -behind_m])
        cars += _cars(lane, arcs_m[np.abs(arcs_m) < BEHIND_M - 5], speed_mps)
    if len(cars) < _FEWEST_CARS:
        return None
    own_lane_m = np.interp(goal.arc_m, np.arange(len(lefts_m)), lefts_m)
    scripts = [
        Script.along(goal, own_lane_m * (1 - swerve(goal, at_m, at_m + swerve_m)), at_m, hold_s)
        for after_s in (0.5, 2.0, 4.0)
        for at_m, hold_s in ((after_s * speed_mps, 0.0), (after_s * speed_mps, 1.5 * after_s))
    ]
    return Layout(goal, 0.0, lefts_m[0], speed_mps, cars, Case(lanes_to_goal=lanes_to_goal), scripts)


def _next_lanes(road: Road) -> list[Neighbour]:
    """Those that run the same way first."""
    return sorted(filter(None, map(road.beside, (LEFT, RIGHT))), key=lambda one: one.is_oncoming)


def _same_way(road: Road, side: int) -> Iterator[Road]:
    """Up to three lanes on one side, the nearest first."""
    for _ in range(3):
        if not (neighbour := road.beside(side)) or neighbour.is_oncoming:
            return
        yield (road := neighbour.road)


def _kerb(road: Road) -> int | None:
    """A side on which there is no lane, whichever way it might run."""
    for side in (RIGHT, LEFT):
        places = road.pose([-5.0, 0.0, 5.0], side * _BEYOND_LANE_M)
        if not any(set(road.lane_map.lanes_at(x, y)) - {road.lane_at(0)} for x, y, _ in places):
            return side
    return None


def _cars(road: Road, arcs_m: np.ndarray, speed_mps: float) -> list[Placed]:
    """None starts in a junction, where the simulator might put it on a crossing lane."""
    return [
        Placed(ObjectKind.VEHICLE, road.pose(arc_m), _CAR_M, speed_mps)
        for arc_m in arcs_m.tolist()
        if road.is_open(arc_m - 2, arc_m + 2)
    ]


Kind = Callable[[Road, Vehicle, Generator], Layout | None]
KINDS: dict[str, Kind] = {  # by scenario type
    "lane_change_light": partial(_lane_change, 100.0),
    "lane_change_medium": partial(_lane_change, 50.0),
    "lane_change_dense": partial(_lane_change, 33.0),
    "construction": _construction,
    "accident": _accident,
    "nudge": _nudge,
    "overtake": _overtake,
    "jaywalker": _jaywalker,
}
