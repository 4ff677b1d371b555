"""What a policy is shown: the ego, the road along its reference line, and the road users nearest to that.

The values are scaled to about -1 to 1. In a mirrored scene, `side` is -1 and left and right change places.
"""

import math
from typing import NamedTuple

import numpy as np

from planner.envs.reference_line import (
    AHEAD_M,
    COS,
    FREE_LEFT,
    FREE_RIGHT,
    IN_JUNCTION,
    IS_STOP_SIGN,
    LIGHT,
    LIMIT,
    SIN,
    START,
    TO_END,
    TO_LIGHT,
    TO_STOP,
    locate,
    locate_ego,
    point_at,
    relative_to,
    value_at,
)
from planner.envs.road_width import WIDEST_M
from planner.scene.boxes import Box, box_at, box_distance, ego_box, in_frame_of, object_box, object_speed
from planner.scene.frames import wrap
from planner.scene.scene import AX, HEADING, STEERING, STEP_S, VX, ObjectKind, Objects, Vehicle
from planner.scoring.collisions import time_to_touch
from planner.scoring.progress import Centerlines
from planner.scoring.rules import RuleData
from planner.simulation.agents import EGO_TRACK
from planner.support.kernels import leaf

_AHEAD_M = (0.0, 3.0, 6.0, 9.0, 13.0, 18.0, 24.0, 32.0, 42.0, 56.0)
_EGO_SIZE, _POINT_SIZE = 16, 4
ROAD_SIZE = _EGO_SIZE + _POINT_SIZE * len(_AHEAD_M)
AGENTS, AGENT_SIZE = 8, 24
CONFLICT_SIZE = 8
OBSERVATION_SIZE = ROAD_SIZE + AGENTS * AGENT_SIZE
BOUND = 5.0  # no value lies further from 0

# Some columns of the ego's values, and of an agent's.
OFFSET, HEADING_ERROR, SPEED_LIMIT = 4, 5, 8
AHEAD, GAP, TIME_TO_TOUCH = 1, 20, 21

PAST_STEPS = 5
_FORECAST_S = 2.0
_TTC_STEPS = 20
_CONFLICT_S, _CONFLICT_M = 5.0, 40.0  # how far ahead ways are taken to meet
_FASTEST_MPS = 30.0  # stands for no limit
_VEHICLE = int(ObjectKind.VEHICLE)


class Sight(NamedTuple):
    """Which agents are shown, and how."""

    agents: int = AGENTS
    radius_m: float = 60.0
    has_conflicts: bool = False  # whether each also tells where its way meets the line, and is ranked by that

    @property
    def agent_size(self) -> int:
        return AGENT_SIZE + CONFLICT_SIZE * self.has_conflicts


DEFAULT_SIGHT = Sight()


class View(NamedTuple):
    """A moment, as far as a planner may know it."""

    line: np.ndarray
    ego: np.ndarray
    vehicle: Vehicle
    objects: Objects
    frame: int  # the present, in `objects`
    red_lanes: np.ndarray
    side: float  # -1 if mirrored, or else 1
    track: int = EGO_TRACK  # of its own box, should `objects` have that


class Surroundings(NamedTuple):
    """With the map and the lights, for an observation of the user's."""

    moment: View
    arc_m: float  # of the rear axle, on the reference line
    centerlines: Centerlines
    rules: RuleData
    lights_frame: int  # the present, in `rules`


def named(observations: np.ndarray, sight: Sight = DEFAULT_SIGHT) -> dict[str, np.ndarray]:
    """The parts of [vehicles, values] observations."""
    return {
        "ego": observations[:, :_EGO_SIZE],
        "route": observations[:, _EGO_SIZE:ROAD_SIZE],
        "agents": observations[:, ROAD_SIZE:].reshape(-1, sight.agents, sight.agent_size),
    }


@leaf
def observe(view: View, last_arc_m: float, sight: Sight, out: np.ndarray) -> float:
    """Writes the observation, and returns the rear axle's arc length, which was `last_arc_m` before."""
    line = view.line
    arc_m, left_m, row = locate_ego(line, view.ego, last_arc_m)
    for index in range(len(out)):
        out[index] = 0.0
    _write_ego(view, arc_m, left_m, row, out)
    for index in range(len(_AHEAD_M)):
        at, point = arc_m + _AHEAD_M[index], out[_EGO_SIZE + _POINT_SIZE * index :]
        half_m, (near_side, far_side) = view.vehicle.width_m / 2, free_columns(view.side)
        point[0] = view.side * (value_at(line, at + 3, HEADING) - value_at(line, at, HEADING)) * 3
        point[1] = (value_at(line, at, near_side) - half_m) / WIDEST_M * 2 - 0.5
        point[2] = (value_at(line, at, far_side) - half_m) / WIDEST_M * 2 - 0.5
        point[3] = value_at(line, at, IN_JUNCTION)
    _write_agents(view, arc_m, left_m, sight, out[ROAD_SIZE:])
    for index in range(len(out)):
        out[index] = min(max(out[index], -BOUND), BOUND)
    return arc_m


