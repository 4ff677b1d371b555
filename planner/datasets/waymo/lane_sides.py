"""The boundaries and neighbours of Waymo's lanes, which name lines and lanes for stretches of themselves."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import shapely

from planner.scene.boundaries import left_normals
from planner.scene.ragged import Ragged, offsets_of, owners
from planner.scene.shapes import Shapes, nearest_edge
from planner.support.kernels import kernel

_NARROWEST_M, _USUAL_M, _WIDEST_M = 1.2, 1.9, 3.0  # from a centreline to a boundary
_TOLERANCE_M = (
    0.04  # a boundary is thinned by this, and lies as much further out, so that lanes leave no seam
)
_LEAST_SHARED = 0.5  # of each of two lanes, for them to be one block


def boundaries(lanes: Mapping[int, Any], centers: Shapes, lines: Mapping[int, np.ndarray]) -> Ragged:
    """Row i is the left boundary of lane i, and the right ones follow.

    It keeps to the painted line or road edge, or else halfway to the neighbour, or else it is as wide as usual.
    """
    line_of, lane_of = ({key: place for place, key in enumerate(table)} for table in (lines, lanes))
    drawn, normals, sides = Shapes.from_list(list(lines.values())), left_normals(centers), []
    for side, sign in (("left", 1), ("right", -1)):
        every = np.ones(len(centers.xy), bool)
        to_line_m = _distances_m(centers, _stretches(lanes, f"{side}_boundaries", line_of), drawn, every)
        halfway_m = (
            _distances_m(
                centers, _stretches(lanes, f"{side}_neighbours", lane_of), centers, to_line_m >= _WIDEST_M
            )
            / 2
        )
        half_m = np.where(
            to_line_m < _WIDEST_M, to_line_m, np.where(halfway_m < _WIDEST_M, halfway_m, _USUAL_M)
        )
        half_m[halfway_m < _NARROWEST_M] = _USUAL_M  # the lanes fork or merge
        sides.append(centers.xy + sign * (np.maximum(half_m, _NARROWEST_M) + _TOLERANCE_M)[:, None] * normals)
    lane = owners(centers.offsets)
    full = shapely.linestrings(np.vstack(sides), indices=np.append(lane, lane + len(lanes)))
    thinned = shapely.simplify(full, _TOLERANCE_M, preserve_topology=False)
    return Ragged(offsets_of(shapely.get_num_coordinates(thinned)), shapely.get_coordinates(thinned))


def _stretches(lanes: Mapping[int, Any], field: str, place_of: Mapping[int, int]) -> np.ndarray:
    """[stretches, 4]: a lane, its first and last vertex, and the place of what lies beside those."""
    rows = [
        (place, stretch.first, stretch.last, place_of[stretch.id])
        for place, lane in enumerate(lanes.values())
        for stretch in getattr(lane, field)
        if stretch.id in place_of
    ]
    return np.array(rows, np.int64).reshape(-1, 4)


@kernel
def _distances_m(centers: Shapes, stretches: np.ndarray, beside: Shapes, wanted: np.ndarray) -> np.ndarray:
    """For each wanted vertex of the centrelines that is within a stretch; for the others, infinite."""
    distances_m = np.full(len(centers.xy), np.inf)
    for lane, first, last, other in stretches:
        start, stop = centers.offsets[lane], centers.offsets[lane + 1]
        for vertex in range(start + max(first, 0), min(start + last + 1, stop)):
            if wanted[vertex]:
                distance_m = nearest_edge(beside, other, centers.xy[vertex, 0], centers.xy[vertex, 1])[2]
                distances_m[vertex] = min(distances_m[vertex], distance_m)
    return distances_m


def neighbour(stretches: Any, own: np.ndarray, centers: Mapping[int, np.ndarray]) -> int | None:
    """The lane that runs the same way beside most of a lane, as that does beside most of it."""
    for stretch in stretches:
        if (other := centers.get(stretch.id)) is None or other is own:
            continue
        first, last, its_first, its_last = stretch.first, stretch.last, stretch.its_first, stretch.its_last
        if not (0 <= first < last < len(own) and 0 <= its_first < its_last < len(other)):
            continue
        shared = min((last - first) / (len(own) - 1), (its_last - its_first) / (len(other) - 1))
        if shared > _LEAST_SHARED and (own[last] - own[first]) @ (other[its_last] - other[its_first]) > 0:
            return int(stretch.id)
    return None
