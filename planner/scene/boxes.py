"""Oriented boxes, for use in kernels. Touching counts as meeting, as it does in shapely.

Every test first moves to a box's own frame, so UTM-sized coordinates cost no precision.
"""

import math
from typing import NamedTuple

import numpy as np

from planner.scene.scene import HEADING, Objects, Vehicle, X, Y
from planner.scene.shapes import RUN, Shapes, contains
from planner.support.kernels import leaf

FRONT_LEFT, REAR_LEFT, REAR_RIGHT, FRONT_RIGHT = range(4)


class Box(NamedTuple):
    x: float  # of the centre
    y: float
    cos: float  # of the heading
    sin: float
    half_length: float
    half_width: float


@leaf
def box_at(x: float, y: float, heading: float, length: float, width: float) -> Box:
    return Box(x, y, math.cos(heading), math.sin(heading), length / 2, width / 2)


@leaf
def slid(box: Box, ahead_m: float) -> Box:
    """The box moved along its heading."""
    x, y = box.x + ahead_m * box.cos, box.y + ahead_m * box.sin
    return Box(x, y, box.cos, box.sin, box.half_length, box.half_width)


@leaf
def padded(box: Box, margin_m: float) -> Box:
    return Box(box.x, box.y, box.cos, box.sin, box.half_length + margin_m, box.half_width + margin_m)


@leaf
def _local_corner(box: Box, index: int) -> tuple[float, float]:
    ahead = -box.half_length if REAR_LEFT <= index <= REAR_RIGHT else box.half_length
    return ahead, box.half_width if index <= REAR_LEFT else -box.half_width


@leaf
def corner(box: Box, index: int) -> tuple[float, float]:
    """A corner in the world frame; `index` is FRONT_LEFT to FRONT_RIGHT."""
    ahead, left = _local_corner(box, index)
    return box.x + (ahead * box.cos - left * box.sin), box.y + (ahead * box.sin + left * box.cos)


@leaf
def in_frame_of(box: Box, x: float, y: float) -> tuple[float, float]:
    dx, dy = x - box.x, y - box.y
    return dx * box.cos + dy * box.sin, dy * box.cos - dx * box.sin


@leaf
def half_extents(box: Box) -> tuple[float, float]:
    """Half the sides of the axis-aligned rectangle around a box."""
    cos, sin = abs(box.cos), abs(box.sin)
    return cos * box.half_length + sin * box.half_width, sin * box.half_length + cos * box.half_width


@leaf
def _reaches(box: Box, other: Box) -> bool:
    """Whether neither of `box`'s own axes separates the two."""
    ahead, left = in_frame_of(box, other.x, other.y)
    cos, sin = abs(box.cos * other.cos + box.sin * other.sin), abs(box.cos * other.sin - box.sin * other.cos)
    return (
        abs(ahead) <= box.half_length + cos * other.half_length + sin * other.half_width
        and abs(left) <= box.half_width + sin * other.half_length + cos * other.half_width
    )


@leaf
def boxes_touch(a: Box, b: Box) -> bool:
    return _reaches(a, b) and _reaches(b, a)


@leaf
def _squared_gap(box: Box, ahead: float, left: float) -> float:
    return max(abs(ahead) - box.half_length, 0.0) ** 2 + max(abs(left) - box.half_width, 0.0) ** 2


@leaf
def _squared_gap_to_corners(box: Box, other: Box) -> float:
    x, y = in_frame_of(box, other.x, other.y)
    cos, sin = box.cos * other.cos + box.sin * other.sin, box.cos * other.sin - box.sin * other.cos
    best = math.inf
    for index in range(4):
        ahead, left = _local_corner(other, index)
        best = min(best, _squared_gap(box, x + ahead * cos - left * sin, y + ahead * sin + left * cos))
    return best


@leaf
def box_distance(a: Box, b: Box) -> float:
    if boxes_touch(a, b):
        return 0.0
    return math.sqrt(min(_squared_gap_to_corners(a, b), _squared_gap_to_corners(b, a)))


