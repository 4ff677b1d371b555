"""The reference line, which runs along the route. Observations and actions are in its Frenet frame.

It is a float64 table with a row for every metre, so a row's index is its arc length. It comes from the map, the route
and the ego's first pose alone.
"""

import math

import numpy as np

from planner.envs.road_width import road_widths
from planner.envs.route import REACH_M, Leg, lanes_beyond, legs_along
from planner.scene.lane_map import LaneMap, StopLineType
from planner.scene.path import ARC, lane_path, piece, project
from planner.scene.scene import HEADING, X, Y
from planner.scene.shapes import Shapes
from planner.scoring.corners import LaneGraph
from planner.scoring.lanes import AreaShapes, in_intersection
from planner.scoring.road import limit_mps
from planner.scoring.rules import HALF_WIDTH_M, SAME_WAY_COS, sign_lines
from planner.support.kernels import inner, leaf

# After X, Y and the unwrapped HEADING. The distances are to the next such place, and infinite without one.
COS, SIN, FREE_LEFT, FREE_RIGHT, IN_JUNCTION, LIMIT, TO_END, TO_STOP, IS_STOP_SIGN, TO_LIGHT, LIGHT = range(
    3, 14
)
# The stop signs that the rules know, and whether a lane that runs the same way lies on each side.
TO_SIGN, LANE_LEFT, LANE_RIGHT = range(14, 17)
START = 25  # the row of the ego's first pose; those before it locate the traffic behind
AHEAD_M = 80  # how far the reference line runs on past the route's end

_CHANGE_M, _EASY_CHANGE_M = 20.0, 45.0  # the length of a lane change
_SMOOTHING = np.array([1, 4, 6, 4, 1]) / 16
_STRIDE = 7


def reference_line(
    lane_map: LaneMap, block_ids: np.ndarray, pose: np.ndarray, goal: np.ndarray | None = None
) -> np.ndarray:
    """Without a usable route it follows the ego's lane, or off all lanes its heading.

    With a `goal` it heads for the goal's lane, and changes lanes gently where they are long enough.
    """
    legs = legs_along(lane_map, block_ids, pose, goal)
    beyond = lanes_beyond(lane_map, legs[-1].lane, AHEAD_M) if legs else []
    longest_change_m = _CHANGE_M if goal is None else _EASY_CHANGE_M
    xy, lanes = _polyline(lane_map, [*legs, *(Leg(lane, False) for lane in beyond)], pose, longest_change_m)
    line = np.zeros((len(xy), LANE_RIGHT + 1))
    line[:, : Y + 1] = xy
    line[:, HEADING] = np.unwrap(np.arctan2(*np.gradient(xy, axis=0).T[::-1]))
    line[:, COS], line[:, SIN] = np.cos(line[:, HEADING]), np.sin(line[:, HEADING])
    line[:, IN_JUNCTION] = in_intersection(lane_map, xy)
    line[:, LIMIT] = np.inf
    line[:, TO_END] = len(xy) - 1 - AHEAD_M - np.arange(len(xy))
    line[:, TO_STOP] = line[:, TO_LIGHT] = np.inf
    _measure_widths(lane_map.lanes.polygons, AreaShapes.of(lane_map), line)
    _mark_signs(sign_lines(lane_map), line)
    for column, neighbours in ((LANE_LEFT, lane_map.lanes.left), (LANE_RIGHT, lane_map.lanes.right)):
        line[lanes >= 0, column] = neighbours[lanes[lanes >= 0]] >= 0
    for first in np.flatnonzero(np.diff(lanes, prepend=-1) * (lanes >= 0))[::-1].tolist():
        _mark_lane(lane_map, int(lanes[first]), first, line)
    graph = LaneGraph.of(lane_map)
    for lane in set(lanes.tolist()) - {-1}:
        line[lanes == lane, LIMIT] = limit_mps(graph, np.array([lane], np.int32))
    return line


