"""Lines to drive along. A path is a float64 [vertices, 4] array: x, y, unwrapped heading and arc length."""

import math

import numpy as np

from planner.scene.frames import wrap
from planner.scene.scene import HEADING, X, Y
from planner.scene.shapes import Shapes
from planner.support.kernels import kernel, leaf

ARC = 3
COINCIDENT_M = 1e-8
_STRETCH = 16  # edges that a projection can rule out at once


@leaf
def measure(path: np.ndarray) -> None:
    """Fills in the arc lengths of a path, and unwraps its headings."""
    path[0, ARC] = 0.0
    for i in range(1, len(path)):
        dx, dy = path[i, X] - path[i - 1, X], path[i, Y] - path[i - 1, Y]
        path[i, ARC] = path[i - 1, ARC] + math.sqrt(dx * dx + dy * dy)
        turn = path[i, HEADING] - path[i - 1, HEADING]
        if abs(turn) > math.pi:
            path[i, HEADING] = path[i - 1, HEADING] + wrap(turn)


@leaf
def copy_rows(source: np.ndarray, target: np.ndarray) -> None:
    """`target[: len(source)] = source`, which as a loop takes Numba a fraction of the time to compile."""
    for row in range(len(source)):
        for column in range(source.shape[1]):
            target[row, column] = source[row, column]


@kernel
def lane_path(centerlines: Shapes, lane: int) -> np.ndarray:
    """A lane's centreline. Each vertex heads for the next, and the last repeats the one before."""
    xy, start, stop = centerlines.xy, centerlines.offsets[lane], centerlines.offsets[lane + 1]
    path = np.empty((stop - start, 4))
    for i in range(start, stop):
        edge = min(i, stop - 2)
        path[i - start, X], path[i - start, Y] = xy[i, 0], xy[i, 1]
        path[i - start, HEADING] = math.atan2(xy[edge + 1, 1] - xy[edge, 1], xy[edge + 1, 0] - xy[edge, 0])
    measure(path)
    return path


@kernel
def joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    path = np.empty((len(first) + len(second), 4))
    copy_rows(first, path)
    copy_rows(second, path[len(first) :])
    measure(path)
    return path


@kernel
def thinned(path: np.ndarray) -> np.ndarray:
    """The path that IDM drives: without vertices that coincide with the next, and without the last one."""
    kept, count = np.empty((len(path), 4)), 0
    for i in range(len(path) - 1):
        if path[i + 1, ARC] - path[i, ARC] > COINCIDENT_M:
            copy_rows(path[i : i + 1], kept[count:])
            count += 1
    return kept[:count] if count >= 2 else path


@leaf
def first_beyond(path: np.ndarray, arc_m: float, inclusive: bool) -> int:
    """The first vertex past an arc length, or at it when `inclusive`; the number of vertices if none is."""
    low, high = 0, len(path)
    while low < high:
        middle = (low + high) // 2
        if path[middle, ARC] > arc_m or (inclusive and path[middle, ARC] == arc_m):
            high = middle
        else:
            low = middle + 1
    return low


@leaf
def pose_at(path: np.ndarray, arc_m: float) -> tuple[float, float, float]:
    """The pose at an arc length, which is clamped to the path."""
    arc_m = min(max(arc_m, path[0, ARC]), path[-1, ARC])
    end = min(max(first_beyond(path, arc_m, True), 1), len(path) - 1)
    a, b = path[end - 1], path[end]
    share = (arc_m - a[ARC]) / (b[ARC] - a[ARC]) if b[ARC] > a[ARC] else 0.0
    heading = wrap(a[HEADING] + share * (b[HEADING] - a[HEADING]))
    return a[X] + share * (b[X] - a[X]), a[Y] + share * (b[Y] - a[Y]), heading


@kernel
def piece(path: np.ndarray, start_m: float, end_m: float) -> np.ndarray:
    stretch = np.empty((len(path) + 2, 4))
    return stretch[: copy_piece(path, start_m, end_m, stretch)]


@leaf
def copy_piece(path: np.ndarray, start_m: float, end_m: float, stretch: np.ndarray) -> int:
    """Writes the stretch between two arc lengths, which it keeps, and counts its vertices.

    Beyond an end of the path it is the edge there.
    """
    start_m, end_m = max(start_m, path[0, ARC]), min(end_m, path[-1, ARC])
    first, stop = first_beyond(path, start_m, False), first_beyond(path, end_m, True)
    if first == len(path) or stop == 0:
        copy_rows(path[-2:] if first == len(path) else path[:2], stretch)
        return 2
    last = max(stop - first, 0) + 1
    copy_rows(path[first:stop], stretch[1:])
    for row, arc_m in ((0, start_m), (last, end_m)):
        stretch[row, X], stretch[row, Y], stretch[row, HEADING] = pose_at(path, arc_m)
        stretch[row, ARC] = arc_m
    return last + 1


@leaf
def project(path: np.ndarray, x: float, y: float) -> float:
    """The arc length of a path's first point of least distance to a given one."""
    edges, limit = len(path) - 1, math.inf
    for i in range(0, edges, _STRETCH):
        limit = min(limit, (path[i, X] - x) ** 2 + (path[i, Y] - y) ** 2)
    limit = math.sqrt(limit) + 1e-6
    best, arc_m = math.inf, 0.0
    for start in range(0, edges, _STRETCH):
        stop = min(start + _STRETCH, edges)
        reach = limit + path[stop, ARC] - path[start, ARC]
        if (path[start, X] - x) ** 2 + (path[start, Y] - y) ** 2 > reach * reach:
            continue
        for i in range(start, stop):
            px, py = x - path[i, X], y - path[i, Y]
            dx, dy = path[i + 1, X] - path[i, X], path[i + 1, Y] - path[i, Y]
            along = px * dx + py * dy
            share = min(along / (dx * dx + dy * dy), 1.0) if along > 0 else 0.0
            squared = (px - share * dx) ** 2 + (py - share * dy) ** 2
            if squared < best:
                best, arc_m = squared, path[i, ARC] + share * (path[i + 1, ARC] - path[i, ARC])
    return arc_m


@leaf
def nearest_pose(path: np.ndarray, x: float, y: float) -> tuple[float, float, float, float]:
    """A point's projection: x, y, the heading of the half metre that follows it, and the arc length."""
    arc_m = project(path, x, y)
    x, y, _ = pose_at(path, arc_m)
    other_x, other_y, _ = pose_at(path, arc_m + 0.5)
    if other_x != x or other_y != y:
        return x, y, math.atan2(other_y - y, other_x - x), arc_m
    other_x, other_y, _ = pose_at(path, arc_m - 0.5)
    return x, y, math.atan2(y - other_y, x - other_x), arc_m


@leaf
def initial_bend(path: np.ndarray) -> float:
    """The unsigned curvature of the circle through the points at 0, 2 and 4 m, or over a shorter path."""
    span_m = min(path[-1, ARC], 4.0)
    x0, y0, _ = pose_at(path, 0.0)
    x1, y1, _ = pose_at(path, span_m / 2)
    x2, y2, _ = pose_at(path, span_m)
    four_areas = 2 * abs((x1 - x0) * (y2 - y0) - (y1 - y0) * (x2 - x0))
    if four_areas < 1e-3:
        return 0.0
    sides = math.hypot(x1 - x0, y1 - y0) * math.hypot(x2 - x1, y2 - y1) * math.hypot(x2 - x0, y2 - y0)
    return four_areas / sides
