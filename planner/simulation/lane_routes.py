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

ROUTE_LEGS = 64  # a car looks no further ahead than this many lanes
LEG = np.dtype(
    [
        ("lane", np.int32),  # or -1
        ("stop", np.int32),  # after the last of its corners that the path has
        ("start_m", float),  # on the path
        ("cut_m", float),  # how far its first corner has moved on; only that of a first lane of one edge does
    ]
)
_STRAIGHT_RAD = 1e-10
_NO_CORNERS = Ragged.from_rows([]), np.empty(0)


class Roads(NamedTuple):
    """What cars need of the map and of the lights."""

    centerlines: Shapes
    arc_m: np.ndarray
    corners: Ragged  # for each lane, the vertices of its centreline that shape a path
    headings: np.ndarray  # of each of those
    successors: Ragged
    has_lights: np.ndarray
    waits_for_green: bool
    speed_limit_mps: np.ndarray
    stop_lines: Ragged
    areas: Shapes
    red_lanes: Ragged  # a row a frame
    green_lanes: Ragged

    @classmethod
    def of(cls, episode: Episode, has_cars: bool) -> "Roads":
        lanes = episode.lane_map.lanes
        corners, headings = _corners(episode.lane_map) if has_cars else _NO_CORNERS
        return cls(
            lanes.centerlines,
            lanes.arc_m,
            corners,
            headings,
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
def _corners(lane_map: LaneMap) -> tuple[Ragged, np.ndarray]:
    """Without the vertices that coincide with the next, and those within a straight, which change no pose."""
    lines, arc_m = lane_map.lanes.centerlines, lane_map.lanes.arc_m
    edges, is_last = np.diff(lines.xy, axis=0, append=lines.xy[-1:]), np.zeros(len(arc_m), bool)
    headings, is_last[lines.offsets[1:] - 1] = np.arctan2(edges[:, 1], edges[:, 0]), True
    headings[is_last] = headings[lines.offsets[1:] - 2]
    is_kept = is_last | (np.diff(arc_m, append=np.inf) > COINCIDENT_M)
    kept_of_lane = np.add.reduceat(is_kept, lines.offsets[:-1], dtype=int)
    is_kept[lines.offsets[:-1][kept_of_lane < 2]] = True  # a lane of no length
    kept = np.flatnonzero(is_kept)
    turns = np.abs(np.diff(headings[kept], prepend=np.inf)) > _STRAIGHT_RAD
    at_ends = np.any([np.roll(is_last[kept], shift) for shift in (1, 0, -1, -2)], axis=0)
    kept = kept[at_ends | turns | np.roll(turns, -1)]
    return Ragged(np.searchsorted(kept, lines.offsets), kept), headings[kept]


@inner
def start_route(route: np.ndarray, roads: Roads, lane: int) -> None:
    for leg in route:
        leg.lane = -1
    first, stop = roads.corners.offsets[lane], roads.corners.offsets[lane + 1]
    route[0].lane, route[0].start_m, route[0].cut_m = lane, 0.0, 0.0
    route[0].stop = max(stop - 1, first + 2)  # a path needs an edge


@inner
def _arc_m(roads: Roads, leg: Any, corner: int) -> float:
    return leg.start_m + max(roads.arc_m[roads.corners.values[corner]], leg.cut_m)


@inner
def route_end(route: np.ndarray, roads: Roads) -> tuple[float, float]:
    """The arc lengths of the path's last two vertices."""
    newest: Any = route[0]
    leg, corner = newest, newest.stop - 2
    if corner < roads.corners.offsets[newest.lane]:
        leg, corner = route[1], route[1].stop - 1
    return _arc_m(roads, leg, corner), _arc_m(roads, newest, newest.stop - 1)


@kernel
def extend_route(route: np.ndarray, roads: Roads, frame: int, cut_m: float, needed_from_m: float) -> bool:
    """Adds the straightest successor that the lights allow, and says whether there was one."""
    if route[-1].lane >= 0 and route[-2].start_m > needed_from_m:
        return False
    best, least = -1, math.inf
    for lane in linked(roads.successors, route[0].lane):
        is_green, is_red = among(linked(roads.green_lanes, frame), lane), is_red_at(roads, lane, frame)
        if is_green if roads.has_lights[lane] and roads.waits_for_green else not is_red:
            bend = initial_bend(lane_path(roads.centerlines, lane))
            if bend < least:
                best, least = lane, bend
    if best < 0:
        return False
    xy, newest, end_m = roads.centerlines.xy, route[0], route_end(route, roads)[1]
    last, first = roads.corners.values[newest.stop - 1], roads.centerlines.offsets[best]
    gap_m = math.hypot(xy[first, X] - xy[last, X], xy[first, Y] - xy[last, Y])
    if gap_m <= COINCIDENT_M:  # the new lane's first corner takes the last one's place, with another heading
        newest.stop -= 1
        is_one_edge = route[1].lane < 0 and newest.stop == roads.corners.offsets[newest.lane] + 1
        newest.cut_m = cut_m if is_one_edge else 0.0
    for leg in range(len(route) - 1 if newest.stop > roads.corners.offsets[newest.lane] else 0, 0, -1):
        route[leg] = route[leg - 1]
    newest.lane, newest.stop = best, roads.corners.offsets[best + 1] - 1
    newest.start_m, newest.cut_m = end_m + gap_m, 0.0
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
            legs, vertices = legs + 1, vertices + leg.stop - roads.corners.offsets[leg.lane]
        if leg.lane < 0 or (leg.start_m <= from_m and vertices >= 2):
            break
    return legs, vertices


@inner
def write_path(route: np.ndarray, roads: Roads, from_m: float, path: np.ndarray) -> int:
    """Writes the path from the last vertex before an arc length, and counts its vertices."""
    xy, row, last_heading = roads.centerlines.xy, 0, 0.0
    for index in range(legs_from(route, roads, from_m)[0] - 1, -1, -1):
        leg: Any = route[index]
        first = roads.corners.offsets[leg.lane]
        while first + 1 < leg.stop and _arc_m(roads, leg, first + 1) < from_m:
            first += 1
        for corner in range(first, leg.stop):
            vertex, heading = roads.corners.values[corner], roads.headings[corner]
            if abs(heading - last_heading) > math.pi:
                heading = last_heading + wrap(heading - last_heading)
            path[row, X], path[row, Y] = xy[vertex, X], xy[vertex, Y]
            path[row, HEADING], path[row, ARC] = heading, _arc_m(roads, leg, corner)
            row, last_heading = row + 1, heading
        if leg.cut_m:
            path[0, X] += leg.cut_m * math.cos(last_heading)
            path[0, Y] += leg.cut_m * math.sin(last_heading)
    return row
