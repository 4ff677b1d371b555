"""nuplan-devkit's map queries, on a LaneMap's arrays. Results are indices, in the order of the devkit's."""

import math
from functools import cached_property

import numpy as np
import shapely

from planner.scene.lane_map import LAST_DRIVABLE_KIND, AreaKind, LaneMap, StopLineType
from planner.scene.shapes import (
    Shapes,
    contains,
    line_touches_square,
    locate,
    near,
    nearest_edge,
    polygon_touches_square,
)
from planner.support.kernels import kernel, leaf

_AREA_LAYERS = {
    "INTERSECTION": AreaKind.INTERSECTION,
    "STOP_LINE": AreaKind.STOP_LINE,
    "CROSSWALK": AreaKind.CROSSWALK,
    "WALKWAYS": AreaKind.WALKWAY,
    "CARPARK_AREA": AreaKind.CAR_PARK,
}


class Layer:
    """Some of a map's lanes, blocks or areas.

    A connector has a line as well as a polygon. Only `containing` and `polygon` use the latter, as in the devkit.
    """

    def __init__(
        self, ids: np.ndarray, is_member: np.ndarray, polygons: Shapes, lines: Shapes | None = None
    ) -> None:
        self._ids, self._is_member, self._polygons = ids, is_member, polygons
        self._is_lines, self._outlines = lines is not None, polygons if lines is None else lines
        self.members = np.flatnonzero(is_member)

    def id_of(self, index: int) -> str:
        """An area that its reader derived has no id, and gets a negative one."""
        return str(self._ids[index] if self._ids[index] != -1 else -1 - index)

    def find(self, object_id: object) -> int | None:
        return self._index_of_id.get(str(object_id))

    @cached_property
    def _index_of_id(self) -> dict[str, int]:
        return {self.id_of(index): index for index in self.members[::-1].tolist()}

    def containing(self, x: float, y: float) -> list[int]:
        return _containing(self._polygons, self._is_member, float(x), float(y)).tolist()

    def holds(self, x: float, y: float) -> bool:
        """For lines, whether the point is exactly on one, and at neither of its ends."""
        if not self._is_lines:
            return bool(self.containing(x, y))
        lines = (shapely.LineString(self._outlines.vertices(index)) for index in self.touching(x, y, 1e-6))
        return any(shapely.contains_xy(line, x, y) for line in lines)

    def touching(self, x: float, y: float, half_side_m: float) -> list[int]:
        """Those that reach a square around the point."""
        square = float(x), float(y), float(half_side_m)
        return _touching(self._outlines, self._is_member, self._is_lines, *square).tolist()

    def distances(self, x: float, y: float) -> np.ndarray:
        """To each of `members`."""
        return _distances(self._outlines, self.members, self._is_lines, float(x), float(y))

    def nearest(self, x: float, y: float) -> tuple[int, float] | None:
        distances = self.distances(x, y)
        if not len(distances):
            return None
        # Shapes that share a corner tie, and the devkit takes the first after NumPy 1.23's unstable sort.
        # Later versions keep that sort for long doubles alone.
        first = np.argsort(distances.astype(np.longdouble))[0]
        return int(self.members[first]), float(distances[first])

    def polygon(self, index: int) -> shapely.Geometry:
        vertices = self._polygons.vertices(index)
        parts: list[list[np.ndarray]] = []  # each a shell and its holes
        for piece in np.split(vertices, np.flatnonzero(np.isnan(vertices[:, 0]))):
            ring = piece[~np.isnan(piece[:, 0])]
            if parts and _is_hole(ring, parts[-1]):
                parts[-1].append(ring)
            else:
                parts.append([ring])
        polygons = [shapely.Polygon(shell, holes) for shell, *holes in parts]
        return polygons[0] if len(polygons) == 1 else shapely.MultiPolygon(polygons)


def _is_hole(ring: np.ndarray, part: list[np.ndarray]) -> bool:
    return bool(shapely.Polygon(part[0], part[1:]).covers(shapely.Polygon(ring)))


