"""What is on a vehicle's way: the nearest road users in its lane and the next two, and a way round what is parked.

All is measured along the reference line, from the present boxes alone. Left is what the policy sees as left.
"""

import math
from typing import NamedTuple

import numpy as np

from planner.envs.observation import View, free_columns, nearness, red_light_m, squashed
from planner.envs.reference_line import (
    AHEAD_M,
    COS,
    IN_JUNCTION,
    SIN,
    START,
    TO_LIGHT,
    TO_STOP,
    lane_columns,
    locate,
    nearest_row,
)
from planner.scene.boxes import object_box, object_speed
from planner.scene.scene import FIRST_STATIC_KIND, VX, ObjectKind, X, Y
from planner.support.kernels import inner, leaf
from planner.support.stack import on_stack

_LANES_M, _LANE_SIZE = (0.0, 3.3, -3.3), 5
# The columns after those of the lanes. The offsets are the one to steer for now, and the one beside the obstacle.
PASSING_OFFSET, _, WIDEST_OFFSET, OBSTACLE, MUST_WAIT, MAY_PASS = range(15, 21)
WAY_SIZE = MAY_PASS + 1
OFFSET_SCALE_M = 2.0

# The columns of the table of objects on the road: their edges, and their speed along it.
_COLUMNS, _MOST_OBJECTS = 8, 128
_REAR, _FRONT, _RIGHT, _LEFT, _MPS, _HEADING_COS, _ROW, _STANDS = range(_COLUMNS)

_BESIDE_M = 6.0
_STANDING_MPS, _DRIVING_MPS = 0.5, 0.8
_CLEARANCE_M, _LEAST_CLEARANCE_M, _WIDEST_M = 0.6, 0.15, 3.5
_NUDGE_M = 0.8  # what reaches no further into the ego's way is passed, whatever it waits for
_BEFORE_LINE_M, _BEFORE_RED_M, _IN_QUEUE_M, _CRASHED_M = 8.0, 60.0, 12.0, 0.7
_ASKEW_COS, _ACROSS_COS = 0.985, 0.8
_IN_LANE_M = 1.2  # a wider offset needs the next lane
_STEEPEST = 0.4  # metres aside for each ahead
_TOGETHER_M = 14.0  # obstacles so near to each other are passed as one
_SIGHT_M = 60.0
_GAIN, _DAMPING_S = 0.3, 0.8
_PEDESTRIAN = int(ObjectKind.PEDESTRIAN)


class _Ego(NamedTuple):
    rear_m: float
    front_m: float
    offset_m: float
    drift_mps: float  # to the left
    half_width_m: float
    speed_mps: float


@leaf
def write_way(
    view: View, arc_m: float, offset_m: float, turn_rad: float, has_moved: np.ndarray, out: np.ndarray
) -> None:
    """`offset_m` and `turn_rad` are the ego's, from the line. It notes in `has_moved` who drives, by track."""
    vehicle, speed = view.vehicle, max(view.ego[VX], 0.0)
    rear_m = arc_m + vehicle.rear_axle_to_center_m - vehicle.length_m / 2
    ego = _Ego(rear_m, rear_m + vehicle.length_m, offset_m, speed * turn_rad, vehicle.width_m / 2, speed)
    table = on_stack(_MOST_OBJECTS, _COLUMNS)
    for narrower_m in range(int(_BESIDE_M)):  # in a crowd, those nearest to the line count
        count = _find_on_road(view, arc_m, _BESIDE_M - narrower_m, has_moved, table)
        if count < _MOST_OBJECTS:
            break
    things = table[:count]
    for index in range(len(out)):
        out[index] = 0.0
    for thing in things:
        if thing[_STANDS] and _is_in_lane(thing, 0.0, ego.half_width_m - _NUDGE_M):
            thing[_STANDS] = not _is_waiting(view, things, thing, ego)
    middle_m = _write_passing(view, things, ego, out)
    for lane in range(len(_LANES_M)):
        _write_lane(things, ego, middle_m + _LANES_M[lane], out[lane * _LANE_SIZE :])
    out[MAY_PASS] *= out[0] < 1 and out[2] < 0.3  # nobody leads within 10 m, or calls for the brakes


