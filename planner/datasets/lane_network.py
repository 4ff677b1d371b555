"""Maps that list only lanes, given the blocks and junctions that nuPlan's routes and metrics rest on."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import ArrayLike

from planner.datasets.repair import lane_id_of
from planner.scene.boundaries import left_normals
from planner.scene.lane_map import AreaKind, LaneMap
from planner.scene.map_builder import AreaSpec, BlockSpec, Key, LaneSpec, build_map
from planner.scene.ragged import offsets_of, owners
from planner.scene.shapes import Shapes
from planner.support.errors import InputError, some_of

_OVERLAP_MARGIN_M = 0.25  # lanes drawn side by side stray into each other by less
_SEAM_M = 0.05
_SPACING_M = 0.5
_MOST_VERTICES = 2000
_LONGEST_EDGE_M = 4.0
_CLEARLY_M = 10.0  # more than the ends of a loop or a skewed lane can mislead by
_SWAPPED_M2 = 5.0
_FURTHEST_M = 1e8


@dataclass
class Lane:
    """A lane of a map. Lines are [vertices, 2] in metres and in driving direction, and links are ids."""

    id: int
    centerline: np.ndarray
    _: KW_ONLY
    successors: Sequence[int] = ()
    left: int | None = None  # the neighbour that runs the same way
    right: int | None = None
    left_boundary: np.ndarray | None = None
    right_boundary: np.ndarray | None = None
    width_m: float = 3.5  # for a boundary that is not given
    speed_limit_mps: float = np.nan
    has_lights: bool = False
    in_junction: bool | None = None  # by default, whether it overlaps another lane
    stop_lines: list[int] = field(default_factory=list)  # positions in the map's list of areas

    def __post_init__(self) -> None:
        if isinstance(self.successors, str) or not isinstance(self.successors, Iterable):
            raise InputError(
                f"lane {self.id}: its successors must be a list of ids, not {self.successors!r}."
            )
        self.id, self.successors = lane_id_of(self.id), [lane_id_of(lane) for lane in self.successors]
        self.left, self.right = (
            None if lane is None else lane_id_of(lane) for lane in (self.left, self.right)
        )
        self.centerline = line = _dense(_line(self.centerline, f"lane {self.id}: its centerline"))
        if not 0 < self.width_m < math.inf:
            raise InputError(f"lane {self.id}: its width_m must be positive, not {self.width_m}.")
        for key, side in (("left_boundary", 1), ("right_boundary", -1)):
            if (given := getattr(self, key)) is None:
                given = line + side * self.width_m / 2 * left_normals(Shapes.from_list([line]))
            setattr(self, key, given := _line(given, f"lane {self.id}: its {key}", may_be_a_point=True))
            if _runs_against(given, line):
                raise InputError(f"lane {self.id}: its {key} runs against its centerline. Reverse one.")

    @property
    def outline(self) -> np.ndarray:
        return np.concatenate([self.left_boundary, self.right_boundary[::-1]])  # type: ignore[index]

    @cached_property
    def polygon(self) -> shapely.Geometry:
        return polygon_of(self.outline)


def _line(given: Any, what: str, may_be_a_point: bool = False) -> np.ndarray:
    try:
        xy = np.asarray(given, np.float64)
    except (TypeError, ValueError):
        xy = np.empty(0)
    if not (xy.shape[1:] == (2,) and is_line(xy, may_be_a_point)):
        raise InputError(f"{what} must be two or more different points, as finite [vertices, 2].")
    return xy


def is_line(points: np.ndarray, may_be_a_point: bool = False) -> bool:
    """Whether they are finite, and not all at one place."""
    if not (len(points) > 1 and np.vdot(points, points) < len(points) * _FURTHEST_M**2):
        return False
    return bool(may_be_a_point or points[0, 0] != points[-1, 0] or (points[:, :2] != points[0, :2]).any())


def _runs_against(line: np.ndarray, other: np.ndarray) -> bool:
    start, end, its_start, its_end = (
        line[0].tolist(),
        line[-1].tolist(),
        other[0].tolist(),
        other[-1].tolist(),
    )
    turned_m = math.dist(start, its_end) + math.dist(end, its_start)
    return math.dist(start, its_start) + math.dist(end, its_end) > turned_m + _CLEARLY_M


def _dense(line: np.ndarray) -> np.ndarray:
    """nuPlan's queries and planners look for a lane's vertices, so a long edge gets more."""
    steps = line[1:] - line[:-1]
    lengths_m = np.hypot(steps[:, 0], steps[:, 1])
    if lengths_m.max() <= _LONGEST_EDGE_M:
        return line
    counts = np.where(lengths_m > _LONGEST_EDGE_M, np.ceil(lengths_m).clip(max=_MOST_VERTICES), 1).astype(int)
    edge = owners(offsets := offsets_of(counts))
    share = (np.arange(len(edge)) - offsets[edge]) / counts[edge]
    return np.vstack([line[edge] + share[:, None] * steps[edge], line[-1]])


def polygon_of(ring: np.ndarray) -> shapely.Geometry:
    """The area within an outline, even one that crosses itself. It may be empty."""
    if len(ring) < 3:
        return shapely.Polygon()
    return shapely.make_valid(shapely.Polygon(ring), method="structure", keep_collapsed=False)


def midline(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Halfway between two borders that run the same way, at equal shares of their lengths."""
    borders = [shapely.LineString(left), shapely.LineString(right)]
    steps = min(math.ceil(shapely.length(borders).mean() / _SPACING_M), _MOST_VERTICES)
    shares = np.linspace(0.0, 1.0, steps + 1)
    points = [shapely.line_interpolate_point(border, shares, normalized=True) for border in borders]
    return np.mean([shapely.get_coordinates(side) for side in points], axis=0)


