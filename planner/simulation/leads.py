"""Whom one of IDM's cars follows: the nearest obstacle that touches its corridor.

Corridors are costly to trace, so boxes around the obstacles decide wherever they can.
"""

import math
from typing import NamedTuple

import numpy as np

from planner.scene.boxes import Box, box_distance, box_touches_segment, corner, in_frame_of, padded
from planner.scene.corridor import (
    NOWHERE,
    Bounds,
    Outline,
    Room,
    box_bounds,
    corridor,
    distance,
    distance_to_box,
    extended,
    merged,
    passing,
    stretch,
    touches,
    touches_box,
    widened,
)
from planner.scene.path import ARC
from planner.scene.scene import X, Y
from planner.simulation.idm import Lead, nearer, speed_along
from planner.support.kernels import inlined, inner

_ROUNDING_M = 1e-6


class Obstacle(NamedTuple):
    """A box, and for a car the stretch of its path that it keeps as headway."""

    box: Box
    observed: Box  # before a car's first step, `box` is turned a little from this
    speed: float
    hull: Box  # around the box and the headway
    bounds: Bounds  # of the hull
    path: tuple[int, int]  # its rows among all the cars' paths; none without a headway
    headway_m: tuple[float, float]


class Rooms(NamedTuple):
    ahead: Room
    own: Room
    other: Room


@inner
def plain_obstacle(box: Box, observed: Box, speed: float) -> Obstacle:
    hull = padded(box, _ROUNDING_M)
    return Obstacle(box, observed, speed, hull, box_bounds(hull), (0, 0), (0.0, 0.0))


@inner
def hull_of(box: Box, line: np.ndarray) -> Box:
    """A box around a car's own and the corridor along a line."""
    dx, dy = line[-1, X] - line[0, X], line[-1, Y] - line[0, Y]
    length_m = math.sqrt(dx * dx + dy * dy)
    chord = Box(box.x, box.y, dx / length_m, dy / length_m, 0.0, 0.0) if length_m > 0 else box
    reach = NOWHERE
    for vertex in line:
        reach = extended(reach, *in_frame_of(chord, vertex[X], vertex[Y]))
    reach = widened(reach, box.half_width)
    for index in range(4):
        reach = extended(reach, *in_frame_of(chord, *corner(box, index)))
    back, right, front, left = widened(reach, _ROUNDING_M)
    ahead, aside = (back + front) / 2, (right + left) / 2
    x, y = box.x + ahead * chord.cos - aside * chord.sin, box.y + ahead * chord.sin + aside * chord.cos
    return Box(x, y, chord.cos, chord.sin, (front - back) / 2, (left - right) / 2)


@inlined
def _headway(room: Room, paths: np.ndarray, car: Obstacle) -> Outline:
    path = paths[car.path[0] : car.path[1]]
    line = stretch(room, path, car.headway_m[0], car.headway_m[1]) if len(path) else path
    return corridor(room, line, car.box.half_width, 0.0)


@inner
def nearer_obstacle(
    lead: Lead,
    own: Obstacle,
    path: np.ndarray,
    from_m: float,
    other: Obstacle,
    paths: np.ndarray,
    rooms: Rooms,
) -> Lead:
    """The lead, or `other` if that is nearer and touches the corridor along `path` from an arc length on."""
    first, last = passing(path, from_m, padded(other.hull, own.box.half_width))
    if first > last:
        return lead
    is_on_path, headway = False, _headway(rooms.other, paths, other)
    for i in range(first, last):
        edge = path[i, X], path[i, Y], path[i + 1, X], path[i + 1, Y]
        is_on_path = is_on_path or (path[i, ARC] >= from_m and box_touches_segment(other.box, *edge))
    if not is_on_path:
        line = stretch(rooms.ahead, path, max(from_m, path[first, ARC]), path[last, ARC])
        ahead = corridor(rooms.ahead, line, own.box.half_width, 0.0)
        if not (touches_box(ahead, other.box) or touches(ahead, headway)):
            return lead
    own_headway = _headway(rooms.own, paths, own)
    gap_m = distance_to_box(own_headway, other.box, box_distance(own.box, other.box))
    gap_m = distance_to_box(headway, own.box, distance(own_headway, headway, gap_m))
    bounds = merged(box_bounds(other.box), headway.bounds)
    return nearer(lead, gap_m, bounds, speed_along(own.observed, other.observed, other.speed))


@inner
def nearer_line(
    lead: Lead, own: Obstacle, path: np.ndarray, from_m: float, line: Outline, paths: np.ndarray, rooms: Rooms
) -> Lead:
    """The same for a stop line."""
    ahead = corridor(rooms.ahead, stretch(rooms.ahead, path, from_m, math.inf), own.box.half_width, 0.0)
    if not touches(ahead, line):
        return lead
    gap_m = distance_to_box(line, own.box, distance(_headway(rooms.own, paths, own), line, math.inf))
    return nearer(lead, gap_m, line.bounds, 0.0)
