"""The area that road edges enclose. They are open lines, cut off with the map, that have the road to their left."""

import numpy as np
import shapely
from scipy.spatial import Delaunay, QhullError

_TOLERANCE_M = 0.03
_SPACING_M = 2.5  # close enough for a triangle not to reach across an edge
_WIDEST_M = 70.0  # of a triangle of road


def road_surface(edges: list[np.ndarray], centerlines: np.ndarray) -> np.ndarray:
    """Polygons: the triangles between the edges' vertices that lie to the left of the edges at their corners.

    Where the edge of one side is missing, two corners will do for a triangle that a lane runs through.
    """
    lines = shapely.get_parts(shapely.line_merge(shapely.MultiLineString(edges), directed=True))
    lines = shapely.segmentize(shapely.simplify(lines, _TOLERANCE_M, preserve_topology=False), _SPACING_M)
    xy, before, after = _vertices(lines)
    origin = xy[:1].sum(axis=0)
    try:
        mesh = Delaunay(xy - origin)
    except (QhullError, ValueError):  # there are no vertices, or they are in one line
        return np.empty(0, object)
    corner = mesh.simplices
    corners = xy[corner]
    inward = corners.mean(axis=1, keepdims=True) - corners
    is_left = _cross(before[corner], inward) > 0, _cross(after[corner], inward) > 0
    votes = np.where(_cross(before, after)[corner] > 0, is_left[0] & is_left[1], is_left[0] | is_left[1]).sum(
        axis=1
    )
    doubtful = np.flatnonzero(votes == 2)
    votes[
        doubtful[shapely.STRtree(centerlines).query(shapely.polygons(corners[doubtful]), "intersects")[0]]
    ] = 3
    longest_m = np.linalg.norm(corners - np.roll(corners, 1, axis=1), axis=2).max(axis=1)
    is_road = np.append((votes == 3) & (longest_m < _WIDEST_M), False)

    triangle, side = np.nonzero(is_road[:-1, None] & ~is_road[mesh.neighbors])
    outline = shapely.linestrings(corners[triangle[:, None], (side[:, None] + [1, 2]) % 3])
    surface = shapely.build_area(shapely.line_merge(shapely.multilinestrings(outline)))
    return shapely.get_parts(shapely.simplify(surface, 1e-3))


def _vertices(lines: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each vertex once, with the steps that lead to it and from it. At an open end, the one step is both."""
    xy, line = shapely.get_coordinates(lines, return_index=True)
    first, last = np.flatnonzero(np.diff(line, prepend=-1)), np.flatnonzero(np.diff(line, append=-1))
    before, after = xy - np.roll(xy, 1, axis=0), np.roll(xy, -1, axis=0) - xy
    is_ring = (xy[first] == xy[last]).all(axis=1)
    before[first], after[last] = np.where(is_ring[:, None], before[last], after[first]), before[last]
    return tuple(np.delete(column, last[is_ring], axis=0) for column in (xy, before, after))


def _cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
