"""A road map as flat, read-only arrays. Links are indices into these arrays; ids are the dataset's own."""

from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from planner.scene.ragged import Ragged, index_of
from planner.scene.shapes import Shapes, contains, near, nearest_edge
from planner.support.arrays import Arrays, flatten, map_arrays, save_arrays, unflatten
from planner.support.errors import InputError
from planner.support.files import check_version

FORMAT_VERSION = 1


class AreaKind(IntEnum):
    ROAD_SEGMENT = 0
    INTERSECTION = 1
    GENERIC_DRIVABLE = 2
    CAR_PARK = 3
    CROSSWALK = 4
    STOP_LINE = 5


LAST_DRIVABLE_KIND = int(AreaKind.CAR_PARK)


class Lanes(NamedTuple):
    """Lanes, then the connectors that cross junctions, each in the order of the source file."""

    id: np.ndarray  # int64 [lanes]
    is_connector: np.ndarray  # bool [lanes]
    block: np.ndarray  # int64 [lanes], or -1
    speed_limit_mps: np.ndarray  # float64 [lanes]; NaN without one
    has_lights: np.ndarray  # bool [lanes]
    left: np.ndarray  # int64 [lanes], the neighbour that runs the same way, or -1
    right: np.ndarray
    successors: Ragged
    predecessors: Ragged
    stop_lines: Ragged  # into the areas
    centerlines: Shapes  # in driving direction, with the stored vertices
    arc_m: np.ndarray  # float64 [centreline vertices], the distance from the lane's start
    polygons: Shapes
    outlines: Shapes  # what nuPlan's radius query tests: a lane's polygon, a connector's own line


class Blocks(NamedTuple):
    """Groups of lanes side by side, which routes are made of: roadblocks, then roadblock connectors."""

    id: np.ndarray  # int64 [blocks]
    is_connector: np.ndarray  # bool [blocks]
    lanes: Ragged
    successors: Ragged
    predecessors: Ragged
    polygons: Shapes


class Areas(NamedTuple):
    """Polygons that are not lanes. The kinds up to LAST_DRIVABLE_KIND make up the drivable area."""

    kind: np.ndarray  # int64 [areas], an AreaKind
    polygons: Shapes


@dataclass(frozen=True, eq=False)
class LaneMap:
    """The lane graph, its blocks and the areas around it. A map may be empty."""

    name: str
    lanes: Lanes
    blocks: Blocks
    areas: Areas
    repairs: tuple[str, ...] = field(default=())  # what the reader skipped or mended, by id

    def __post_init__(self) -> None:
        # Numba compiles writable and read-only arrays apart, and a stored map's are read-only.
        for array in self.arrays().values():
            array.flags.writeable = False

    def __reduce__(self) -> tuple:
        return LaneMap, (self.name, self.lanes, self.blocks, self.areas, self.repairs)

    def centerline(self, lane: int) -> np.ndarray:
        """[vertices, 2] in driving direction."""
        return self.lanes.centerlines.vertices(lane)

    def successors(self, lane: int) -> np.ndarray:
        return self.lanes.successors.row(lane)

    def predecessors(self, lane: int) -> np.ndarray:
        return self.lanes.predecessors.row(lane)

    def lanes_at(self, x: float, y: float) -> list[int]:
        """The lanes and connectors whose polygon contains a point."""
        polygons, x, y = self.lanes.polygons, float(x), float(y)
        return [lane for lane in near(polygons, x, y, 0.0).tolist() if contains(polygons, lane, x, y)]

    def lanes_near(self, x: float, y: float, radius_m: float) -> list[int]:
        """The lanes whose centreline comes within `radius_m` of a point, nearest first."""
        lines, x, y = self.lanes.centerlines, float(x), float(y)
        close = near(lines, x, y, float(radius_m)).tolist()
        ranked = sorted((nearest_edge(lines, lane, x, y)[2], lane) for lane in close)
        return [lane for distance, lane in ranked if distance <= radius_m]

    def nearest_lane(self, x: float, y: float) -> int | None:
        """The lane with the nearest centreline; None on an empty map."""
        for radius_m in (5.0, 50.0, np.inf):
            if found := self.lanes_near(x, y, radius_m):
                return found[0]
        return None

    def route_blocks(self, block_ids: np.ndarray) -> np.ndarray:
        """The block of each id of a route, or -1 for an id that this map lacks."""
        return np.array([self._block_of_id.get(block_id, -1) for block_id in block_ids.tolist()], np.int64)

    def route_lanes(self, block_ids: np.ndarray) -> np.ndarray:
        """The lanes of a route's blocks, in route order."""
        blocks = self.route_blocks(block_ids)
        return self.blocks.lanes.take(blocks[blocks >= 0]).values

    def light_lanes(self, lane_ids: np.ndarray) -> np.ndarray:
        """The lane of each traffic light's `lane_id`, or -1. Where ids clash, the connector is meant."""
        found = index_of(self.lanes.id[::-1], lane_ids)
        return np.where(found < 0, -1, len(self.lanes.id) - 1 - found)

    @cached_property
    def _block_of_id(self) -> dict[int, int]:
        return {block_id: block for block, block_id in reversed(list(enumerate(self.blocks.id.tolist())))}

    def arrays(self) -> Arrays:
        return flatten(self.lanes, "lanes") | flatten(self.blocks, "blocks") | flatten(self.areas, "areas")

    def save(self, path: Path) -> None:
        save_arrays(
            path, self.arrays(), {"version": FORMAT_VERSION, "name": self.name, "repairs": self.repairs}
        )

    @classmethod
    def load(cls, path: Path, *, verify: bool = False) -> "LaneMap":
        """Memory-maps a saved map, so that all workers share one copy."""
        arrays, header = map_arrays(path, verify=verify)
        check_version(path, header.get("version"), FORMAT_VERSION)
        parts = (("lanes", Lanes), ("blocks", Blocks), ("areas", Areas))
        try:
            lanes, blocks, areas = (unflatten(kind, arrays, name) for name, kind in parts)
        except KeyError as error:
            raise InputError(f"{path}: damaged, or not a map; it lacks {error}.") from error
        return cls(header["name"], lanes, blocks, areas, tuple(header["repairs"]))
