"""The devkit's lane graph, whose nodes are the segments between the map's own vertices.

`pieces` are the rows of `clipped_centerlines`; segments are numbered through them in order.
"""

import math

import numpy as np

from planner.features.lanes import position_of
from planner.scene.lane_map import Lanes
from planner.scene.scene import LightStatus
from planner.support.kernels import kernel

STATUS_WIDTH = 6
_GREEN, _RED, _UNKNOWN = int(LightStatus.GREEN), int(LightStatus.RED), int(LightStatus.UNKNOWN)
ON_ROUTE, _OFF_ROUTE = 4, 5
_TOUCHING_M = 0.3


@kernel
def _first_segments(pieces: np.ndarray) -> np.ndarray:
    starts = np.zeros(len(pieces) + 1, np.int64)
    for piece in range(len(pieces)):
        starts[piece + 1] = starts[piece] + pieces[piece, 2] - pieces[piece, 1]
    return starts


@kernel
def lane_segments(lanes: Lanes, pieces: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """[segments, 2, 2]: each one's start and end, seen from `origin`."""
    starts, xy = _first_segments(pieces), lanes.centerlines.xy
    segments = np.empty((starts[-1], 2, 2), np.float32)
    cos, sin = math.cos(origin[2]), math.sin(origin[2])
    for piece in range(len(pieces)):
        for segment in range(starts[piece], starts[piece + 1]):
            for end in range(2):
                vertex = pieces[piece, 1] + segment - starts[piece] + end
                x, y = xy[vertex, 0] - origin[0], xy[vertex, 1] - origin[1]
                segments[segment, end, 0], segments[segment, end, 1] = cos * x + sin * y, cos * y - sin * x
    return segments


@kernel
def segment_links(lanes: Lanes, pieces: np.ndarray) -> np.ndarray:
    """[2, links]: along each piece, and on to a successor if clipping has left their ends touching."""
    starts, xy, successors = _first_segments(pieces), lanes.centerlines.xy, lanes.successors
    kept, forks = pieces[:, 0], 0
    for lane in kept:
        forks += successors.offsets[lane + 1] - successors.offsets[lane]
    links, count = np.empty((2, starts[-1] + forks), np.int64), 0
    for piece, lane in enumerate(kept):
        for segment in range(starts[piece], starts[piece + 1] - 1):
            links[0, count], links[1, count] = segment, segment + 1
            count += 1
        for slot in range(successors.offsets[lane], successors.offsets[lane + 1]):
            other = position_of(kept, successors.values[slot])
            end, start = xy[pieces[piece, 2]], xy[pieces[other, 1]]
            if other >= 0 and math.hypot(end[0] - start[0], end[1] - start[1]) < _TOUCHING_M:
                links[0, count], links[1, count] = starts[piece + 1] - 1, starts[other]
                count += 1
    return links[:, :count]


@kernel
def segment_status(
    lanes: Lanes,
    block_ids: np.ndarray,
    pieces: np.ndarray,
    route: np.ndarray,
    light_lane_ids: np.ndarray,
    light_statuses: np.ndarray,
) -> np.ndarray:
    """[segments, STATUS_WIDTH]. Yellow counts as unknown, and the route ends where it first leaves sight."""
    starts, parents = _first_segments(pieces), np.empty(len(pieces), np.int64)
    for piece, lane in enumerate(pieces[:, 0]):
        parents[piece] = block_ids[lanes.block[lane]] if lanes.block[lane] >= 0 else -1
    first = 0
    while first < len(route) and position_of(parents, route[first]) < 0:
        first += 1
    stop = first
    while stop < len(route) and position_of(parents, route[stop]) >= 0:
        stop += 1

    status = np.zeros((starts[-1], STATUS_WIDTH), np.float32)
    for piece, lane in enumerate(pieces[:, 0]):
        colour = _UNKNOWN
        for light in range(len(light_lane_ids) if lanes.is_connector[lane] else 0):
            shown = int(light_statuses[light])
            if light_lane_ids[light] == lanes.id[lane] and colour != _RED and shown in (_GREEN, _RED):
                colour = shown
        side = ON_ROUTE if position_of(route[first:stop], parents[piece]) >= 0 else _OFF_ROUTE
        for segment in range(starts[piece], starts[piece + 1]):
            status[segment, colour] = status[segment, side] = 1
    return status
