"""The ground that a vehicle sweeps along a line, and what touches it.

A corridor is the polygon that shapely's `buffer` gives, down to the chords of its round joins, since a
millimetre decides at which step an obstacle is seen. Its ring is left as traced, loops and all: counting
windings gives the same area as untangling it would.
"""

import math
from typing import NamedTuple

import numpy as np

from planner.scene.boxes import (
    Box,
    box_segment_distance,
    box_touches_segment,
    half_extents,
    in_frame_of,
)
from planner.scene.path import ARC, copy_piece, first_beyond
from planner.scene.shapes import RUN, Shapes
from planner.support.kernels import inlined, kernel, leaf

_CHORD_ANGLE = math.pi / 32
_STRAIGHT = 1e-7  # a turn below this is rounding noise, and its vertex is left out
_NO_JOIN = 1e-3  # a turn below this gets one vertex on either side
_NOTCH = 1 / 81  # of the way to the line, where the two sides of a sharp inner corner are bridged
_LONG_STRIDE = 16  # vertices
_MOST_A_CORNER = 66  # vertices of the ring

Bounds = tuple[float, float, float, float]  # min x, min y, max x, max y
NOWHERE = (math.inf, math.inf, -math.inf, -math.inf)
_Ray = tuple[float, float, float, float]  # x, y, and the cosine and sine of a direction


class Outline(NamedTuple):
    """One polygon, made inside a kernel. It may be empty."""

    xy: np.ndarray  # float64 [vertices, 2], closed
    runs: np.ndarray  # float64 [runs, 4], the bounds of the vertices r * RUN to (r + 1) * RUN
    bounds: Bounds


class Room(NamedTuple):
    """Space for one corridor at a time, so that a kernel can trace many and allocate once."""

    line: np.ndarray
    corners: np.ndarray
    xy: np.ndarray
    runs: np.ndarray


