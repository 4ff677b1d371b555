"""Maps that list only lanes, given the blocks and junctions that nuPlan's routes and metrics rest on."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from planner.scene.lane_map import AreaKind, LaneMap
from planner.scene.map_builder import AreaSpec, BlockSpec, Key, LaneSpec, build_map
from planner.support.errors import InputError

_OVERLAP_MARGIN_M = 0.25  # lanes drawn side by side stray into each other by less
_SEAM_M = 0.05
_SPACING_M = 0.5
_MOST_VERTICES = 2000


@dataclass
class Lane:
    """Links are ids. `stop_lines` are positions in the list of areas."""

    id: int
    centerline: np.ndarray
    polygon: shapely.Geometry
    successors: list[int] = field(default_factory=list)
    left: int | None = None
    right: int | None = None
    in_junction: bool = False
    speed_limit_mps: float = np.nan
    stop_lines: list[int] = field(default_factory=list)
    left_boundary: np.ndarray | None = None  # in driving direction; derived, unless given
    right_boundary: np.ndarray | None = None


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


def network_map(
    name: str, lanes: Sequence[Lane], areas: Sequence[AreaSpec], repairs: Sequence[str]
) -> LaneMap:
    """Neighbours form a block. Lanes that overlap become connectors, as nuPlan's lanes never overlap."""
    crossing = {lane.id for lane in lanes if lane.in_junction} | _overlapping(lanes)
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
            lane.polygon,
            is_connector=block_of[lane.id][1],
            block=block_of[lane.id],
            successors=[key(successor) for successor in lane.successors],
            left=None if lane.left is None else key(lane.left),
            right=None if lane.right is None else key(lane.right),
            speed_limit_mps=lane.speed_limit_mps,
            stop_lines=lane.stop_lines,
            left_boundary=lane.left_boundary,
            right_boundary=lane.right_boundary,
        )
        for lane in lanes
    ]
    blocks = [
        BlockSpec(
            group[0].id,
            merged([lane.polygon for lane in group]) if len(group) > 1 else group[0].polygon,
            block_of[group[0].id][1],
            [block_of[successor] for lane in group for successor in lane.successors if successor in block_of],
        )
        for group in groups
    ]
    junctions = shapely.get_parts(merged([block.polygon for block in blocks if block.is_connector]))
    derived = [AreaSpec(AreaKind.INTERSECTION, junction) for junction in junctions if not junction.is_empty]
    return build_map(name, lane_specs, blocks, [*areas, *derived], repairs)


def _overlapping(lanes: Sequence[Lane]) -> set[int]:
    cores = shapely.buffer(np.array([lane.polygon for lane in lanes], object), -_OVERLAP_MARGIN_M)
    first, second = shapely.STRtree(cores).query(cores, "intersects")
    return {lanes[index].id for index in first[first != second]}


def _side_by_side(lanes: Sequence[Lane]) -> list[list[Lane]]:
    group_of = {lane.id: [lane] for lane in lanes}
    for lane in lanes:
        for neighbour in (lane.left, lane.right):
            if neighbour in group_of and group_of[neighbour] is not group_of[lane.id]:
                group = group_of[lane.id] + group_of[neighbour]
                group_of.update({member.id: group for member in group})
    return list({id(group): group for group in group_of.values()}.values())
