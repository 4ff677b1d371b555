"""Turns a reader's description of lanes, blocks and areas into a LaneMap."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import shapely

from planner.scene.boundaries import derived_boundaries
from planner.scene.lane_map import AreaKind, Areas, Blocks, LaneMap, Lanes, StopLineType
from planner.scene.ragged import Ragged, offsets_of
from planner.scene.shapes import Shapes

# A lane or block is named by its id and by whether it is a connector, since nuPlan numbers those apart.
Key = tuple[int, bool]


@dataclass
class LaneSpec:
    id: int
    centerline: np.ndarray  # [vertices, 2]
    polygon: shapely.Geometry
    is_connector: bool = False
    block: Key | None = None
    successors: list[Key] = field(default_factory=list)
    left: Key | None = None
    right: Key | None = None
    speed_limit_mps: float = np.nan
    has_lights: bool = False
    stop_lines: list[int] = field(default_factory=list)  # positions in the list of areas
    outline: shapely.Geometry | None = None  # the polygon, unless given
    left_boundary: np.ndarray | None = None  # [vertices, 2] in driving direction; derived, unless given
    right_boundary: np.ndarray | None = None
    number: int = -1
    line_ids: tuple[int, ...] = (-1, -1, -1)  # of the centreline, and the left and right boundary


@dataclass
class BlockSpec:
    id: int
    polygon: shapely.Geometry
    is_connector: bool = False
    successors: list[Key] = field(default_factory=list)
    intersection: int = -1  # a position in the list of areas


class AreaSpec(NamedTuple):
    kind: AreaKind
    polygon: shapely.Geometry
    id: int = -1
    stop_line_type: StopLineType = StopLineType.UNKNOWN


def build_map(
    name: str,
    lanes: Sequence[LaneSpec] = (),
    blocks: Sequence[BlockSpec] = (),
    areas: Sequence[AreaSpec | tuple[AreaKind, shapely.Geometry]] = (),
    repairs: Sequence[str] = (),
) -> LaneMap:
    """Links to what is not in the map are dropped, and named in the map's `repairs`."""
    notes = list(repairs)
    lanes = sorted(lanes, key=lambda lane: lane.is_connector)
    blocks = sorted(blocks, key=lambda block: block.is_connector)
    lane_of, block_of = _Finder("lane", lanes, notes), _Finder("block", blocks, notes)

    centerlines = Shapes.from_list([lane.centerline for lane in lanes])
    steps_m = np.linalg.norm(np.diff(centerlines.xy, axis=0, prepend=0.0), axis=1)
    steps_m[centerlines.offsets[:-1]] = 0.0
    polygons = _shapes([lane.polygon for lane in lanes])
    has_outlines = any(lane.outline is not None for lane in lanes)
    block = np.array([block_of(lane.block, f"lane {lane.id}") for lane in lanes], np.int64)
    built_lanes = Lanes(
        np.array([lane.id for lane in lanes], np.int64),
        np.array([lane.is_connector for lane in lanes], bool),
        block,
        np.array([lane.number for lane in lanes], np.int64),
        np.array([lane.line_ids for lane in lanes], np.int64).reshape(-1, 3),
        np.array([lane.speed_limit_mps for lane in lanes], np.float64),
        np.array([lane.has_lights for lane in lanes], bool),
        np.array([lane_of(lane.left, f"lane {lane.id}") for lane in lanes], np.int64),
        np.array([lane_of(lane.right, f"lane {lane.id}") for lane in lanes], np.int64),
        *lane_of.links(),
        Ragged.from_rows([lane.stop_lines for lane in lanes]),
        centerlines,
        np.concatenate([steps.cumsum() for steps in np.split(steps_m, centerlines.offsets[1:-1])]),
        polygons,
        _shapes([lane.polygon if lane.outline is None else lane.outline for lane in lanes])
        if has_outlines
        else polygons,
    )
    built_blocks = Blocks(
        np.array([block.id for block in blocks], np.int64),
        np.array([block.is_connector for block in blocks], bool),
        Ragged.from_pairs(block[block >= 0], np.flatnonzero(block >= 0), len(blocks)),
        *block_of.links(),
        _shapes([block.polygon for block in blocks]),
        np.array([block.intersection for block in blocks], np.int64),
    )
    built_areas = _areas([AreaSpec(*area) for area in areas])
    return LaneMap(
        name, built_lanes, built_blocks, built_areas, _boundaries(lanes, built_lanes), tuple(notes)
    )


def _areas(areas: Sequence[AreaSpec]) -> Areas:
    return Areas(
        np.array([area.kind for area in areas], np.int64),
        _shapes([area.polygon for area in areas]),
        np.array([area.id for area in areas], np.int64),
        np.array([area.stop_line_type for area in areas], np.int64),
    )


def _boundaries(specs: Sequence[LaneSpec], lanes: Lanes) -> Ragged:
    lines: list[Any] = [line for lane in specs for line in (lane.left_boundary, lane.right_boundary)]
    if any(line is None for line in lines):
        derived = derived_boundaries(lanes.centerlines, lanes.polygons)
        lines = [derived.row(row) if line is None else line for row, line in enumerate(lines)]
    return Ragged(offsets_of([len(line) for line in lines]), np.concatenate([np.empty((0, 2)), *lines]))


class _Finder:
    """Resolves keys to positions, noting those that dangle."""

    def __init__(self, noun: str, specs: Sequence[LaneSpec | BlockSpec], notes: list[str]) -> None:
        self.noun, self.specs, self.notes = noun, specs, notes
        self.position: dict[Hashable, int] = {(spec.id, spec.is_connector): i for i, spec in enumerate(specs)}

    def __call__(self, key: Key | None, source: str) -> int:
        if key is not None and key not in self.position:
            self.notes.append(f"{source} links to {self.noun} {key[0]}, which is not in the map")
        return self.position.get(key, -1)

    def links(self) -> tuple[Ragged, Ragged]:
        """Successors and predecessors, each in map order."""
        rows = [{self(key, f"{self.noun} {spec.id}") for key in spec.successors} for spec in self.specs]
        successors = Ragged.from_rows([sorted(row - {-1}) for row in rows])
        return successors, Ragged.from_pairs(successors.values, successors.owners(), len(rows))


def _shapes(geometries: Sequence[shapely.Geometry]) -> Shapes:
    """A polygon's rings, with a row of NaN between them; or a line's vertices."""
    shapes = np.array(geometries, object)
    parts, shape_of_part = shapely.get_parts(shapes, return_index=True)
    rings, part_of_ring = shapely.get_rings(parts, return_index=True)
    without = np.setdiff1d(np.arange(len(shapes)), shape_of_part[part_of_ring])
    shape = np.append(shape_of_part[part_of_ring], without)
    order = shape.argsort(kind="stable")
    shape, lines = shape[order], np.append(rings, shapes[without])[order]
    counts, has_gap = shapely.get_num_coordinates(lines), np.diff(shape, prepend=-1) == 0
    xy = np.insert(shapely.get_coordinates(lines), offsets_of(counts)[:-1][has_gap], np.nan, axis=0)
    return Shapes.from_flat(
        offsets_of(np.bincount(shape, counts + has_gap, len(shapes)).astype(np.int64)), xy
    )