@kernel
def room_for(path_vertices: int) -> Room:
    vertices = _MOST_A_CORNER * (path_vertices + 2)
    line, corners = np.empty((path_vertices + 2, 4)), np.empty((path_vertices + 3, 5))
    return Room(line, corners, np.empty((vertices, 2)), np.empty((vertices // RUN + 1, 4)))


@inlined
def corridor(room: Room, line: np.ndarray, half_width_m: float, overhang_m: float) -> Outline:
    """A [vertices, 2 or more] line widened to both sides, with square ends `overhang_m` past its own."""
    return outline_in(room, _trace_line(room, line, half_width_m, overhang_m))


@inlined
def outline_in(room: Room, vertices: int) -> Outline:
    """Of the ring that has been written to `room.xy`."""
    xy, runs = room.xy[:vertices], room.runs[: (vertices + RUN - 2) // RUN]
    return Outline(xy, runs, _bound_runs(xy, runs))


@inlined
def stretch(room: Room, path: np.ndarray, start_m: float, end_m: float) -> np.ndarray:
    """A `piece` of a path, as the line for a corridor."""
    return room.line[: copy_piece(path, start_m, end_m, room.line)]


@leaf
def _trace_line(room: Room, line: np.ndarray, half_width_m: float, overhang_m: float) -> int:
    if not len(line):
        return 0
    return _trace(room.corners[: _find_corners(line, room.corners)], half_width_m, overhang_m, room.xy)


@leaf
def _bound_runs(xy: np.ndarray, runs: np.ndarray) -> Bounds:
    whole = NOWHERE
    for run in range(len(runs)):
        part = NOWHERE
        for i in range(run * RUN, min((run + 1) * RUN + 1, len(xy))):
            part = extended(part, xy[i, 0], xy[i, 1])
        runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3] = part
        whole = merged(whole, part)
    return whole


@kernel
def polygon_outline(polygons: Shapes, index: int) -> Outline:
    xy = polygons.xy[polygons.offsets[index] : polygons.offsets[index + 1]].copy()
    runs = np.empty(((len(xy) + RUN - 2) // RUN, 4))
    return Outline(xy, runs, _bound_runs(xy, runs))


@leaf
def _trace(corners: np.ndarray, half_width_m: float, overhang_m: float, xy: np.ndarray) -> int:
    """Goes out along the left and back along the right. Returns the number of vertices."""
    last, filled = len(corners) - 1, 0
    for side in (1, -1):
        for step in range(last + 1):
            at = step if side == 1 else last - step
            x, y, before, after = corners[at, 0], corners[at, 1], corners[max(at - 1, 0)], corners[at]
            if side == -1:
                before, after = after, before
            arriving = (x, y, side * before[2], side * before[3])
            leaving = (x, y, side * after[2], side * after[3])
            if step == 0 or step == last:
                filled = _add(xy, filled, arriving, overhang_m if step else -overhang_m, half_width_m)
            else:
                shorter_m = min(before[4], after[4])
                filled = _add_join(xy, filled, arriving, leaving, shorter_m, half_width_m)
    xy[filled, 0], xy[filled, 1] = xy[0, 0], xy[0, 1]
    return filled + 1


@leaf
def _find_corners(line: np.ndarray, corners: np.ndarray) -> int:
    """Lists and counts the ends and the vertices where the line turns: x, y, the next edge's direction and length."""
    count, cos, sin = 0, 1.0, 0.0
    for i in range(len(line) - 1):
        dx, dy = line[i + 1, 0] - line[i, 0], line[i + 1, 1] - line[i, 1]
        along = dx * cos + dy * sin
        if count > 0 and abs(dy * cos - dx * sin) <= _STRAIGHT * along:
            corners[count - 1, 4] += along
        elif dx != 0 or dy != 0:
            length = math.sqrt(dx * dx + dy * dy)
            cos, sin = dx / length, dy / length
            _set_corner(corners[count], line[i], cos, sin, length)
            count += 1
    if count == 0:
        _set_corner(corners[0], line[0], cos, sin, 0.0)
        count += 1
    _set_corner(corners[count], line[-1], cos, sin, 0.0)
    return count + 1


@leaf
def _set_corner(row: np.ndarray, vertex: np.ndarray, cos: float, sin: float, length: float) -> None:
    row[0], row[1], row[2], row[3], row[4] = vertex[0], vertex[1], cos, sin, length


@leaf
def _add(xy: np.ndarray, filled: int, origin: _Ray, ahead: float, left: float) -> int:
    x, y, cos, sin = origin
    xy[filled, 0], xy[filled, 1] = x + (ahead * cos - left * sin), y + (ahead * sin + left * cos)
    return filled + 1


@leaf
def _add_join(
    xy: np.ndarray, filled: int, arriving: _Ray, leaving: _Ray, shorter_edge_m: float, left_m: float
) -> int:
    """Traces the left side of a turn."""
    cos = arriving[2] * leaving[2] + arriving[3] * leaving[3]
    sin = arriving[2] * leaving[3] - arriving[3] * leaving[2]
    if sin > 0 and left_m * sin <= shorter_edge_m * (1 + cos):  # the two edges' sides cross
        return _add(xy, filled, arriving, -left_m * sin / (1 + cos), left_m)
    filled = _add(xy, filled, arriving, 0.0, left_m)
    if cos > 0 and abs(sin) < _NO_JOIN:
        return filled
    if sin > 0:
        filled = _add(xy, filled, arriving, 0.0, left_m * (1 - _NOTCH))
        filled = _add(xy, filled, leaving, 0.0, left_m * (1 - _NOTCH))
    elif cos < 0.99:  # any gentler turn is a single chord
        turn = math.atan2(abs(sin), cos)
        chords = int(turn / _CHORD_ANGLE + 0.5)
        for chord in range(1, chords):
            angle = turn * chord / chords
            filled = _add(xy, filled, arriving, left_m * math.sin(angle), left_m * math.cos(angle))
    return _add(xy, filled, leaving, 0.0, left_m)


@leaf
def passing(path: np.ndarray, from_m: float, box: Box) -> tuple[int, int]:
    """The vertices between which a path, from an arc length on, touches a box. The first is larger if it does not.

    They include an edge more at each end, so that a corridor along them has whole joins wherever it is near.
    """
    first, last, i = len(path), -1, max(min(first_beyond(path, from_m, False), len(path) - 1) - 1, 0)
    while i < len(path) - 1:
        if box_touches_segment(box, path[i, 0], path[i, 1], path[i + 1, 0], path[i + 1, 1]):
            first, last, i = min(first, max(i - 1, 0)), min(i + 2, len(path) - 1), i + 1
            continue
        i += 1
        ahead, left = in_frame_of(box, path[i, 0], path[i, 1])
        clear_to_m = path[i, ARC] + max(abs(ahead) - box.half_length, abs(left) - box.half_width)
        for stride in (_LONG_STRIDE, 1):
            while i + stride < len(path) and path[i + stride, ARC] < clear_to_m:
                i += stride
    return first, last


@leaf
def merged(a: Bounds, b: Bounds) -> Bounds:
    """Bounds that are NaN in `b` are left out."""
    return (
        b[0] if b[0] < a[0] else a[0],
        b[1] if b[1] < a[1] else a[1],
        b[2] if b[2] > a[2] else a[2],
        b[3] if b[3] > a[3] else a[3],
    )


@leaf
def extended(bounds: Bounds, x: float, y: float) -> Bounds:
    return merged(bounds, (x, y, x, y))


@leaf
def widened(bounds: Bounds, margin_m: float) -> Bounds:
    return bounds[0] - margin_m, bounds[1] - margin_m, bounds[2] + margin_m, bounds[3] + margin_m


@leaf
def gap(a: Bounds, b: Bounds) -> float:
    """At most the distance between anything in `a` and anything in `b`; not positive when they overlap."""
    return max(max(a[0] - b[2], b[0] - a[2]), max(a[1] - b[3], b[1] - a[3]))


@leaf
def bounds_at(table: np.ndarray, row: int) -> Bounds:
    return table[row, 0], table[row, 1], table[row, 2], table[row, 3]


@leaf
def box_bounds(box: Box) -> Bounds:
    half_x, half_y = half_extents(box)
    return box.x - half_x, box.y - half_y, box.x + half_x, box.y + half_y


@leaf
def _edges(outline: Outline, run: int) -> range:
    return range(run * RUN, min((run + 1) * RUN, len(outline.xy) - 1))


@leaf
def _encloses(outline: Outline, x: float, y: float) -> bool:
    xy, runs, windings = outline.xy, outline.runs, 0
    for run in range(len(runs)):
        if runs[run, 1] <= y <= runs[run, 3] and x <= runs[run, 2]:
            for i in _edges(outline, run):
                ax, ay, bx, by = xy[i, 0] - x, xy[i, 1] - y, xy[i + 1, 0] - x, xy[i + 1, 1] - y
                if ay <= 0 < by and ax * by > ay * bx:
                    windings += 1
                elif by <= 0 < ay and ax * by < ay * bx:
                    windings -= 1
    return windings != 0


@leaf
def touches_box(outline: Outline, box: Box) -> bool:
    xy, bounds = outline.xy, box_bounds(box)
    if gap(outline.bounds, bounds) > 0:
        return False
    for run in range(len(outline.runs)):
        if gap(bounds_at(outline.runs, run), bounds) <= 0:
            for i in _edges(outline, run):
                if box_touches_segment(box, xy[i, 0], xy[i, 1], xy[i + 1, 0], xy[i + 1, 1]):
                    return True
    return _encloses(outline, box.x, box.y)


@leaf
def distance_to_box(outline: Outline, box: Box, limit_m: float) -> float:
    """The distance, or `limit_m` if that is less."""
    xy, bounds = outline.xy, box_bounds(box)
    for run in range(len(outline.runs)):
        if gap(bounds_at(outline.runs, run), bounds) < limit_m:
            for i in _edges(outline, run):
                if not math.isnan(xy[i, 0] + xy[i + 1, 0]):
                    edge_m = box_segment_distance(box, xy[i, 0], xy[i, 1], xy[i + 1, 0], xy[i + 1, 1])
                    limit_m = min(limit_m, edge_m)
    return 0.0 if _encloses(outline, box.x, box.y) else limit_m


@leaf
def _edges_cross(a: np.ndarray, i: int, b: np.ndarray, j: int) -> bool:
    ux, uy = a[i + 1, 0] - a[i, 0], a[i + 1, 1] - a[i, 1]
    px, py, qx, qy = b[j, 0] - a[i, 0], b[j, 1] - a[i, 1], b[j + 1, 0] - a[i, 0], b[j + 1, 1] - a[i, 1]
    bounds = (min(ux, 0.0), min(uy, 0.0), max(ux, 0.0), max(uy, 0.0))
    return (
        (ux * py - uy * px) * (ux * qy - uy * qx) <= 0
        and (px * qy - py * qx) * ((px - ux) * (qy - uy) - (py - uy) * (qx - ux)) <= 0
        and gap(bounds, merged((px, py, px, py), (qx, qy, qx, qy))) <= 0
    )


@leaf
def touches(a: Outline, b: Outline) -> bool:
    if gap(a.bounds, b.bounds) > 0:
        return False
    for run_a in range(len(a.runs)):
        bounds = bounds_at(a.runs, run_a)
        for run_b in range(len(b.runs) if gap(bounds, b.bounds) <= 0 else 0):
            if gap(bounds, bounds_at(b.runs, run_b)) <= 0:
                for i in _edges(a, run_a):
                    for j in _edges(b, run_b):
                        if _edges_cross(a.xy, i, b.xy, j):
                            return True
    return _encloses(a, b.xy[0, 0], b.xy[0, 1]) or _encloses(b, a.xy[0, 0], a.xy[0, 1])


@leaf
def _squared_to_edge(x: float, y: float, xy: np.ndarray, i: int) -> float:
    px, py, dx, dy = x - xy[i, 0], y - xy[i, 1], xy[i + 1, 0] - xy[i, 0], xy[i + 1, 1] - xy[i, 1]
    along, length = px * dx + py * dy, dx * dx + dy * dy
    share = 0.0 if along <= 0 else 1.0 if along >= length else along / length
    return (px - share * dx) ** 2 + (py - share * dy) ** 2


@leaf
def _vertices_to_edges(a: Outline, b: Outline, limit_m: float) -> float:
    for i in range(len(a.xy)):
        x, y = a.xy[i, 0], a.xy[i, 1]
        for run in range(len(b.runs) if gap((x, y, x, y), b.bounds) < limit_m else 0):
            if gap((x, y, x, y), bounds_at(b.runs, run)) < limit_m:
                for j in _edges(b, run):
                    squared = _squared_to_edge(x, y, b.xy, j)
                    if squared < limit_m * limit_m:
                        limit_m = math.sqrt(squared)
    return limit_m


@leaf
def distance(a: Outline, b: Outline, limit_m: float) -> float:
    """The distance, or `limit_m` if that is less."""
    if gap(a.bounds, b.bounds) >= limit_m:
        return limit_m
    return 0.0 if touches(a, b) else _vertices_to_edges(b, a, _vertices_to_edges(a, b, limit_m))