def layers_of(lane_map: LaneMap) -> dict[str, Layer]:
    """By the names of the devkit's SemanticMapLayer."""
    lanes, blocks, areas = lane_map.lanes, lane_map.blocks, lane_map.areas
    is_turn_stop = (areas.kind == AreaKind.STOP_LINE) & (areas.stop_line_type == StopLineType.TURN_STOP)
    among_areas = {name: areas.kind == kind for name, kind in _AREA_LAYERS.items()}
    among_areas |= {"DRIVABLE_AREA": areas.kind <= LAST_DRIVABLE_KIND, "TURN_STOP": is_turn_stop}
    # Only nuPlan's connectors have lines of their own.
    lines = None if np.array_equal(lanes.outlines.xy, lanes.polygons.xy, equal_nan=True) else lanes.outlines
    return {
        "LANE": Layer(lanes.id, ~lanes.is_connector, lanes.polygons),
        "LANE_CONNECTOR": Layer(lanes.id, lanes.is_connector.copy(), lanes.polygons, lines),
        "ROADBLOCK": Layer(blocks.id, ~blocks.is_connector, blocks.polygons),
        "ROADBLOCK_CONNECTOR": Layer(blocks.id, blocks.is_connector.copy(), blocks.polygons),
        **{name: Layer(areas.id, is_member, areas.polygons) for name, is_member in among_areas.items()},
    }


def lane_number(lane_map: LaneMap, lane: int) -> int:
    """The map's own, or else its place in its block, counted from 1 at the left as in nuPlan."""
    lanes = lane_map.lanes
    if lanes.number[lane] >= 0:
        return int(lanes.number[lane])
    passed = {lane}
    while (lane := int(lanes.left[lane])) >= 0 and lane not in passed:
        passed.add(lane)
    return len(passed)


def line_id(lane_map: LaneMap, lane: int, line: str) -> str:
    """The map's own, or else one that neighbours share, which is how the devkit tells that they are."""
    lanes = lane_map.lanes
    if (own := lanes.line_id[lane, ("centerline", "left_boundary", "right_boundary").index(line)]) >= 0:
        return str(own)
    if line == "left_boundary" and lanes.left[lane] >= 0:
        lane, line = lanes.left[lane], "right_boundary"
    return f"{lanes.id[lane]}/{line}"


def block_intersection(lane_map: LaneMap, block: int) -> int | None:
    """The area that the map names for a roadblock connector, or else the one that its lanes cross."""
    if (named := int(lane_map.blocks.intersection[block])) >= 0:
        return named
    crossed = map(lane_map.intersection, lane_map.blocks.lanes.row(block).tolist())
    return next((area for area in crossed if area is not None), None)


def vertex_poses(line: np.ndarray) -> np.ndarray:
    """[vertices, 3]. A vertex's heading points to the next, and the last repeats the one before."""
    steps = np.diff(line, axis=0)
    headings = np.arctan2(steps[:, 1], steps[:, 0])
    return np.column_stack([line, np.append(headings, headings[-1])])


@kernel
def _containing(shapes: Shapes, is_member: np.ndarray, x: float, y: float) -> np.ndarray:
    close = near(shapes, x, y, 0.0)
    found = np.zeros(len(close), np.bool_)
    for slot, index in enumerate(close):
        found[slot] = is_member[index] and contains(shapes, index, x, y)
    return close[found]


@kernel
def _touching(
    shapes: Shapes, is_member: np.ndarray, is_lines: bool, x: float, y: float, half_side: float
) -> np.ndarray:
    close = near(shapes, x, y, half_side)
    found = np.zeros(len(close), np.bool_)
    for slot, index in enumerate(close):
        if is_member[index] and is_lines:
            found[slot] = line_touches_square(shapes, index, x, y, half_side)
        elif is_member[index]:
            found[slot] = polygon_touches_square(shapes, index, x, y, half_side)
    return close[found]


@kernel
def _distances(shapes: Shapes, members: np.ndarray, is_lines: bool, x: float, y: float) -> np.ndarray:
    distances = np.empty(len(members))
    for slot, index in enumerate(members):
        is_inside = not is_lines and locate(shapes, index, x, y) >= 0
        distances[slot] = 0.0 if is_inside else _outline_distance(shapes, index, x, y)
    return distances


@leaf
def _outline_distance(shapes: Shapes, index: int, x: float, y: float) -> float:
    """Rounded as Shapely rounds it, so that the same shapes tie."""
    edge, share, distance = nearest_edge(shapes, index, x, y)
    if not 0 < share < 1:
        return distance
    xy = shapes.xy
    dx, dy = xy[edge + 1, 0] - xy[edge, 0], xy[edge + 1, 1] - xy[edge, 1]
    squared = dx * dx + dy * dy
    return abs(((xy[edge, 1] - y) * dx - (xy[edge, 0] - x) * dy) / squared) * math.sqrt(squared)
