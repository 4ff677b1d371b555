"""When each road user gets where. One after another, each takes the gaps in space and time that the others left.

So no two meet and none waits for ever, whatever the shape of the roads. Paths have a row for every metre.
"""

import math
from typing import NamedTuple

import numpy as np

from planner.scene.boxes import Box, boxes_touch
from planner.support.kernels import inner, kernel

TICK_S = 0.25

_FORESIGHT = 32  # ticks
_ACCELERATIONS_MPS2 = (0.5, 0.0, -0.5, -1.0, -1.5, -2.5, -4.0)  # that are tried when the way is not free
_BRAKING_MPS2 = 1.8
_LEAD_TICKS = 4  # by which it clears a place before another gets there
_SIDE_GAP_M = 0.25


class Trip(NamedTuple):
    """A road user's way, and how it drives."""

    centers: np.ndarray  # complex, of its box
    direction: np.ndarray
    fastest_mps: np.ndarray
    length_m: float
    width_m: float
    acceleration_mps2: float
    gap_m: float  # at a standstill
    headway: int  # ticks
    start: int  # the tick at which it enters
    gates: np.ndarray  # rows that it may not pass
    is_closed: np.ndarray  # [gates, ticks]: at these times


@kernel
def schedule(trip: Trip, boxes: np.ndarray, user: int) -> np.ndarray:
    """Its arc length at each tick, or NaN while it is away. That is always, if it finds no way through.

    `boxes` are [users, ticks, 6], and NaN for one who is away. It gives way to those before it, and enters its own.
    """
    taken, arcs_m = _taken(trip, boxes[:user]), np.full(boxes.shape[1], np.nan)
    arc_m, speed = 0.0, trip.fastest_mps[0]
    while speed > 1 and not _can_go_on(trip, taken, trip.start, arc_m, speed):
        speed *= 0.7
    for tick in range(trip.start, len(arcs_m)):
        if arc_m >= len(trip.centers) - 1:
            break
        arcs_m[tick] = arc_m
        speed = _next_speed(trip, taken, tick, arc_m, speed)
        if math.isnan(speed):
            return np.full(len(arcs_m), np.nan)
        arc_m += speed * TICK_S
    for tick, arc_m in enumerate(arcs_m):
        if not math.isnan(arc_m):
            for column, value in enumerate(_box_at(trip, int(arc_m + 0.5), 0.0, 0.0)):
                boxes[user, tick, column] = value
    return arcs_m


@inner
def _box_at(trip: Trip, row: int, ahead_m: float, aside_m: float) -> Box:
    center, way = trip.centers[row], trip.direction[row]
    return Box(
        center.real, center.imag, way.real, way.imag, trip.length_m / 2 + ahead_m, trip.width_m / 2 + aside_m
    )


@kernel
def _taken(trip: Trip, others: np.ndarray) -> np.ndarray:
    """[ticks, rows]: above 0 where another is, has just been or will soon be."""
    ticks, rows = others.shape[1], len(trip.centers)
    taken = np.zeros((ticks, rows), np.int8)
    for other in others:
        for tick in range(max(trip.start - trip.headway, 0), ticks):
            box = Box(
                other[tick, 0], other[tick, 1], other[tick, 2], other[tick, 3], other[tick, 4], other[tick, 5]
            )
            reach_m = trip.length_m / 2 + trip.gap_m + box.half_length + trip.width_m / 2 + box.half_width
            row = rows if math.isnan(box.x) else 0
            while row < rows:
                center = trip.centers[row]
                clear_m = math.sqrt((center.real - box.x) ** 2 + (center.imag - box.y) ** 2) - reach_m
                if clear_m < 0 and boxes_touch(_box_at(trip, row, trip.gap_m, _SIDE_GAP_M), box):
                    taken[max(tick - _LEAD_TICKS, 0), row] = _LEAD_TICKS + trip.headway
                row += max(int(clear_m), 1)
    for tick in range(1, ticks):
        for row in range(rows):
            taken[tick, row] = max(taken[tick, row], taken[tick - 1, row] - 1)
    return taken


@inner
def _free_speed(trip: Trip, arc_m: float, speed: float) -> float:
    ahead_m = min(arc_m + speed * TICK_S, len(trip.centers) - 1.001)
    row = int(ahead_m)
    fastest = trip.fastest_mps[row] + (ahead_m - row) * (trip.fastest_mps[row + 1] - trip.fastest_mps[row])
    return min(speed + TICK_S * min(trip.acceleration_mps2, 0.1 + 0.6 * max(fastest - speed, 0.0)), fastest)


@inner
def _next_speed(trip: Trip, taken: np.ndarray, tick: int, arc_m: float, speed: float) -> float:
    """The highest from which it can go on, or NaN."""
    wanted = _free_speed(trip, arc_m, speed)
    for index in range(len(_ACCELERATIONS_MPS2) + 1):
        if index:
            wanted = min(wanted, max(speed + TICK_S * _ACCELERATIONS_MPS2[index - 1], 0.0))
        after_m = arc_m + wanted * TICK_S
        if _is_free(trip, taken, tick + 1, arc_m, after_m) and _can_go_on(
            trip, taken, tick + 1, after_m, wanted
        ):
            return wanted
    return math.nan


@inner
def _can_go_on(trip: Trip, taken: np.ndarray, first: int, start_m: float, start_mps: float) -> bool:
    """By braking to a stop, by keeping its speed, or by driving as on an empty road."""
    for manner in range(3):
        arc_m, speed, is_free = start_m, start_mps, True
        for tick in range(first + 1, first + _FORESIGHT + int(start_mps)):
            free = _free_speed(trip, arc_m, speed)
            speed = min(free, (max(speed - TICK_S * _BRAKING_MPS2, 0.0), speed, free)[manner])
            is_free = _is_free(trip, taken, tick, arc_m, arc_m + speed * TICK_S)
            arc_m += speed * TICK_S
            if not is_free:
                break
        if is_free:
            return True
    return False


@inner
def _is_free(trip: Trip, taken: np.ndarray, tick: int, from_m: float, to_m: float) -> bool:
    if tick >= len(taken) or to_m + 0.5 >= len(trip.centers):
        return True
    is_free = taken[tick, int(to_m + 0.5)] == 0
    for gate, row in enumerate(trip.gates):
        is_free &= not (from_m <= row < to_m and trip.is_closed[gate, tick])
    return is_free