@inner
def _find_on_road(view: View, arc_m: float, beside_m: float, has_moved: np.ndarray, table: np.ndarray) -> int:
    objects, line, near, count = view.objects, view.line, int(arc_m), 0
    for row in range(objects.offsets[view.frame], objects.offsets[view.frame + 1]):
        x, y = objects.position[row, X], objects.position[row, Y]
        if not (x - view.ego[X]) ** 2 + (y - view.ego[Y]) ** 2 < 2 * AHEAD_M**2:
            continue
        speed, track = object_speed(objects, row), objects.track[row] % len(has_moved)
        has_moved[track] |= speed > _DRIVING_MPS
        along_m, left_m, at = locate(line, x, y, near - START, near + AHEAD_M)
        if abs(left_m) < beside_m and objects.track[row] != view.track and count < len(table):
            box, thing = object_box(objects, row), table[count]
            cos = box.cos * line[at, COS] + box.sin * line[at, SIN]
            sin = abs(box.sin * line[at, COS] - box.cos * line[at, SIN])
            half_length_m = abs(cos) * box.half_length + sin * box.half_width
            half_width_m = sin * box.half_length + abs(cos) * box.half_width
            vx, vy = objects.velocity[row, X], objects.velocity[row, Y]
            thing[_REAR], thing[_FRONT] = along_m - half_length_m, along_m + half_length_m
            thing[_RIGHT], thing[_LEFT] = view.side * left_m - half_width_m, view.side * left_m + half_width_m
            thing[_MPS] = vx * line[at, COS] + vy * line[at, SIN] if speed else 0.0
            thing[_HEADING_COS], thing[_ROW] = cos, row
            thing[_STANDS] = speed < _STANDING_MPS and not has_moved[track]  # or it only waits
            count += 1
    return count


@inner
def _is_in_lane(thing: np.ndarray, middle_m: float, half_width_m: float) -> bool:
    return thing[_RIGHT] < middle_m + half_width_m and thing[_LEFT] > middle_m - half_width_m


@inner
def _write_lane(things: np.ndarray, ego: _Ego, middle_m: float, out: np.ndarray) -> None:
    """The gaps ahead and behind, and how fast they close."""
    ahead_m, behind_m = math.inf, math.inf
    for thing in things:
        if not _is_in_lane(thing, middle_m, ego.half_width_m + _LEAST_CLEARANCE_M):
            continue
        closing_mps = ego.speed_mps - thing[_MPS]
        if thing[_FRONT] > ego.front_m:
            if thing[_REAR] - ego.front_m < ahead_m:
                ahead_m = thing[_REAR] - ego.front_m
                out[0], out[1] = 2 * nearness(ahead_m, 10.0), squashed(closing_mps / 6)
                out[2] = braking_needed(max(closing_mps, 0.0), 0.0, ahead_m)
        elif ego.rear_m - thing[_FRONT] < behind_m:
            behind_m = ego.rear_m - thing[_FRONT]
            out[3] = 2 * nearness(behind_m, 3.0)
            out[4] = -squashed(closing_mps / 4) * nearness(behind_m, 10.0)


@leaf
def braking_needed(speed_mps: float, later_mps: float, distance_m: float) -> float:
    """From 0 to 2, and nearly 1 for 2 m/s²."""
    return 2 * squashed(max(speed_mps**2 - later_mps**2, 0.0) / (2 * max(distance_m, 0.0) + 1) / 4)


def braking_mps2(needed: np.ndarray) -> np.ndarray:
    """The deceleration that values of `braking_needed` stand for."""
    return 4 * needed / np.sqrt(np.maximum(4 - needed**2, 1e-6))


@inner
def _is_waiting(view: View, things: np.ndarray, thing: np.ndarray, ego: _Ego) -> bool:
    """Whether one who stands in the way has a cause, and has not crashed."""
    line, row = view.line, int(thing[_ROW])
    if view.objects.kind[row] >= FIRST_STATIC_KIND:
        return False
    rear, reach_m = line[nearest_row(line, thing[_REAR])], thing[_FRONT] - thing[_REAR] + _BEFORE_LINE_M
    waits = (
        view.objects.kind[row] == _PEDESTRIAN
        or thing[_HEADING_COS] < _ACROSS_COS
        or min(rear[TO_STOP], rear[TO_LIGHT]) < reach_m
        or red_light_m(line, thing[_REAR], view.red_lanes) < _BEFORE_RED_M
        or line[nearest_row(line, thing[_FRONT]), IN_JUNCTION] > 0
    )
    for other in things:
        kind, gap_m = view.objects.kind[int(other[_ROW])], other[_REAR] - thing[_FRONT]
        is_in_way = _is_in_lane(other, 0.0, _BESIDE_M if kind == _PEDESTRIAN else ego.half_width_m)
        if other[_ROW] != row and kind < FIRST_STATIC_KIND and is_in_way:
            touches = max(gap_m, thing[_REAR] - other[_FRONT]) < _CRASHED_M and kind != _PEDESTRIAN
            if (
                touches
                and _ACROSS_COS < thing[_HEADING_COS] < _ASKEW_COS
                and abs(other[_MPS]) < _STANDING_MPS
            ):
                return False
            waits |= _CRASHED_M < gap_m < _IN_QUEUE_M
    return waits