@leaf
def free_columns(side: float) -> tuple[int, int]:
    """Those of the reference line that say how far the road reaches to what a policy sees as left and right."""
    return (FREE_LEFT, FREE_RIGHT) if side > 0 else (FREE_RIGHT, FREE_LEFT)


@leaf
def nearness(distance_m: float, scale_m: float) -> float:
    """1 at no distance, and 0 at an infinite one."""
    return scale_m / (scale_m + max(distance_m, 0.0))


@leaf
def squashed(value: float) -> float:
    return value / math.sqrt(1 + value * value)


@leaf
def red_light_m(line: np.ndarray, front: float, red_lanes: np.ndarray) -> float:
    """The distance from an arc length to the next light, if that is red."""
    row = min(max(int(front), 0), len(line) - 1)
    for lane in red_lanes:
        if lane == line[row, LIGHT]:
            return line[row, TO_LIGHT] - (front - row)
    return math.inf


@leaf
def _write_ego(view: View, arc_m: float, left_m: float, row: int, out: np.ndarray) -> None:
    line, ego, vehicle, side = view.line, view.ego, view.vehicle, view.side
    front = arc_m + vehicle.rear_axle_to_center_m + vehicle.length_m / 2
    limit = min(line[row, LIMIT], line[min(row + 10, len(line) - 1), LIMIT], _FASTEST_MPS)
    out[0], out[1], out[2] = ego[VX] / 5, nearness(ego[VX], 0.5), ego[AX] / 2
    out[3] = side * ego[STEERING] / vehicle.wheelbase_m * 10
    out[4], out[5] = side * left_m, side * wrap(ego[HEADING] - value_at(line, arc_m, HEADING)) * 4
    out[6], out[7] = (vehicle.length_m - 4.6) / 2, vehicle.width_m - 1.9
    out[8], out[9] = limit / 10, squashed((ego[VX] - limit) / 2)
    out[10] = nearness(line[row, TO_END] + row - front, 10.0)
    out[11] = nearness(line[row, TO_STOP] + row - arc_m, 10.0)
    out[12] = out[11] * line[row, IS_STOP_SIGN]
    out[13] = nearness(line[row, TO_LIGHT] + row - front, 10.0)
    # A light holds until the rear axle is past it.
    red_m = red_light_m(line, arc_m, view.red_lanes) + arc_m - front
    out[14], out[15] = nearness(red_m, 20.0), 2 * nearness(red_m, 3.0)


@leaf
def _write_agents(view: View, arc_m: float, offset_m: float, sight: Sight, out: np.ndarray) -> None:
    """Writes the agents that are most in the way.

    They are sorted in `out` itself, to allocate nothing. Until an agent is written, its first three values are its
    rank, its row in `objects`, and the nearest row of the reference line.
    """
    objects, ego, near = view.objects, ego_box(view.ego, view.vehicle), int(arc_m)
    first, count, reach_m = objects.offsets[view.frame], 0, sight.radius_m
    most, size = sight.agents, len(out) // sight.agents
    for row in range(first, objects.offsets[view.frame + 1]):
        x, y = objects.position[row, 0], objects.position[row, 1]
        squared = (x - ego.x) ** 2 + (y - ego.y) ** 2
        if not squared < reach_m * reach_m or objects.track[row] == view.track:
            continue
        distance_m = math.sqrt(squared)
        along, left_m, at = locate(view.line, x, y, near - START, near + AHEAD_M)
        aside_m = max(abs(left_m) - _FORECAST_S * object_speed(objects, row), abs(left_m) / 3)
        if sight.has_conflicts:
            vx, vy = objects.velocity[row, 0], objects.velocity[row, 1]
            closing_mps = math.copysign(1, left_m) * (vx * view.line[at, SIN] - vy * view.line[at, COS])
            aside_m = max(
                abs(left_m) - _CONFLICT_S * (closing_mps if closing_mps > 0 else 0.0), abs(left_m) / 12
            )
        rank = distance_m / 3 + 2 * aside_m + max(arc_m - along, 0.0) / 2
        slot = min(count, most - 1)
        if count == most and rank >= out[slot * size]:
            continue
        while slot and out[(slot - 1) * size] > rank:
            for column in range(3):
                out[slot * size + column] = out[(slot - 1) * size + column]
            slot -= 1
        agent = out[slot * size :]
        agent[0], agent[1], agent[2] = rank, row - first, at
        count = min(count + 1, most)
        if count == most:  # whatever is further away is outranked
            reach_m = min(3.0 * out[(most - 1) * size], sight.radius_m)
    for slot in range(count):
        agent = out[slot * size :]
        row = first + int(agent[1])
        _write_agent(view, ego, arc_m, row, agent)
        if sight.has_conflicts:
            _write_conflict(view, arc_m, offset_m, row, agent[AGENT_SIZE:])


