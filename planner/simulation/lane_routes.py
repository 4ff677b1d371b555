"""The path of one of IDM's cars: the lanes that it has chosen so far, end to end.

Officially a path is a list of vertices, which is cut at the car and extended whenever it runs short. Each lane gives
all its vertices but the last. Here only the lanes are kept, newest first, and the vertices are read from the map.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from planner.scene.frames import wrap
from planner.scene.lane_map import LaneMap
from planner.scene.path import ARC, COINCIDENT_M, initial_bend, lane_path
from planner.scene.ragged import Ragged
from planner.scene.scene import HEADING, X, Y
from planner.scene.shapes import Shapes
from planner.scoring.corners import among, linked
from planner.simulation.episode import Episode
from planner.support.kernels import inner, kernel

ROUTE_LEGS = 32
LEG = np.dtype(
    [
        ("lane", np.int32),  # or -1
        ("stop", np.int32),  # after the last of the map's vertices that the path has of it
        ("start_m", float),  # on the path
    ]
)


class Roads(NamedTuple):
    """What cars need of the map and of the lights."""

    centerlines: Shapes
    arc_m: np.ndarray
    headings: np.ndarray  # of each vertex of the centrelines
    successors: Ragged
    has_lights: np.ndarray
    waits_for_green: bool
    speed_limit_mps: np.ndarray
    stop_lines: Ragged
    areas: Shapes
    red_lanes: Ragged  # a row a frame
    green_lanes: Ragged

    @classmethod
    def of(cls, episode: Episode, with_headings: bool) -> "Roads":
        lanes = episode.lane_map.lanes
        return cls(
            lanes.centerlines,
            lanes.arc_m,
            _headings(episode.lane_map) if with_headings else np.empty(0),
            lanes.successors,
            lanes.has_lights,
            bool(episode.scene.waits_for_green),
            lanes.speed_limit_mps,
            lanes.stop_lines,
            episode.lane_map.areas.polygons,
            episode.red_lanes,
            episode.green_lanes,
        )


@lru_cache(maxsize=16)
def _headings(lane_map: LaneMap) -> np.ndarray:
    """As `lane_path` has them."""
    lines = lane_map.lanes.centerlines
    edges = np.diff(lines.xy, axis=0, append=lines.xy[-1:])
    headings, ends = np.arctan2(edges[:, 1], edges[:, 0]), lines.offsets[1:] - 1
    headings[ends] = headings[ends - 1]
    return headings


@inner
def start_route(route: np.ndarray, roads: Roads, lane: int) -> None:
    for leg in route:
        leg.lane = -1
    first, stop = roads.centerlines.offsets[lane], _last_edge(roads, lane) + 1
    route[0].lane, route[0].start_m = lane, 0.0
    route[0].stop = stop if stop - first >= 2 else roads.centerlines.offsets[lane + 1]  # a path needs an edge


@inner
def _last_edge(roads: Roads, lane: int) -> int:
    """The vertex at which a lane's last edge of any length starts."""
    first, vertex = roads.centerlines.offsets[lane], roads.centerlines.offsets[lane + 1] - 2
    while vertex > first and roads.arc_m[vertex + 1] - roads.arc_m[vertex] <= COINCIDENT_M:
        vertex -= 1
    return vertex


@inner
def route_end(route: np.ndarray, roads: Roads) -> tuple[float, float]:
    """The arc lengths of the path's last two vertices."""
    newest: Any = route[0]
    leg, vertex = newest, newest.stop - 2
    if vertex < roads.centerlines.offsets[newest.lane]:
        leg, vertex = route[1], route[1].stop - 1
    return leg.start_m + roads.arc_m[vertex], newest.start_m + roads.arc_m[newest.stop - 1]


@kernel
def extend_route(route: np.ndarray, roads: Roads, frame: int, needed_from_m: float) -> bool:
    """Adds the straightest successor that the lights allow, and says whether there was one."""
    if route[-1].lane >= 0 and route[-2].start_m > needed_from_m:
        return False  # only lanes of next to no length fill a route
    best, least = -1, math.inf
    for lane in linked(roads.successors, route[0].lane):
        is_green, is_red = among(linked(roads.green_lanes, frame), lane), is_red_at(roads, lane, frame)
        if is_green if roads.has_lights[lane] and roads.waits_for_green else not is_red:
            bend = initial_bend(lane_path(roads.centerlines, lane))
            if bend < least:
                best, least = lane, bend
    if best < 0:
        return False
    xy, last, first = roads.centerlines.xy, route[0].stop - 1, roads.centerlines.offsets[best]
    start_m = route_end(route, roads)[1] + math.hypot(xy[first, X] - xy[last, X], xy[first, Y] - xy[last, Y])
    for leg in range(len(route) - 1, 0, -1):
        route[leg] = route[leg - 1]
    route[0].lane, route[0].stop, route[0].start_m = best, _last_edge(roads, best) + 1, start_m
    return True


@inner
def is_red_at(roads: Roads, lane: int, frame: int) -> bool:
    return among(linked(roads.red_lanes, frame), lane)


@inner
def legs_from(route: np.ndarray, roads: Roads, from_m: float) -> tuple[int, int]:
    """How many legs reach back to an arc length, and how many vertices they have."""
    legs = vertices = 0
    for leg in route:
        if leg.lane >= 0:
            legs, vertices = legs + 1, vertices + leg.stop - roads.centerlines.offsets[leg.lane]
        if leg.lane < 0 or leg.start_m <= from_m:
            break
    return legs, vertices


@inner
def write_path(route: np.ndarray, roads: Roads, from_m: float, path: np.ndarray) -> int:
    """Writes the path from the last vertex before an arc length, and counts its vertices."""
    xy, arc_m, row, last_heading, last_m = roads.centerlines.xy, roads.arc_m, -1, 0.0, -math.inf
    for index in range(legs_from(route, roads, from_m)[0] - 1, -1, -1):
        leg: Any = route[index]
        first = roads.centerlines.offsets[leg.lane]
        while first + 1 < leg.stop and leg.start_m + arc_m[first + 1] < from_m:
            first += 1
        for vertex in range(first, leg.stop):
            at_m, heading = leg.start_m + arc_m[vertex], roads.headings[vertex]
            if abs(heading - last_heading) > math.pi:
                heading = last_heading + wrap(heading - last_heading)
            row += at_m - last_m > COINCIDENT_M  # or else it replaces the vertex before
            path[row, X], path[row, Y] = xy[vertex, X], xy[vertex, Y]
            path[row, HEADING], path[row, ARC] = last_heading, last_m = heading, at_m
    return row + 1