@leaf
def _segment_clearance(box: Box, ax: float, ay: float, bx: float, by: float) -> float:
    """Positive when a segment misses a box, 0 when it grazes it, negative when it cuts it. Not a length."""
    if math.isnan(ax + bx):  # the gap between a polygon's rings
        return math.inf
    ax, ay = in_frame_of(box, ax, ay)
    bx, by = in_frame_of(box, bx, by)
    x, y, dx, dy = (ax + bx) / 2, (ay + by) / 2, (bx - ax) / 2, (by - ay) / 2
    clearance = max(abs(x) - box.half_length - abs(dx), abs(y) - box.half_width - abs(dy))
    if dx == 0 and dy == 0:
        return clearance
    return max(clearance, abs(x * dy - y * dx) - box.half_length * abs(dy) - box.half_width * abs(dx))


@leaf
def box_touches_segment(box: Box, ax: float, ay: float, bx: float, by: float) -> bool:
    return _segment_clearance(box, ax, ay, bx, by) <= 0


@leaf
def box_segment_distance(box: Box, ax: float, ay: float, bx: float, by: float) -> float:
    if box_touches_segment(box, ax, ay, bx, by):
        return 0.0
    ax, ay = in_frame_of(box, ax, ay)
    bx, by = in_frame_of(box, bx, by)
    best = min(_squared_gap(box, ax, ay), _squared_gap(box, bx, by))
    dx, dy = bx - ax, by - ay
    length = dx * dx + dy * dy
    for index in range(4):
        ahead, left = _local_corner(box, index)
        x, y = ahead - ax, left - ay
        if 0 < x * dx + y * dy < length:
            best = min(best, (x * dy - y * dx) ** 2 / length)
    return math.sqrt(best)


@leaf
def _run_gap(shapes: Shapes, run: int, box: Box) -> float:
    """A lower bound on the distance from a box to a run of segments."""
    bounds = shapes.run_bounds
    half_x, half_y = half_extents(box)
    gap_x = max(bounds[run, 0] - box.x, box.x - bounds[run, 2]) - half_x
    gap_y = max(bounds[run, 1] - box.y, box.y - bounds[run, 3]) - half_y
    return max(gap_x, gap_y)


@leaf
def _outline_cuts(shapes: Shapes, index: int, box: Box) -> bool:
    xy, start, stop = shapes.xy, shapes.offsets[index], shapes.offsets[index + 1] - 1
    for run in range(start // RUN, (stop - 1) // RUN + 1):
        if _run_gap(shapes, run, box) > 0:
            continue
        for i in range(max(start, run * RUN), min(stop, (run + 1) * RUN)):
            if _segment_clearance(box, xy[i, 0], xy[i, 1], xy[i + 1, 0], xy[i + 1, 1]) < 0:
                return True
    return False


@leaf
def polygon_covers_box(shapes: Shapes, index: int, box: Box) -> bool:
    return contains(shapes, index, box.x, box.y) and not _outline_cuts(shapes, index, box)


@leaf
def polygon_box_distance(shapes: Shapes, index: int, box: Box) -> float:
    """0 when they touch; infinite for an empty polygon."""
    if contains(shapes, index, box.x, box.y):
        return 0.0
    xy, start, stop = shapes.xy, shapes.offsets[index], shapes.offsets[index + 1] - 1
    best = math.inf
    for run in range(start // RUN, (stop - 1) // RUN + 1):
        if _run_gap(shapes, run, box) > best:
            continue
        for i in range(max(start, run * RUN), min(stop, (run + 1) * RUN)):
            if not math.isnan(xy[i, 0] + xy[i + 1, 0]):
                best = min(best, box_segment_distance(box, xy[i, 0], xy[i, 1], xy[i + 1, 0], xy[i + 1, 1]))
    return best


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
