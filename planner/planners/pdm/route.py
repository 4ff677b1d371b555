"""Mends a logged route so that it starts at the ego, has no gaps and does not cross itself."""

import math
from collections.abc import Collection
from itertools import pairwise

import numpy as np

from planner.planners.routing import levels
from planner.scene.frames import wrap
from planner.scene.lane_map import LaneMap
from planner.scene.ragged import Ragged
from planner.scene.scene import HEADING, X, Y
from planner.scene.shapes import Shapes, near, polygon_distance, polygon_touches_square
from planner.support.kernels import leaf

_REACH_M = 1.0
_FITS_WITHIN_M, _FITS_WITHIN_RAD = 3.0, math.pi / 4
_BACKWARD_DEPTH, _FORWARD_DEPTH = 15, 30
_LOOP_OVERLAP_M2 = 1.0


def repair_route(lane_map: LaneMap, block_ids: np.ndarray, pose: np.ndarray) -> list[int]:
    """The map's blocks for a route of ids, from the rear axle's `pose` on. Unknown ids are passed over."""
    blocks = lane_map.blocks
    route = [block for block in dict.fromkeys(lane_map.route_blocks(block_ids).tolist()) if block >= 0]
    if not route:
        return []
    candidates = _start_candidates(lane_map, route, pose)
    start = min(candidates, key=candidates.__getitem__)
    if start not in route:
        if chain := _search(blocks.predecessors, route[0], candidates, _BACKWARD_DEPTH):
            route = chain[:0:-1] + route
        elif chain := _search(blocks.successors, start, route[:3], _FORWARD_DEPTH):
            route = chain + route[route.index(chain[-1]) + 1 :]
    linked = route[:1]
    for block, following in pairwise(route):
        linked += [*_search(blocks.successors, block, [following], _FORWARD_DEPTH)[1:-1], following]
    return list(dict.fromkeys(_until_first_loop(lane_map, linked)))


@leaf
def offset_from_lane(centerlines: Shapes, lane: int, pose: np.ndarray) -> tuple[float, float]:
    """The distance to a lane's nearest vertex, and the unsigned angle to its heading there."""
    xy, stop = centerlines.xy, centerlines.offsets[lane + 1]
    edge, least = 0, math.inf
    for i in range(centerlines.offsets[lane], stop):
        squared = (xy[i, 0] - pose[X]) ** 2 + (xy[i, 1] - pose[Y]) ** 2
        if squared < least:
            edge, least = min(i, stop - 2), squared
    heading = math.atan2(xy[edge + 1, 1] - xy[edge, 1], xy[edge + 1, 0] - xy[edge, 0])
    return math.sqrt(least), abs(wrap(heading - pose[HEADING]))


def _start_candidates(lane_map: LaneMap, route: list[int], pose: np.ndarray) -> dict[int, float]:
    """The blocks that the ego may be on, each with the distance to its lanes."""
    fitting, others = {}, {}
    for block in _blocks_around(lane_map, pose[X], pose[Y]):
        lanes = lane_map.blocks.lanes.row(block)
        offsets = [offset_from_lane(lane_map.lanes.centerlines, lane, pose) for lane in lanes]
        others[block] = min((distance for distance, _ in offsets), default=math.inf)
        if close := [d for d, angle in offsets if d < _FITS_WITHIN_M and angle < _FITS_WITHIN_RAD]:
            fitting[block] = min(close)
    return {block: distance for block, distance in fitting.items() if block in route} or fitting or others


def _blocks_around(lane_map: LaneMap, x: float, y: float) -> list[int]:
    polygons, is_connector = lane_map.blocks.polygons, lane_map.blocks.is_connector
    close = near(polygons, x, y, _REACH_M).tolist()
    return [block for block in close if polygon_touches_square(polygons, block, x, y, _REACH_M)] or [
        min(np.flatnonzero(layer).tolist(), key=lambda block: polygon_distance(polygons, block, x, y))
        for layer in (~is_connector, is_connector)
        if layer.any()
    ]


def _search(links: Ragged, start: int, targets: Collection[int], depth: int) -> list[int]:
    """The chain from `start` to the first target found, both included; empty without one."""
    for level in levels(start, lambda block: links.row(block).tolist(), depth):
        for block, chain in level.chains.items():
            if block in targets:
                return chain
    return []


def _until_first_loop(lane_map: LaneMap, route: list[int]) -> list[int]:
    crossed: list[int] = []
    for place, block in enumerate(route):
        if lane_map.blocks.is_connector[block]:
            # Where junctions are made of several connectors in a row, the route is not back at one of them.
            in_a_row = place > 0 and lane_map.blocks.is_connector[route[place - 1]]
            continues = in_a_row and route[place - 1] in lane_map.blocks.predecessors.row(block)
            earlier = crossed[:-1] if continues else crossed
            if any(_overlap(lane_map.blocks.polygons, block, other) for other in earlier):
                return route[:place]
            crossed.append(block)
    return route


def _overlap(polygons: Shapes, a: int, b: int) -> bool:
    bounds_a, bounds_b = polygons.bounds[a].tolist(), polygons.bounds[b].tolist()
    width, height = (min(bounds_a[i + 2], bounds_b[i + 2]) - max(bounds_a[i], bounds_b[i]) for i in (0, 1))
    if width <= 0 or width * height <= _LOOP_OVERLAP_M2:
        return False
    import shapely  # few routes get this far, and it is slow to import

    def region(block: int) -> shapely.Geometry:
        vertices = polygons.vertices(block)
        parts = np.split(vertices, np.flatnonzero(np.isnan(vertices[:, 0])))
        rings = [part[np.isfinite(part[:, 0])] for part in parts]
        return shapely.make_valid(shapely.MultiPolygon([(ring, []) for ring in rings if len(ring) > 3]))

    return region(a).intersection(region(b)).area > _LOOP_OVERLAP_M2
