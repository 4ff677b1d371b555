"""Many polylines or polygons in flat arrays, with a spatial index, and the kernels that query them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from planner.scene.ragged import Ragged, offsets_of, owners, take_rows
from planner.support.kernels import kernel, leaf

RUN = 8  # edges that share a bounding box, so that a query can skip most of a long outline
_CELL_M = 25.0
_MAX_CELLS_A_SIDE = 1024


class Shapes(NamedTuple):
    """Shape i has the vertices `xy[offsets[i]:offsets[i + 1]]`.

    A polygon's rings are closed, and separated by a row of NaN, which no edge test passes.
    """

    offsets: np.ndarray  # int64 [shapes + 1]
    xy: np.ndarray  # float64 [vertices, 2]
    bounds: np.ndarray  # float64 [shapes, 4]: min x, min y, max x, max y
    run_bounds: np.ndarray  # float64 [runs, 4]; run r spans the vertices r * RUN to (r + 1) * RUN
    grid: np.ndarray  # float64 [5]: origin x and y, cell size, columns, rows
    cells: Ragged  # for each grid cell, the shapes whose bounds reach it, in order

    def vertices(self, index: int) -> np.ndarray:
        return self.xy[self.offsets[index] : self.offsets[index + 1]]

    def take(self, indices: np.ndarray) -> "Shapes":
        offsets, vertices = take_rows(self.offsets, indices)
        return Shapes.from_flat(offsets, self.xy[vertices])

    @classmethod
    def from_list(cls, shapes: Sequence[np.ndarray]) -> "Shapes":
        xy = np.concatenate([np.empty((0, 2)), *(np.reshape(shape, (-1, 2)) for shape in shapes)])
        return cls.from_flat(offsets_of([len(shape) for shape in shapes]), xy)

    @classmethod
    def from_flat(cls, offsets: np.ndarray, xy: np.ndarray) -> "Shapes":
        bounds = _bounds(xy, offsets[:-1], np.diff(offsets) > 0)
        starts = np.arange(0, len(xy), RUN)
        run_bounds = _bounds(xy, starts, np.ones(len(starts), bool))
        np.fmin(run_bounds[:-1, :2], xy[starts[1:]], out=run_bounds[:-1, :2])
        np.fmax(run_bounds[:-1, 2:], xy[starts[1:]], out=run_bounds[:-1, 2:])
        return cls(offsets, np.ascontiguousarray(xy), bounds, run_bounds, *_grid(bounds))


def _bounds(xy: np.ndarray, starts: np.ndarray, filled: np.ndarray) -> np.ndarray:
    bounds = np.tile([np.inf, np.inf, -np.inf, -np.inf], (len(starts), 1))
    if filled.any():
        bounds[filled, :2] = np.fmin.reduceat(xy, starts[filled])
        bounds[filled, 2:] = np.fmax.reduceat(xy, starts[filled])
    return bounds


def _grid(bounds: np.ndarray) -> tuple[np.ndarray, Ragged]:
    shapes = np.flatnonzero(np.isfinite(bounds).all(axis=1))
    if len(shapes) == 0:
        return np.array([0.0, 0.0, _CELL_M, 1, 1]), Ragged.from_rows([[]])
    origin, extent = bounds[shapes, :2].min(axis=0), bounds[shapes, 2:].max(axis=0)
    cell = max(_CELL_M, (extent - origin).max() / _MAX_CELLS_A_SIDE)
    low = ((bounds[shapes, :2] - origin) / cell).astype(np.int64)
    high = ((bounds[shapes, 2:] - origin) / cell).astype(np.int64)
    columns, rows = high.max(axis=0) + 1
    span = high - low + 1
    offsets = offsets_of(span.prod(axis=1))
    shape = owners(offsets)
    row, column = np.divmod(np.arange(len(shape)) - offsets[shape], span[shape, 0])
    cells = (low[shape, 1] + row) * columns + low[shape, 0] + column
    return np.array([*origin, cell, columns, rows]), Ragged.from_pairs(cells, shapes[shape], columns * rows)


@leaf
def _cell(grid: np.ndarray, value: float, axis: int) -> int:
    cell = (value - grid[axis]) / grid[2]
    return int(min(cell, grid[3 + axis] - 1)) if cell > 0 else 0


@leaf
def candidates_at(shapes: Shapes, x: float, y: float) -> tuple[int, int]:
    """The range of `shapes.cells.values` that lists, in order, every shape that may contain a point."""
    cell = _cell(shapes.grid, y, 1) * int(shapes.grid[3]) + _cell(shapes.grid, x, 0)
    return shapes.cells.offsets[cell], shapes.cells.offsets[cell + 1]


@leaf
def _overlaps(bounds: np.ndarray, index: int, x: float, y: float, reach: float) -> bool:
    return (
        bounds[index, 0] <= x + reach
        and bounds[index, 2] >= x - reach
        and bounds[index, 1] <= y + reach
        and bounds[index, 3] >= y - reach
    )


@kernel
def near(shapes: Shapes, x: float, y: float, reach: float) -> np.ndarray:
    """The shapes, in order, whose bounds touch the square of half-side `reach` around a point."""
    grid, cells = shapes.grid, shapes.cells
    seen = np.zeros(len(shapes.bounds), np.bool_)
    for row in range(_cell(grid, y - reach, 1), _cell(grid, y + reach, 1) + 1):
        first = row * int(grid[3]) + _cell(grid, x - reach, 0)
        last = row * int(grid[3]) + _cell(grid, x + reach, 0)
        for slot in range(cells.offsets[first], cells.offsets[last + 1]):
            seen[cells.values[slot]] = _overlaps(shapes.bounds, cells.values[slot], x, y, reach)
    return np.flatnonzero(seen)


@leaf
def locate(shapes: Shapes, index: int, x: float, y: float) -> int:
    """Where a point lies relative to a polygon: 1 inside, 0 on its boundary, -1 outside."""
    if not _overlaps(shapes.bounds, index, x, y, 0.0):
        return -1
    xy, runs = shapes.xy, shapes.run_bounds
    start, stop = shapes.offsets[index], shapes.offsets[index + 1] - 1
    inside = False
    for run in range(start // RUN, (stop - 1) // RUN + 1):
        if runs[run, 1] > y or runs[run, 3] < y or runs[run, 2] < x:
            continue
        for i in range(max(start, run * RUN), min(stop, (run + 1) * RUN)):
            ax, ay, bx, by = xy[i, 0] - x, xy[i, 1] - y, xy[i + 1, 0] - x, xy[i + 1, 1] - y
            if not ay * by <= 0:
                continue
            side = ax * by - ay * bx
            if side == 0 and ax * bx <= 0:
                return 0
            if (ay > 0) != (by > 0) and (side > 0) == (by > 0):
                inside = not inside
    return 1 if inside else -1


@leaf
def contains(shapes: Shapes, index: int, x: float, y: float) -> bool:
    """Strict containment: a point on the boundary is outside."""
    return locate(shapes, index, x, y) > 0


@leaf
def nearest_edge(shapes: Shapes, index: int, x: float, y: float) -> tuple[int, float, float]:
    """A shape's first edge of least distance to a point: its start vertex, the share along it, the distance."""
    xy, runs = shapes.xy, shapes.run_bounds
    start, stop = shapes.offsets[index], shapes.offsets[index + 1] - 1
    # Any vertex bounds the answer, which lets the scan below skip most runs. The margin covers rounding.
    limit = math.inf
    for i in range(start, stop + 1, RUN):
        squared = ((xy[i, 0] - x) ** 2 + (xy[i, 1] - y) ** 2) * (1 + 1e-9)
        if squared < limit:
            limit = squared
    edge, share, best = start, 0.0, limit if start == stop else math.inf
    for run in range(start // RUN, (stop - 1) // RUN + 1):
        gap_x = max(runs[run, 0] - x, x - runs[run, 2], 0.0)
        gap_y = max(runs[run, 1] - y, y - runs[run, 3], 0.0)
        if gap_x * gap_x + gap_y * gap_y > limit:
            continue
        for i in range(max(start, run * RUN), min(stop, (run + 1) * RUN)):
            px, py = x - xy[i, 0], y - xy[i, 1]
            dx, dy = xy[i + 1, 0] - xy[i, 0], xy[i + 1, 1] - xy[i, 1]
            along, length = px * dx + py * dy, dx * dx + dy * dy
            if along >= length > 0:
                t, squared = 1.0, (x - xy[i + 1, 0]) ** 2 + (y - xy[i + 1, 1]) ** 2
            else:
                t = along / length if along > 0 else 0.0
                squared = (px - t * dx) ** 2 + (py - t * dy) ** 2
            if squared < best:
                edge, share, best = i, t, squared
    return edge, share, math.sqrt(best)


@leaf
def polygon_distance(shapes: Shapes, index: int, x: float, y: float) -> float:
    return 0.0 if locate(shapes, index, x, y) >= 0 else nearest_edge(shapes, index, x, y)[2]


@leaf
def line_touches_square(shapes: Shapes, index: int, x: float, y: float, half_side: float) -> bool:
    """Whether a polyline, or a polygon's outline, touches an axis-aligned square around a point."""
    xy = shapes.xy
    for i in range(shapes.offsets[index], shapes.offsets[index + 1] - 1):
        mid_x, mid_y = (xy[i, 0] + xy[i + 1, 0]) / 2 - x, (xy[i, 1] + xy[i + 1, 1]) / 2 - y
        dx, dy = (xy[i + 1, 0] - xy[i, 0]) / 2, (xy[i + 1, 1] - xy[i, 1]) / 2
        if (
            abs(mid_x) <= half_side + abs(dx)
            and abs(mid_y) <= half_side + abs(dy)
            and abs(mid_x * dy - mid_y * dx) <= half_side * (abs(dx) + abs(dy))
        ):
            return True
    return False


@leaf
def polygon_touches_square(shapes: Shapes, index: int, x: float, y: float, half_side: float) -> bool:
    return line_touches_square(shapes, index, x, y, half_side) or contains(shapes, index, x, y)
