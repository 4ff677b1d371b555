"""Where a reference line is blocked by what never moves, and how far a vehicle must pull out to pass.

It uses the log's future, so it may shape a reward or teach, but no actor may see it.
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
)
from planner.scene.curves import ease
from planner.scene.lane_map import LaneMap
from planner.scene.scene import HEADING, Objects, Vehicle, X, Y

_STILL_M, _LEAST_FRAMES = 0.8, 50
_CLEARANCE_M, _SWERVE_M, _WIDEST_M, _NEXT_LANE_M = 0.7, 24.0, 3.5, 3.2
_QUEUEING_M = 14.0  # a car that stands so near behind a stop line, or behind one that waits, is waiting


def still_boxes(objects: Objects) -> np.ndarray:
    """[boxes, 5]: the x, y, heading, length and width of those that end where they began."""
    _, first, counts = np.unique(objects.track, return_index=True, return_counts=True)
    last = len(objects.track) - 1 - np.unique(objects.track[::-1], return_index=True)[1]
    moved_m = np.hypot(*(objects.position[last] - objects.position[first]).T)
    rows = first[(moved_m < _STILL_M) & (counts >= _LEAST_FRAMES)]
    return np.column_stack([objects.position[rows], objects.heading[rows], objects.size[rows]])


def passing_offsets_m(lane_map: LaneMap, line: np.ndarray, boxes: np.ndarray, vehicle: Vehicle) -> np.ndarray:
    """To the left, for each row. A box is passed on the side that has a lane, or else on its nearer one."""
    offsets_m, rows = np.zeros(len(line)), np.arange(len(line))
    points, directions = line[:, X] + 1j * line[:, Y], line[:, COS] + 1j * line[:, SIN]
    centers = boxes[:, X] + 1j * boxes[:, Y]
    nearest = np.abs(points[:, None] - centers).argmin(axis=0)
    seen, turn_rad = (
        (centers - points[nearest]) / directions[nearest],
        boxes[:, HEADING] - line[nearest, HEADING],
    )
    length_m, width_m = boxes[:, HEADING + 1 :].T
    reach_m = (np.abs(np.cos(turn_rad)) * width_m + np.abs(np.sin(turn_rad)) * length_m + vehicle.width_m) / 2
    in_way, queue_m = np.flatnonzero(np.abs(seen) < reach_m + _CLEARANCE_M), np.inf
    for box in in_way[np.argsort(-nearest[in_way])].tolist():
        row, left_m = nearest[box], seen[box].imag
        if (
            line[row, IN_JUNCTION]
            or min(line[row, TO_STOP], line[row, TO_LIGHT], queue_m - row) < _QUEUEING_M
        ):
            queue_m = row
            continue
        beside = {side: points[row] + 1j * directions[row] * side * _NEXT_LANE_M for side in (1, -1)}
        sides = [side for side, point in beside.items() if lane_map.lanes_at(point.real, point.imag)]
        wanted_m = min((left_m + side * (reach_m[box] + _CLEARANCE_M) for side in sides or beside), key=abs)
        if (
            abs(wanted_m) + vehicle.width_m / 2
            < line[row, FREE_LEFT if wanted_m > 0 else FREE_RIGHT] + _CLEARANCE_M
        ):
            apart_m = (
                np.abs(rows + vehicle.rear_axle_to_center_m - row) - (length_m[box] + vehicle.length_m) / 2
            )
            swerve_m = np.clip(wanted_m, -_WIDEST_M, _WIDEST_M) * ease(1 - apart_m / _SWERVE_M)
            offsets_m = np.where(np.abs(swerve_m) > np.abs(offsets_m), swerve_m, offsets_m)
    return offsets_m
