"""The polygons near the ego that PDM takes for the road, and where a box stands on them."""

from typing import NamedTuple

import numpy as np

from planner.scene.boxes import Box, corner
from planner.scene.lane_map import AreaKind, LaneMap
from planner.scene.ragged import Ragged
from planner.scene.shapes import Shapes, contains, near, polygon_touches_square
from planner.scoring.corners import linked
from planner.support.kernels import inner, kernel, leaf

_CAR_PARK = int(AreaKind.CAR_PARK)


class LocalMap(NamedTuple):
    lane_polygons: Shapes
    area_polygons: Shapes
    area_kinds: np.ndarray
    lanes: np.ndarray  # int64, of the blocks in reach
    route_lanes: np.ndarray  # int64, those of them that are on the route
    car_parks: np.ndarray  # int64, into the areas


# A map's lane polygons, area polygons and kinds, block polygons and blocks' lanes, and a mask of the route's lanes.
Roads = tuple[Shapes, Shapes, np.ndarray, Shapes, Ragged, np.ndarray]


def roads_of(lane_map: LaneMap, on_route: np.ndarray) -> Roads:
    blocks, areas = lane_map.blocks, lane_map.areas
    return lane_map.lanes.polygons, areas.polygons, areas.kind, blocks.polygons, blocks.lanes, on_route


@kernel
def local_map(roads: Roads, x: float, y: float, reach_m: float) -> LocalMap:
    lane_polygons, areas, kinds, blocks, lanes_of, on_route = roads
    lanes = [
        lane
        for block in near(blocks, x, y, reach_m)
        if polygon_touches_square(blocks, block, x, y, reach_m)
        for lane in linked(lanes_of, block)
    ]
    route_lanes = [lane for lane in lanes if on_route[lane]]
    car_parks = [
        area
        for area in near(areas, x, y, reach_m)
        if kinds[area] == _CAR_PARK and polygon_touches_square(areas, area, x, y, reach_m)
    ]
    return LocalMap(lane_polygons, areas, kinds, np.array(lanes), np.array(route_lanes), np.array(car_parks))


@inner
def holder(polygons: Shapes, members: np.ndarray, x: float, y: float, likeliest: int) -> int:
    """One of some polygons that contains a point, or -1. It tries `likeliest` first, unless that is -1."""
    if likeliest >= 0 and contains(polygons, likeliest, x, y):
        return likeliest
    bounds = polygons.bounds
    for member in members:
        in_bounds = bounds[member, 0] < x < bounds[member, 2] and bounds[member, 1] < y < bounds[member, 3]
        if in_bounds and member != likeliest and contains(polygons, member, x, y):
            return member
    return -1


@leaf
def is_out_of_lane(road: LocalMap, box: Box) -> bool:
    """Whether a box is astride polygons or off the road: either way, no one polygon has all its corners."""
    return not (
        _one_holds(road.lane_polygons, road.lanes, box) or _one_holds(road.area_polygons, road.car_parks, box)
    )


@leaf
def _one_holds(polygons: Shapes, members: np.ndarray, box: Box) -> bool:
    for member in members:
        for index in range(4):
            x, y = corner(box, index)
            if not contains(polygons, member, x, y):
                break
        else:
            return True
    return False
