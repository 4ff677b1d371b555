"""Lanes and crosswalks as centre, left and right lines of evenly spaced points."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from planner.features.lanes import TIE_M
from planner.scene.lane_map import AreaKind, LaneMap
from planner.support.kernels import kernel, leaf

_MAPS_KEPT = 64


class MapLines(NamedTuple):
    """A row for each lane of a map, and then for each crosswalk."""

    points: np.ndarray  # float64 [rows, 3, pieces + 1, 2], in the world
    reach_m: np.ndarray  # [rows]: no point of the centre line is further from its first
    id: np.ndarray  # int64 [rows]


@lru_cache(_MAPS_KEPT)
def map_lines(lane_map: LaneMap, pieces: int) -> MapLines:
    lanes, areas, centres = lane_map.lanes, lane_map.areas, lane_map.lanes.centerlines
    crosswalks = np.flatnonzero(areas.kind == AreaKind.CROSSWALK)
    points = np.empty((len(lanes.id) + len(crosswalks), 3, pieces + 1, 2))
    points[: len(lanes.id), 0] = _resampled(centres.offsets, centres.xy, pieces)
    points[: len(lanes.id), 1:] = _resampled(*lane_map.boundaries, pieces).reshape(-1, 2, pieces + 1, 2)
    for row, area in enumerate(crosswalks.tolist(), len(lanes.id)):
        points[row] = _crosswalk_lines(areas.polygons.vertices(area), pieces)
    reach_m = np.linalg.norm(points[:, 0] - points[:, 0, :1], axis=-1).max(axis=1)
    return MapLines(points, reach_m, np.append(lanes.id, areas.id[crosswalks]))


@kernel
def _resampled(offsets: np.ndarray, xy: np.ndarray, pieces: int) -> np.ndarray:
    """[lines, pieces + 1, 2], evenly spaced along each line."""
    points = np.empty((len(offsets) - 1, pieces + 1, 2))
    for line in range(len(points)):
        vertices = xy[offsets[line] : offsets[line + 1]]
        arcs_m = np.zeros(len(vertices))
        for vertex in range(1, len(vertices)):
            dx, dy = (
                vertices[vertex, 0] - vertices[vertex - 1, 0],
                vertices[vertex, 1] - vertices[vertex - 1, 1],
            )
            arcs_m[vertex] = arcs_m[vertex - 1] + math.hypot(dx, dy)
        low = 0
        for point in range(pieces + 1):
            arc_m = arcs_m[-1] * point / pieces
            while low + 2 < len(vertices) and arcs_m[low + 1] <= arc_m:
                low += 1
            high = min(low + 1, len(vertices) - 1)
            share = (
                (arc_m - arcs_m[low]) / (arcs_m[high] - arcs_m[low]) if arcs_m[high] > arcs_m[low] else 0.0
            )
            for axis in range(2):
                points[line, point, axis] = vertices[low, axis] + share * (
                    vertices[high, axis] - vertices[low, axis]
                )
    return points


def _crosswalk_lines(vertices: np.ndarray, pieces: int) -> np.ndarray:
    """Along the longer sides of the smallest rectangle around it that lies along one of its edges."""
    corners = vertices[np.isfinite(vertices[:, 0])] @ np.array([1, 1j])
    edges = np.diff(corners)
    turns = np.exp(1j * np.angle(edges[edges != 0])) if edges.any() else np.ones(1, complex)
    turns = np.append(turns, turns * 1j)
    local = (corners - corners[0]) / turns[:, None]
    length, width = np.ptp(local.real, axis=1), np.ptp(local.imag, axis=1)
    areas = np.where(length >= width - TIE_M, length * width, np.inf)
    best = np.argmax(areas <= areas.min() + 1e-4)  # the first of equals, wherever the map lies
    along, (right, left) = local[best].real, np.sort(local[best].imag)[[0, -1]]
    lines = np.linspace(along.min(), along.max(), pieces + 1) + 1j * np.array(
        [[(left + right) / 2], [left], [right]]
    )
    world = corners[0] + lines * turns[best]
    return np.stack([world.real, world.imag], axis=-1)


@leaf
def _is_near(lines: MapLines, row: int, x: float, y: float, radius_m: float) -> bool:
    centre = lines.points[row, 0]
    if (centre[0, 0] - x) ** 2 + (centre[0, 1] - y) ** 2 > (radius_m + lines.reach_m[row]) ** 2:
        return False
    found = False
    for point in range(len(centre)):
        found |= (centre[point, 0] - x) ** 2 + (centre[point, 1] - y) ** 2 <= (radius_m + TIE_M) ** 2
    return found


@kernel
def count_lines(lines: MapLines, points: np.ndarray, radius_m: float) -> np.ndarray:
    """How many rows `lines_near` gives at each point."""
    counts = np.zeros(len(points), np.int32)
    for index in range(len(points)):
        for row in range(len(lines.id)):
            counts[index] += _is_near(lines, row, points[index, 0], points[index, 1], radius_m)
    return counts


@kernel
def lines_near(lines: MapLines, origin: np.ndarray, radius_m: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows with a centre point within the radius of a pose, and their points as seen from it."""
    rows, count = np.empty(len(lines.id), np.int64), 0
    for row in range(len(rows)):
        rows[count] = row
        count += _is_near(lines, row, origin[0], origin[1], radius_m)
    local = np.empty((count, 3, lines.points.shape[2], 2), np.float32)
    cos, sin = math.cos(origin[2]), math.sin(origin[2])
    for index in range(count):
        for side in range(3):
            points = lines.points[rows[index], side]
            for point in range(len(points)):
                x, y = points[point, 0] - origin[0], points[point, 1] - origin[1]
                local[index, side, point, 0], local[index, side, point, 1] = (
                    cos * x + sin * y,
                    cos * y - sin * x,
                )
    return rows[:count], local
