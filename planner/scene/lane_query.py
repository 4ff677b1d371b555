"""nuPlan's query for the lanes around a point."""

import numpy as np

from planner.scene.lane_map import Lanes
from planner.scene.shapes import contains, line_touches_square, near
from planner.support.kernels import kernel


@kernel
def clipped_centerlines(lanes: Lanes, x: float, y: float, radius_m: float) -> np.ndarray:
    """[lanes, 3]: each lane with more than two vertices near a point, its first such vertex, and its last."""
    close = near(lanes.outlines, x, y, radius_m)
    xy, offsets = lanes.centerlines.xy, lanes.centerlines.offsets
    found = np.empty((len(close), 3), np.int64)
    count = 0
    for lane in close:
        first = last = -1
        for vertex in range(offsets[lane], offsets[lane + 1]):
            if (xy[vertex, 0] - x) ** 2 + (xy[vertex, 1] - y) ** 2 <= radius_m**2:
                first, last = vertex if first < 0 else first, vertex
        if last - first >= 2 and (
            line_touches_square(lanes.outlines, lane, x, y, radius_m)
            or (not lanes.is_connector[lane] and contains(lanes.outlines, lane, x, y))
        ):
            found[count, 0], found[count, 1], found[count, 2] = lane, first, last
            count += 1
    return found[:count]
