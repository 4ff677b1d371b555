"""The polygons near the ego that PDM takes for the road, and where a box stands on them."""

from typing import NamedTuple

import numpy as np

from planner.scene.boxes import Box, corner
from planner.scene.lane_map import AreaKind, LaneMap
from planner.scene.shapes import Shapes, candidates_at, contains, near, polygon_touches_square
from planner.support.kernels import kernel, leaf

_INTERSECTION = int(AreaKind.INTERSECTION)


class LocalMap(NamedTuple):
    """Queries reorder its lists, moving the polygon that they find to the front."""

    lane_polygons: Shapes
    area_polygons: Shapes
    area_kinds: np.ndarray
    lanes: np.ndarray  # int64, of the blocks in reach
    route_lanes: np.ndarray  # int64, those of them that are on the route
    car_parks: np.ndarray  # int64, into the areas

    @classmethod
    def around(
        cls, lane_map: LaneMap, on_route: np.ndarray, x: float, y: float, reach_m: float
    ) -> "LocalMap":
        blocks, areas = lane_map.blocks, lane_map.areas
        in_reach = _touching_square(blocks.polygons, near(blocks.polygons, x, y, reach_m), x, y, reach_m)
        lanes = blocks.lanes.take(in_reach).values
        close = near(areas.polygons, x, y, reach_m)
        close = close[areas.kind[close] == int(AreaKind.CAR_PARK)]
        car_parks = _touching_square(areas.polygons, close, x, y, reach_m)
        route_lanes = lanes[on_route[lanes]]
        return cls(lane_map.lanes.polygons, areas.polygons, areas.kind, lanes, route_lanes, car_parks)


@kernel
def _touching_square(
    polygons: Shapes, members: np.ndarray, x: float, y: float, half_side: float
) -> np.ndarray:
    count = 0
    for member in members:
        if polygon_touches_square(polygons, member, x, y, half_side):
            members[count] = member
            count += 1
    return members[:count]


@leaf
def _in_any(polygons: Shapes, members: np.ndarray, x: float, y: float) -> bool:
    bounds = polygons.bounds
    for place, member in enumerate(members):
        in_bounds = bounds[member, 0] < x < bounds[member, 2] and bounds[member, 1] < y < bounds[member, 3]
        if in_bounds and contains(polygons, member, x, y):
            for earlier in range(place, 0, -1):
                members[earlier] = members[earlier - 1]
            members[0] = member
            return True
    return False


@leaf
def is_off_road(road: LocalMap, box: Box) -> bool:
    for index in range(4):
        x, y = corner(box, index)
        if not (
            _in_any(road.lane_polygons, road.lanes, x, y) or _in_any(road.area_polygons, road.car_parks, x, y)
        ):
            return True
    return False


@leaf
def is_off_route(road: LocalMap, box: Box) -> bool:
    return not _in_any(road.lane_polygons, road.route_lanes, box.x, box.y)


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


@leaf
def is_in_intersection(road: LocalMap, x: float, y: float) -> bool:
    polygons, inside = road.area_polygons, False
    first, stop = candidates_at(polygons, x, y)
    for area in polygons.cells.values[first:stop]:
        inside = inside or (road.area_kinds[area] == _INTERSECTION and contains(polygons, area, x, y))
    return inside
