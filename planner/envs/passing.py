"""Where a reference line is blocked by what never moves, and how far a vehicle must pull out to pass.

It uses the log's future, so it may shape a reward, but no actor may see it.
"""

import numpy as np

from planner.envs.reference_line import (
    COS,
    FREE_LEFT,
    FREE_RIGHT,
    IN_JUNCTION,
    SIN,
    TO_LIGHT,
    TO_STOP,
    locate,
)
from planner.scene.scene import Objects, Vehicle
from planner.support.kernels import kernel

_STILL_M, _LEAST_FRAMES = 0.8, 50
_CLEARANCE_M, _SWERVE_M, _WIDEST_M = 0.5, 22.0, 3.5
_QUEUE_AT_STOP_M, _QUEUE_AT_LIGHT_M = 30.0, 60.0  # a car that stands so near to one is waiting


def still_boxes(objects: Objects) -> np.ndarray:
    """[boxes, 5]: the x, y, heading, length and width of those that end where they began."""
    _, first, counts = np.unique(objects.track, return_index=True, return_counts=True)
    last = len(objects.track) - 1 - np.unique(objects.track[::-1], return_index=True)[1]
    moved_m = np.hypot(*(objects.position[last] - objects.position[first]).T)
    rows = first[(moved_m < _STILL_M) & (counts >= _LEAST_FRAMES)]
    return np.column_stack([objects.position[rows], objects.heading[rows], objects.size[rows]])


@kernel
def passing_offsets_m(line: np.ndarray, boxes: np.ndarray, vehicle: Vehicle) -> np.ndarray:
    """To the left, for each row. A box is passed on its nearer side, if the road has room there."""
    offsets_m, half_m = np.zeros(len(line)), vehicle.width_m / 2
    for x, y, heading, length_m, width_m in boxes:
        arc_m, left_m, at = locate(line, x, y, 0, len(line))
        row = line[at]
        cos = abs(np.cos(heading) * row[COS] + np.sin(heading) * row[SIN])
        reach_m = (cos * width_m + np.sqrt(abs(1 - cos * cos)) * length_m) / 2 + half_m + _CLEARANCE_M
        is_queueing = row[IN_JUNCTION] or row[TO_STOP] < _QUEUE_AT_STOP_M or row[TO_LIGHT] < _QUEUE_AT_LIGHT_M
        if abs(left_m) >= reach_m or abs(arc_m - at) > 1 or is_queueing:
            continue
        by_left_m = left_m + reach_m if left_m + reach_m + half_m < row[FREE_LEFT] + _CLEARANCE_M else np.inf
        by_right_m = (
            reach_m - left_m if reach_m - left_m + half_m < row[FREE_RIGHT] + _CLEARANCE_M else np.inf
        )
        if min(by_left_m, by_right_m) < _WIDEST_M + _CLEARANCE_M:
            wanted_m = min(by_left_m, _WIDEST_M) if by_left_m < by_right_m else -min(by_right_m, _WIDEST_M)
            for index in range(len(line)):
                apart_m = (
                    abs(index + vehicle.rear_axle_to_center_m - arc_m) - (length_m + vehicle.length_m) / 2
                )
                share = min(max(1 - apart_m / _SWERVE_M, 0.0), 1.0)
                offset_m = wanted_m * share * share * (3 - 2 * share)
                offsets_m[index] = offset_m if abs(offset_m) > abs(offsets_m[index]) else offsets_m[index]
    return offsets_m
