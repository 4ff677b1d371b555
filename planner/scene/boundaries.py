"""Left and right boundaries for lanes whose source gives none. Row 2 * lane is the left, and the next the right."""

import numpy as np

from planner.scene.ragged import Ragged, offsets_of, owners
from planner.scene.shapes import Shapes

_USUAL_WIDTH_M = 3.5


def derived_boundaries(centerlines: Shapes, polygons: Shapes) -> Ragged:
    """The two sides of each lane's polygon or, where it has no clear sides, lines beside its centreline."""
    count = len(centerlines.bounds)
    step = np.diff(centerlines.xy, axis=0)
    length_m = _sum_over_edges(centerlines, np.hypot(*step.T))
    area = _signed_areas(polygons)
    is_ring = (np.abs(area) > 0) & (length_m > 0)
    width_m = np.divide(np.abs(area), length_m, out=np.full(count, _USUAL_WIDTH_M), where=is_ring)
    shift = left_normals(centerlines) * np.repeat(width_m / 2, np.diff(centerlines.offsets))[:, None]
    left, right = centerlines.xy + shift, centerlines.xy - shift

    lanes = np.flatnonzero(is_ring)
    rings = Ragged(polygons.offsets, polygons.xy).take(lanes)
    first, last = centerlines.offsets[lanes], centerlines.offsets[lanes + 1] - 1
    corners = np.array([left[first], left[last], right[last], right[first]])
    sides, is_clear = _sides(rings, corners, area[lanes] < 0)

    lengths = np.diff(centerlines.offsets)
    offsets = offsets_of(np.concatenate([lengths, lengths, np.diff(sides.offsets)]))
    rows = np.arange(count)[:, None] + [0, count]
    rows[lanes[is_clear]] = 2 * count + 2 * np.flatnonzero(is_clear)[:, None] + [0, 1]
    return Ragged(offsets, np.concatenate([left, right, sides.values])).take(rows.ravel())


def _sum_over_edges(shapes: Shapes, of_edge: np.ndarray) -> np.ndarray:
    shape = owners(shapes.offsets)
    return np.bincount(shape[1:], np.where(shape[1:] == shape[:-1], of_edge, 0.0), len(shapes.bounds))


def _signed_areas(polygons: Shapes) -> np.ndarray:
    """Positive if anticlockwise, and NaN for a polygon of several rings."""
    x, y = (polygons.xy - polygons.bounds[owners(polygons.offsets), :2]).T
    return _sum_over_edges(polygons, x[:-1] * y[1:] - x[1:] * y[:-1]) / 2


def left_normals(lines: Shapes) -> np.ndarray:
    line, vertex = owners(lines.offsets), np.arange(len(lines.xy))
    before = np.maximum(vertex - 1, lines.offsets[line])
    after = np.minimum(vertex + 1, lines.offsets[line + 1] - 1)
    dx, dy = (lines.xy.take(after, axis=0) - lines.xy.take(before, axis=0)).T
    return np.column_stack([-dy, dx]) / np.maximum(np.hypot(dx, dy), 1e-12)[:, None]


def _sides(rings: Ragged, corners: np.ndarray, is_clockwise: np.ndarray) -> tuple[Ragged, np.ndarray]:
    """Cuts closed rings at their vertices nearest `corners`: [4, rings, 2], clockwise from the left's start.

    Also says for which rings those vertices come in that order.
    """
    starts, size = rings.offsets[:-1], np.diff(rings.offsets) - 1
    ring, forward = rings.owners(), np.where(is_clockwise, 1, -1)
    cuts = np.empty(corners.shape[:2], np.int64)
    for cut, corner in zip(cuts, corners, strict=True):
        dx, dy = (rings.values - corner.take(ring, axis=0)).T
        squared = dx * dx + dy * dy
        nearest = np.flatnonzero(squared == np.minimum.reduceat(squared, starts)[ring])
        cut[:] = nearest[nearest.searchsorted(starts)] - starts
    edges = (np.roll(cuts, -1, axis=0) - cuts) * forward % size
    is_clear = (edges.sum(axis=0) == size) & (edges[0] > 0) & (edges[2] > 0)

    offsets = offsets_of(edges[[0, 2]].T.ravel() + 1)
    row = owners(offsets)
    ring, along = row // 2, np.arange(len(row)) - offsets[row]
    place = cuts[[0, 3]].T.ravel()[row] + along * forward[ring] * (1 - row % 2 * 2)
    return Ragged(offsets, rings.values[starts[ring] + place % size[ring]]), is_clear