@inner
def _write_passing(view: View, things: np.ndarray, ego: _Ego, out: np.ndarray) -> float:
    """For the nearest obstacle, if there is room on a side. Returns the offset of the lane that the ego takes."""
    nearest, apart_m, early_m = -1, _SIGHT_M, 9 + 0.8 * ego.speed_mps
    for index, thing in enumerate(things):
        if thing[_STANDS] and _is_in_lane(thing, 0.0, ego.half_width_m + _CLEARANCE_M):
            own_m = max(thing[_REAR] - ego.front_m - early_m, ego.rear_m - thing[_FRONT])
            nearest, apart_m = (index, own_m) if own_m < apart_m else (nearest, apart_m)
    if nearest < 0:
        return ego.offset_m
    obstacle = things[nearest]
    left, right = _way_round(view, things, obstacle, ego, 1.0), _way_round(view, things, obstacle, ego, -1.0)
    cost, offset_m, end_m = left if left[0] <= right[0] else right
    share = min(max(1 - apart_m / (6 + 2.2 * ego.speed_mps), 0.0), 1.0)
    if cost == math.inf or (obstacle[_FRONT] < ego.rear_m and not share):
        return ego.offset_m
    has_pulled_out = ego.offset_m / offset_m > 0.4 or obstacle[_REAR] < ego.front_m
    must_wait = abs(offset_m) > _IN_LANE_M and not has_pulled_out and _is_taken(things, ego, offset_m, end_m)
    now_m = 0.0 if must_wait else _steered(ego, offset_m * share * share * (3 - 2 * share))
    out[PASSING_OFFSET], out[PASSING_OFFSET + 1] = now_m / OFFSET_SCALE_M, squashed(2 * now_m)
    out[WIDEST_OFFSET] = offset_m / OFFSET_SCALE_M
    out[OBSTACLE] = 2 * nearness(obstacle[_REAR] - ego.front_m, 10.0)
    out[MUST_WAIT] = must_wait * out[OBSTACLE]
    has_run_up = abs(offset_m - ego.offset_m) < _CLEARANCE_M + _STEEPEST * max(
        obstacle[_REAR] - ego.front_m, 0.0
    )
    if must_wait or not has_run_up or obstacle[_FRONT] < ego.rear_m:
        return ego.offset_m
    out[MAY_PASS] = abs(offset_m) > _IN_LANE_M
    return offset_m


@inner
def _steered(ego: _Ego, wanted_m: float) -> float:
    """The offset to aim for, since the tracker lags, and then overshoots."""
    aim_m = wanted_m + _GAIN * (wanted_m - ego.offset_m) - _DAMPING_S * ego.drift_mps
    return min(max(aim_m, -_WIDEST_M), _WIDEST_M)


@inner
def _way_round(
    view: View, things: np.ndarray, obstacle: np.ndarray, ego: _Ego, side: float
) -> tuple[float, float, float]:
    """Its cost, its offset and where it ends, on the left (1) or the right (-1). With no room, the cost is infinite."""
    outer, inward = (_LEFT, _RIGHT) if side > 0 else (_RIGHT, _LEFT)
    first_m, last_m = max(ego.rear_m, obstacle[_REAR] - _TOGETHER_M), obstacle[_FRONT] + _TOGETHER_M
    edge_m, end_m, width_m = side * obstacle[outer], obstacle[_FRONT], 2 * ego.half_width_m
    while True:  # whatever leaves no room beside it is part of the obstacle
        before_m, wall_m = edge_m, math.inf
        for thing in things:
            if thing[_STANDS] and thing[_FRONT] > first_m and thing[_REAR] < last_m:
                if side * thing[inward] > edge_m + width_m + 2 * _LEAST_CLEARANCE_M:
                    wall_m = min(wall_m, side * thing[inward])
                elif side * thing[outer] > -ego.half_width_m:
                    edge_m, end_m = max(edge_m, side * thing[outer]), max(end_m, thing[_FRONT])
        if edge_m == before_m:
            break
    line = view.line
    for row in range(nearest_row(line, obstacle[_REAR] - 3), nearest_row(line, end_m) + 1):
        wall_m = min(wall_m, line[row, free_columns(side * view.side)[0]] + _LEAST_CLEARANCE_M)
    clearance_m = min((wall_m - edge_m - width_m) / 2, _WIDEST_M - edge_m - ego.half_width_m, _CLEARANCE_M)
    offset_m = edge_m + ego.half_width_m + clearance_m
    if clearance_m < _LEAST_CLEARANCE_M:
        return math.inf, 0.0, end_m
    has_lane = line[nearest_row(line, obstacle[_REAR]), lane_columns(side * view.side)[0]]
    return abs(side * offset_m - ego.offset_m) - 3 * clearance_m - has_lane, side * offset_m, end_m


@inner
def _is_taken(things: np.ndarray, ego: _Ego, offset_m: float, end_m: float) -> bool:
    """Whether someone will be in the lane that it needs, before it is back from there."""
    back_m = end_m + ego.front_m - ego.rear_m + 6
    needed_s = (back_m - ego.front_m) / (0.75 * ego.speed_mps + 3)
    is_taken = False
    for thing in things:
        if not thing[_STANDS] and _is_in_lane(thing, offset_m, ego.half_width_m + _LEAST_CLEARANCE_M):
            if thing[_MPS] < 0:
                is_taken |= thing[_FRONT] > ego.front_m and thing[_REAR] + needed_s * thing[_MPS] < back_m
            else:
                gained_m = 3 * max(thing[_MPS] - ego.speed_mps, 0.0)
                is_taken |= thing[_REAR] < ego.front_m + 2 and thing[_FRONT] + gained_m > ego.rear_m - 2
    return is_taken