def _polyline(
    lane_map: LaneMap, legs: list[Leg], pose: np.ndarray, longest_change_m: float
) -> tuple[np.ndarray, np.ndarray]:
    """Points a metre apart, and the lane of each or -1."""
    paths: list[tuple[int, np.ndarray]] = []
    entries: list[np.ndarray] = []  # where each path would have begun without a lane change
    for lane, is_change in legs:
        path = lane_path(lane_map.lanes.centerlines, lane)
        if is_change:
            paths.pop()
        if is_change or not paths:
            path = piece(path, project(path, *(entries[-1] if is_change else pose[:2])), math.inf)
        if not is_change:
            entries.append(path[0, :2])
        paths.append((lane, path))
    if not paths:
        paths, entries = [(-1, np.array([[*pose[:3], 0.0]]))], [pose[:2]]

    xy = np.concatenate([path[:, :2] for _, path in paths])
    starts_m = np.cumsum([0.0, *(path[-1, ARC] - path[0, ARC] for _, path in paths)])
    arcs_m = np.concatenate(
        [path[:, ARC] - path[0, ARC] + at for (_, path), at in zip(paths, starts_m, strict=False)]
    )
    owner = np.repeat(np.arange(len(paths)), [len(path) for _, path in paths])
    for index, ((_, path), entry) in enumerate(zip(paths, entries, strict=True)):
        change_m = min(max(0.7 * (starts_m[index + 1] - starts_m[index]), _CHANGE_M), longest_change_m)
        left = np.clip(1 - (arcs_m - starts_m[index]) / change_m, 0, 1) * (owner >= index)
        xy += (left * left * (3 - 2 * left))[:, None] * (entry - path[0, :2])

    first, last = (
        np.array([math.cos(angle), math.sin(angle)]) for angle in (paths[0][1][0, 2], paths[-1][1][-1, 2])
    )
    margin = len(_SMOOTHING)
    xy = np.vstack([xy[0] - (START + margin) * first, xy, xy[-1] + (AHEAD_M + margin) * last])
    arcs_m = np.cumsum([-START - margin, *np.hypot(*np.diff(xy, axis=0).T)])
    marks_m = np.arange(-START - margin // 2, min(int(arcs_m[-2]), REACH_M) + AHEAD_M + margin // 2 + 1)
    points = [np.convolve(np.interp(marks_m, arcs_m, axis), _SMOOTHING, "valid") for axis in xy.T]
    lanes = np.array([*(lane for lane, _ in paths), -1])[[0, *owner, -1]]
    return np.column_stack(points), lanes[arcs_m.searchsorted(marks_m[margin // 2 : -(margin // 2)])]


def _mark_lane(lane_map: LaneMap, lane: int, first: int, line: np.ndarray) -> None:
    """Notes the light and the stop lines of the lane that starts at a row."""
    rows = np.arange(len(line))
    if lane_map.lanes.has_lights[lane] and first:
        line[:first, TO_LIGHT], line[:first, LIGHT] = first - rows[:first], lane
    for area in lane_map.stop_lines(lane).tolist():
        x, y = np.nanmean(lane_map.areas.polygons.vertices(area), axis=0)
        ahead_m = _arc_near(line, x, y, first) - rows
        nearest = (ahead_m >= 0) & (ahead_m < line[:, TO_STOP])
        line[nearest, TO_STOP] = ahead_m[nearest]
        line[nearest, IS_STOP_SIGN] = lane_map.areas.stop_line_type[area] == StopLineType.STOP_SIGN


@leaf
def _mark_signs(signs: np.ndarray, line: np.ndarray) -> None:
    line[-1, TO_SIGN] = math.inf
    for index in range(len(line) - 2, -1, -1):
        row = line[index]
        row[TO_SIGN] = line[index + 1, TO_SIGN] + 1
        for sign in signs:
            ahead_m, left_m, _ = relative_to(line, index, sign.x, sign.y)
            is_same_way = sign.cos * row[COS] + sign.sin * row[SIN] > SAME_WAY_COS
            if 0 <= ahead_m - index < 1.2 and abs(left_m) < HALF_WIDTH_M and is_same_way:
                row[TO_SIGN] = ahead_m - index


@leaf
def _measure_widths(lanes: Shapes, areas: AreaShapes, line: np.ndarray) -> None:
    for row in line:
        row[FREE_LEFT], row[FREE_RIGHT] = road_widths(lanes, areas, (row[X], row[Y], row[COS], row[SIN]))


@inner
def locate(line: np.ndarray, x: float, y: float, first: int, stop: int) -> tuple[float, float, int]:
    """A point's arc length, its offset to the left, and the nearest row. Only rows `first` to `stop` are searched."""
    stop = min(max(stop, 1), len(line))
    first = min(max(first, 0), stop - 1)
    best, least, coarse = first, math.inf, line[first:stop:_STRIDE]
    for index in range(len(coarse)):
        squared = (coarse[index, X] - x) ** 2 + (coarse[index, Y] - y) ** 2
        is_nearer = squared < least
        best, least = first + index * _STRIDE if is_nearer else best, squared if is_nearer else least
    ahead_m = (x - line[best, X]) * line[best, COS] + (y - line[best, Y]) * line[best, SIN]
    row = int(best + min(max(ahead_m, -_STRIDE / 2), _STRIDE / 2) + 0.5)
    return relative_to(line, min(max(row, first), stop - 1), x, y)


@leaf
def _arc_near(line: np.ndarray, x: float, y: float, row: int) -> float:
    return locate(line, x, y, max(row - START, 0), row + AHEAD_M)[0]


@leaf
def locate_ego(line: np.ndarray, state: np.ndarray, last_arc_m: float) -> tuple[float, float, int]:
    """It is looked for near its last arc length, as a reference line may pass the same spot twice."""
    return locate(line, state[X], state[Y], int(last_arc_m) - 10, int(last_arc_m) + 30)


@leaf
def relative_to(line: np.ndarray, row: int, x: float, y: float) -> tuple[float, float, int]:
    """What `locate` gives, if the nearest row is known."""
    dx, dy, cos, sin = x - line[row, X], y - line[row, Y], line[row, COS], line[row, SIN]
    return row + dx * cos + dy * sin, dy * cos - dx * sin, row


@leaf
def lane_columns(side: float) -> tuple[int, int]:
    """Those that say whether there is a lane to the left and the right, or with -1 the other way round."""
    return (LANE_LEFT, LANE_RIGHT) if side > 0 else (LANE_RIGHT, LANE_LEFT)


@leaf
def to_sign_m(line: np.ndarray, arc_m: float) -> float:
    """The distance from an arc length to the next stop sign."""
    for row in range(min(max(int(arc_m), 0), len(line)), min(int(arc_m) + 3, len(line))):
        if row + line[row, TO_SIGN] > arc_m:
            return row + line[row, TO_SIGN] - arc_m
    return math.inf


@leaf
def value_at(line: np.ndarray, arc_m: float, column: int) -> float:
    arc_m = min(max(arc_m, 0.0), len(line) - 1.0)
    row = min(int(arc_m), len(line) - 2)
    return line[row, column] + (arc_m - row) * (line[row + 1, column] - line[row, column])


@leaf
def point_at(line: np.ndarray, arc_m: float, left_m: float) -> tuple[float, float]:
    """The inverse of `locate`. Past its ends the reference line runs straight on."""
    row = nearest_row(line, arc_m)
    ahead_m, cos, sin = arc_m - row, line[row, COS], line[row, SIN]
    return line[row, X] + ahead_m * cos - left_m * sin, line[row, Y] + ahead_m * sin + left_m * cos


@leaf
def nearest_row(line: np.ndarray, arc_m: float) -> int:
    return min(max(int(arc_m + 0.5), 0), len(line) - 1)