@leaf
def _write_conflict(view: View, arc_m: float, offset_m: float, row: int, out: np.ndarray) -> None:
    """Where the ego, keeping its offset, would enter the strip that an agent sweeps, and when each would be there."""
    box, speed, vehicle = object_box(view.objects, row), object_speed(view.objects, row), view.vehicle
    front_m, ego_mps = arc_m + vehicle.rear_axle_to_center_m + vehicle.length_m / 2, max(view.ego[VX], 0.0)
    reach_m = box.half_length + vehicle.width_m / 2
    gap_m, step_m, least_m, last_m = 0.0, 0.0, math.inf, math.inf
    while gap_m < _CONFLICT_M:
        x, y = point_at(view.line, front_m + gap_m, offset_m)
        ahead_m, left_m = in_frame_of(box, x, y)
        clear_m = abs(left_m) - box.half_width - vehicle.width_m / 2
        if -reach_m < ahead_m < reach_m + 2 * _CONFLICT_S * speed:
            least_m = min(least_m, clear_m)
            if clear_m < 0:
                gap_m += step_m * clear_m / (last_m - clear_m) if last_m > 0 else 0.0
                arrives_s = max(ahead_m - reach_m, 0.0) / (speed + 0.1)
                out[0], out[1] = 2 * nearness(gap_m, 3.0), nearness(gap_m, 15.0)
                out[2], out[3] = 2 * nearness(arrives_s, 1.5), nearness(arrives_s, 5.0)
                out[4] = nearness((ahead_m + reach_m) / (speed + 0.1), 2.0)
                out[5] = ego_mps * ego_mps / (2 * gap_m + 1) / 3
                out[6] = squashed((arrives_s - gap_m / (ego_mps + 0.5)) / 3)
                break
        step_m, last_m = max(clear_m, 1.0 + gap_m / 10), clear_m
        gap_m += step_m
    out[7] = nearness(least_m, 1.0)


@leaf
def _write_agent(view: View, ego: Box, arc_m: float, row: int, out: np.ndarray) -> None:
    line, objects, side, near = view.line, view.objects, view.side, int(arc_m)
    box, speed = object_box(objects, row), object_speed(objects, row)
    gain_mps2, turn_rate = _rates(objects, view.frame, row)
    dx, dy = box.x - ego.x, box.y - ego.y
    along, left_m, at = relative_to(line, int(out[2]), box.x, box.y)
    cos, sin = (
        box.cos * line[at, COS] + box.sin * line[at, SIN],
        box.sin * line[at, COS] - box.cos * line[at, SIN],
    )
    chord = box_at(box.x, box.y, objects.heading[row] + turn_rate * _FORECAST_S / 2, 0.0, 0.0)
    moved_m = max(speed + gain_mps2 * _FORECAST_S / 2, speed / 3) * _FORECAST_S
    later, later_left_m, _ = locate(
        line, box.x + moved_m * chord.cos, box.y + moved_m * chord.sin, near - START, near + AHEAD_M
    )
    center, gap_m = arc_m + view.vehicle.rear_axle_to_center_m, box_distance(ego, box)
    is_close = gap_m < (abs(view.ego[VX]) + speed) * _TTC_STEPS * STEP_S
    touch_s = time_to_touch(ego, view.ego[VX], box, speed, _TTC_STEPS) if is_close else math.inf
    clear_m = abs(left_m) - ego.half_width - abs(cos) * box.half_width - abs(sin) * box.half_length

    out[0], out[1], out[2] = 1.0, (dx * ego.cos + dy * ego.sin) / 15, side * (dy * ego.cos - dx * ego.sin) / 8
    out[3], out[4] = box.cos * ego.cos + box.sin * ego.sin, side * (box.sin * ego.cos - box.cos * ego.sin)
    out[5], out[6], out[7] = (along - center) / 15, side * left_m / 8, squashed(side * left_m / 2)
    out[8], out[9] = cos, side * sin
    out[10], out[11], out[12] = speed / 5, (speed * cos - view.ego[VX]) / 4, view.ego[VX] / 5
    out[13], out[14] = gain_mps2 / 2, side * turn_rate * 3
    out[15], out[16] = (later - center) / 15, squashed(side * later_left_m / 4)
    out[17], out[18], out[19] = box.half_length / 2 - 1, box.half_width * 2 - 2, objects.kind[row] != _VEHICLE
    out[20], out[21] = 2 * nearness(gap_m, 2.0), 2 * nearness(touch_s, 1.0)
    out[22], out[23] = nearness(clear_m, 1.0), -squashed(left_m * sin * speed / (abs(left_m) + 0.5) / 2)


@leaf
def _rates(objects: Objects, frame: int, row: int) -> tuple[float, float]:
    """An object's acceleration and rate of turn over the last half second; 0 if it was not seen then."""
    steps = min(PAST_STEPS, frame)
    for past in range(objects.offsets[frame - steps], objects.offsets[frame - steps + 1] if steps else 0):
        if objects.track[past] == objects.track[row]:
            gain_mps = object_speed(objects, row) - object_speed(objects, past)
            turn_rate = wrap(objects.heading[row] - objects.heading[past]) / (steps * STEP_S)
            return gain_mps / (steps * STEP_S), min(max(turn_rate, -1.0), 1.0)
    return 0.0, 0.0
