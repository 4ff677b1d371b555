"""Maps that list only lanes, given the blocks and junctions that nuPlan's routes and metrics rest on."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import ArrayLike

from planner.datasets.lane import Lane, as_line, completed, mended
from planner.scene.lane_map import LAST_DRIVABLE_KIND, AreaKind, LaneMap
from planner.scene.map_builder import AreaSpec, BlockSpec, Key, LaneSpec, build_map
from planner.support.errors import InputError, some_of

_OVERLAP_MARGIN_M = 0.25  # lanes drawn side by side stray into each other by less
_ABREAST_M = 2.0  # between centrelines that cars can pass each other on, as in a narrow street
_SEAM_M = 0.05
_SPACING_M = 0.5
_MOST_VERTICES = 2000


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
    lanes, specs = list(map(completed, lanes)), [_area(area) for area in areas]
    if repeated := [lane_id for lane_id, count in Counter(lane.id for lane in lanes).items() if count > 1]:
        raise InputError(f"several lanes have the id {some_of(repeated, 3)}.")
    if dangling := [lane.id for lane in lanes if not all(0 <= at < len(specs) for at in lane.stop_lines)]:
        raise InputError(
            f"lane {dangling[0]}: its stop_lines must be positions among the {len(specs)} areas."
        )
    by_id, notes = {lane.id: lane for lane in lanes}, list(repairs)
    lanes = [mended(lane, by_id, notes) for lane in lanes]
    return network_map(name, lanes, [*specs, *_road_under(lanes, specs)], notes, merged)


def network_map(
    name: str,
    lanes: Sequence[Lane],
    areas: Sequence[AreaSpec],
    repairs: Sequence[str],
    join: Callable[[Any], Any],
) -> LaneMap:
    """Neighbours form a block. Lanes that overlap become connectors, as nuPlan's lanes never overlap.

    The lanes are complete, and `join` makes one shape of several polygons.
    """
    polygons = _polygons(lanes)
    polygon_of_lane = {lane.id: polygon for lane, polygon in zip(lanes, polygons, strict=True)}
    crossing = {lane.id for lane in lanes if lane.in_junction or lane.has_lights}
    crossing |= _overlapping(lanes, polygons)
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
    return replace(build_map(name, lane_specs, blocks, [*areas, *derived], repairs), has_derived_blocks=True)


def _area(given: AreaSpec | tuple[AreaKind, ArrayLike]) -> AreaSpec:
    if isinstance(given, AreaSpec):
        return given
    kind, outline = given
    return AreaSpec(AreaKind(kind), polygon_of(as_line(outline, "an area's outline")))


def _road_under(lanes: Sequence[Lane], areas: Sequence[AreaSpec]) -> list[AreaSpec]:
    """A road segment for each lane on no drivable area: the score's margin of 0.3 m is around those."""
    drivable = shapely.STRtree([area.polygon for area in areas if area.kind <= LAST_DRIVABLE_KIND])
    polygons = _polygons(lanes)
    paved, _ = drivable.query(shapely.point_on_surface(polygons), "intersects")
    bare = shapely.get_parts(np.delete(polygons, paved))
    return [AreaSpec(AreaKind.ROAD_SEGMENT, polygon) for polygon in bare if not polygon.is_empty]


def _polygons(lanes: Sequence[Lane]) -> np.ndarray:
    """As `polygon_of` gives for each outline, all at once."""
    if not lanes:
        return np.empty(0, object)
    rings = [lane.outline for lane in lanes]
    ring = np.arange(len(rings)).repeat(list(map(len, rings)))
    polygons = shapely.polygons(shapely.linearrings(np.concatenate(rings), indices=ring))
    return shapely.make_valid(polygons, method="structure", keep_collapsed=False)


def _overlapping(lanes: Sequence[Lane], polygons: np.ndarray) -> set[int]:
    if all(lane.in_junction is not None for lane in lanes):
        return set()
    cores = shapely.buffer(polygons, -_OVERLAP_MARGIN_M)
    first, second = shapely.STRtree(cores).query(cores, "intersects")
    first, second = first[first != second], second[first != second]
    lines = np.array([shapely.LineString(lane.centerline) for lane in lanes])
    meet = shapely.dwithin(lines[first], lines[second], _ABREAST_M)
    return {lanes[index].id for index in first[meet] if lanes[index].in_junction is None}


def _side_by_side(lanes: Sequence[Lane]) -> list[list[Lane]]:
    group_of = {lane.id: [lane] for lane in lanes}
    for lane in lanes:
        for neighbour in (lane.left, lane.right):
            if neighbour in group_of and group_of[neighbour] is not group_of[lane.id]:
                group = group_of[lane.id] + group_of[neighbour]
                group_of.update({member.id: group for member in group})
    return list({id(group): group for group in group_of.values()}.values())