def merged(polygons: Sequence[shapely.Geometry]) -> shapely.Geometry:
    """The union of some polygons, with the seams between them closed."""
    grown = shapely.union_all(_grown(polygons))
    return shapely.union_all([_grown(grown, -_SEAM_M), *polygons]).simplify(1e-3)


def _grown(geometry: Any, by_m: float = _SEAM_M) -> Any:
    # A mitred corner of a sliver can cross the outline.
    return shapely.make_valid(shapely.buffer(geometry, by_m, join_style="mitre"))


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Names the map whose shapes are too tangled to be joined."""
    try:
        yield
    except shapely.errors.GEOSException as error:
        raise InputError(f"{path}: damaged; its shapes cannot be joined ({error}).") from error


def build_lane_map(
    name: str,
    lanes: Iterable[Lane],
    areas: Iterable[AreaSpec | tuple[AreaKind, ArrayLike]] = (),
    repairs: Sequence[str] = (),
) -> LaneMap:
    """A map from its lanes, and from other areas, each an `AreaKind` and an outline. `repairs` are your notes."""
    lanes, specs = list(lanes), [_area(area) for area in areas]
    if repeated := [lane_id for lane_id, count in Counter(lane.id for lane in lanes).items() if count > 1]:
        raise InputError(f"several lanes have the id {some_of(repeated, 3)}.")
    if dangling := [lane.id for lane in lanes if not all(0 <= at < len(specs) for at in lane.stop_lines)]:
        raise InputError(
            f"lane {dangling[0]}: its stop_lines must be positions among the {len(specs)} areas."
        )
    by_id, notes = {lane.id: lane for lane in lanes}, list(repairs)
    return network_map(name, [_mended(lane, by_id, notes) for lane in lanes], specs, notes, merged)


def _mended(lane: Lane, lanes: Mapping[int, Lane], notes: list[str]) -> Lane:
    for side in ("left", "right"):
        if (other := lanes.get(getattr(lane, side))) and _runs_against(other.centerline, lane.centerline):
            notes.append(f"lane {other.id} runs against lane {lane.id}, and is not taken as its neighbour")
            lane = replace(lane, **{side: None})  # type: ignore[arg-type]
    x, y = (lane.outline - lane.centerline[0]).T
    if x @ np.roll(y, -1) - y @ np.roll(x, -1) > 2 * _SWAPPED_M2:  # the outline is anticlockwise
        notes.append(f"lane {lane.id} has its left boundary on its right, and they were swapped")
        lane = replace(lane, left_boundary=lane.right_boundary, right_boundary=lane.left_boundary)
    return lane


def network_map(
    name: str,
    lanes: Sequence[Lane],
    areas: Sequence[AreaSpec],
    repairs: Sequence[str],
    join: Callable[[Any], Any],
) -> LaneMap:
    """Neighbours form a block. Lanes that overlap become connectors, as nuPlan's lanes never overlap.

    `join` makes one shape of several polygons.
    """
    polygon_of_lane = dict(zip((lane.id for lane in lanes), polygons := _polygons(lanes), strict=True))
    crossing = {lane.id for lane in lanes if lane.in_junction or lane.has_lights} | _overlapping(
        lanes, polygons
    )
    groups = _side_by_side(lanes)
    block_of = {
        lane.id: (group[0].id, any(m.id in crossing for m in group)) for group in groups for lane in group
    }

    def key(lane_id: int) -> Key:
        return lane_id, lane_id in block_of and block_of[lane_id][1]

    lane_specs = [
        LaneSpec(
            lane.id,
            lane.centerline,
            polygon_of_lane[lane.id],
            is_connector=block_of[lane.id][1],
            block=block_of[lane.id],
            successors=[key(successor) for successor in lane.successors],
            left=None if lane.left is None else key(lane.left),
            right=None if lane.right is None else key(lane.right),
            speed_limit_mps=lane.speed_limit_mps,
            has_lights=lane.has_lights,
            stop_lines=lane.stop_lines,
            left_boundary=lane.left_boundary,
            right_boundary=lane.right_boundary,
        )
        for lane in lanes
    ]
    blocks = [
        BlockSpec(
            group[0].id,
            join([polygon_of_lane[lane.id] for lane in group])
            if len(group) > 1
            else polygon_of_lane[group[0].id],
            block_of[group[0].id][1],
            [block_of[successor] for lane in group for successor in lane.successors if successor in block_of],
        )
        for group in groups
    ]
    junctions = shapely.get_parts(join([block.polygon for block in blocks if block.is_connector]))
    derived = [AreaSpec(AreaKind.INTERSECTION, junction) for junction in junctions if not junction.is_empty]
    return build_map(name, lane_specs, blocks, [*areas, *derived], repairs)


def _area(given: AreaSpec | tuple[AreaKind, ArrayLike]) -> AreaSpec:
    if isinstance(given, AreaSpec):
        return given
    kind, outline = given
    return AreaSpec(AreaKind(kind), polygon_of(_line(outline, "an area's outline")))


def _polygons(lanes: Sequence[Lane]) -> np.ndarray:
    """Each one's `polygon`, all at once."""
    if not lanes:
        return np.empty(0, object)
    rings = Shapes.from_list([lane.outline for lane in lanes])
    polygons = shapely.polygons(shapely.linearrings(rings.xy, indices=owners(rings.offsets)))
    return shapely.make_valid(polygons, method="structure", keep_collapsed=False)


def _overlapping(lanes: Sequence[Lane], polygons: np.ndarray) -> set[int]:
    if all(lane.in_junction is not None for lane in lanes):
        return set()
    cores = shapely.buffer(polygons, -_OVERLAP_MARGIN_M)
    first, second = shapely.STRtree(cores).query(cores, "intersects")
    return {lanes[index].id for index in first[first != second] if lanes[index].in_junction is None}


def _side_by_side(lanes: Sequence[Lane]) -> list[list[Lane]]:
    group_of = {lane.id: [lane] for lane in lanes}
    for lane in lanes:
        for neighbour in (lane.left, lane.right):
            if neighbour in group_of and group_of[neighbour] is not group_of[lane.id]:
                group = group_of[lane.id] + group_of[neighbour]
                group_of.update({member.id: group for member in group})
    return list({id(group): group for group in group_of.values()}.values())
