"""A road map as flat, read-only arrays. Links are indices into these arrays; ids are the dataset's own."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from planner.scene.boundaries import derived_boundaries
from planner.scene.ragged import Ragged, index_of
from planner.scene.scene import LightStatus, Scene
from planner.scene.shapes import Shapes, contains, near, nearest_edge, polygon_distance
from planner.support.arrays import Arrays, flatten, map_arrays, save_arrays, unflatten
from planner.support.errors import InputError
from planner.support.files import check_version

FORMAT_VERSION = 2

_FLIP_Y = np.array([1.0, -1.0])


class AreaKind(IntEnum):
    ROAD_SEGMENT = 0
    INTERSECTION = 1
    GENERIC_DRIVABLE = 2
    CAR_PARK = 3
    CROSSWALK = 4
    STOP_LINE = 5
    WALKWAY = 6


LAST_DRIVABLE_KIND = int(AreaKind.CAR_PARK)
OFF_ROAD_M = 0.3  # how far a corner may leave the road


class StopLineType(IntEnum):
    """Why traffic stops at a line, by nuPlan's names and numbers."""

    PED_CROSSING = 0
    STOP_SIGN = 1
    TRAFFIC_LIGHT = 2
    TURN_STOP = 3
    YIELD = 4
    UNKNOWN = 5


class Lanes(NamedTuple):
    """Lanes, then the connectors that cross junctions, each in the order of the source file."""

    id: np.ndarray  # int64 [lanes]
    is_connector: np.ndarray  # bool [lanes]
    block: np.ndarray  # int64 [lanes], or -1
    number: np.ndarray  # int64 [lanes]: the source's number for its place in the block, from the left; or -1
    line_id: (
        np.ndarray
    )  # int64 [lanes, 3]: the source's ids of its centreline, left and right boundary; or -1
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
    intersection: np.ndarray  # int64 [blocks]: the area that the source names for a connector, or -1


class Areas(NamedTuple):
    """Polygons that are not lanes. The kinds up to LAST_DRIVABLE_KIND make up the drivable area."""

    kind: np.ndarray  # int64 [areas], an AreaKind
    polygons: Shapes
    id: np.ndarray  # int64 [areas]; -1 for an area that the reader derived
    stop_line_type: np.ndarray  # int64 [areas], a StopLineType; UNKNOWN for other kinds


_PARTS = {"lanes": Lanes, "blocks": Blocks, "areas": Areas, "boundaries": Ragged}


@dataclass(frozen=True, eq=False)
class LaneMap:
    """The lane graph, its blocks and the areas around it. A map may be empty."""

    name: str
    lanes: Lanes
    blocks: Blocks
    areas: Areas
    # float64 [vertices, 2]: row 2 * lane is its left boundary, and the next its right.
    # Not in `lanes`, as each array of a tuple slows every kernel call that takes it.
    boundaries: Ragged
    repairs: tuple[str, ...] = field(default=())  # what the reader skipped or mended, by id
    has_derived_blocks: bool = False  # grouped from a plain list of lanes, so their lanes may end anywhere

    def __post_init__(self) -> None:
        # Numba compiles writable and read-only arrays apart, and a stored map's are read-only.
        parts: list[Any] = [self.lanes, self.blocks, self.areas, self.boundaries]
        for part in parts:
            if isinstance(part, tuple):
                parts += part
            else:
                part.setflags(write=False)

    def __reduce__(self) -> tuple:
        return LaneMap, tuple(getattr(self, one.name) for one in fields(self))

    def centerline(self, lane: int) -> np.ndarray:
        """[vertices, 2] in driving direction."""
        return self.lanes.centerlines.vertices(lane)

    def left_boundary(self, lane: int) -> np.ndarray:
        """[vertices, 2] in driving direction."""
        return self.boundaries.row(2 * lane)

    def right_boundary(self, lane: int) -> np.ndarray:
        """[vertices, 2] in driving direction."""
        return self.boundaries.row(2 * lane + 1)

    def successors(self, lane: int) -> np.ndarray:
        return self.lanes.successors.row(lane)

    def predecessors(self, lane: int) -> np.ndarray:
        return self.lanes.predecessors.row(lane)

    def stop_lines(self, lane: int) -> np.ndarray:
        """The areas at which a lane's traffic stops or gives way."""
        return self.lanes.stop_lines.row(lane)

    def intersection(self, lane: int) -> int | None:
        """The area that a connector crosses: the intersection at its middle. Other lanes have none."""
        if not self.lanes.is_connector[lane]:
            return None
        arc_m = Ragged(self.lanes.centerlines.offsets, self.lanes.arc_m).row(lane)
        x, y = (float(np.interp(arc_m[-1] / 2, arc_m, axis)) for axis in self.centerline(lane).T)
        return next(iter(self.areas_near(x, y, 0.0, AreaKind.INTERSECTION)), None)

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

    def areas_near(self, x: float, y: float, radius_m: float, kind: AreaKind) -> list[int]:
        """The areas of a kind within `radius_m` of a point, nearest first. At 0, those that cover it."""
        polygons, x, y = self.areas.polygons, float(x), float(y)
        close = near(polygons, x, y, float(radius_m))
        close = close[self.areas.kind[close] == AreaKind(kind)]
        ranked = sorted((polygon_distance(polygons, area, x, y), area) for area in close.tolist())
        return [area for distance, area in ranked if distance <= radius_m]

    def area_outline(self, area: int) -> np.ndarray:
        """[vertices, 2], ending where it starts. Holes, and any parts but the first, are left out."""
        rings = self.areas.polygons.vertices(area)
        return np.split(rings, np.flatnonzero(np.isnan(rings[:, 0])))[0]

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

    def light_status(self, scene: Scene, frame: int = -1) -> np.ndarray:
        """int8 [lanes]: the LightStatus of each lane at a frame, or UNKNOWN. The last frame is the default."""
        lights = scene.lights.take(np.array([range(len(scene))[frame]]))
        lanes = self.light_lanes(lights.lane_id)
        status = np.full(len(self.lanes.id), LightStatus.UNKNOWN, np.int8)
        status[lanes[lanes >= 0]] = lights.status[lanes >= 0]
        return status

    @cached_property
    def mirrored(self) -> "LaneMap":
        """The map under y -> -y, which swaps left and right. Indices and ids stay."""

        def flipped(shapes: Shapes) -> Shapes:
            return Shapes.from_flat(shapes.offsets, shapes.xy * _FLIP_Y)

        lanes = self.lanes._replace(
            left=self.lanes.right,
            right=self.lanes.left,
            centerlines=flipped(self.lanes.centerlines),
            polygons=flipped(self.lanes.polygons),
            outlines=flipped(self.lanes.outlines),
        )
        blocks = self.blocks._replace(polygons=flipped(self.blocks.polygons))
        areas = self.areas._replace(polygons=flipped(self.areas.polygons))
        offsets, xy = self.boundaries.take(np.arange(2 * len(lanes.id)) ^ 1)
        return replace(
            self, lanes=lanes, blocks=blocks, areas=areas, boundaries=Ragged(offsets, xy * _FLIP_Y)
        )

    @cached_property
    def _block_of_id(self) -> dict[int, int]:
        return {block_id: block for block, block_id in reversed(list(enumerate(self.blocks.id.tolist())))}

    def arrays(self) -> Arrays:
        return {key: array for name in _PARTS for key, array in flatten(getattr(self, name), name).items()}

    def save(self, path: Path) -> None:
        header = {"version": FORMAT_VERSION, "name": self.name, "repairs": self.repairs}
        save_arrays(path, self.arrays(), header | {"has_derived_blocks": self.has_derived_blocks})

    @classmethod
    def load(cls, path: Path, *, verify: bool = False) -> "LaneMap":
        """Memory-maps a saved map, so that all workers share one copy."""
        arrays, header = map_arrays(path, verify=verify)
        check_version(path, header.get("version"), FORMAT_VERSION)
        try:
            if header["version"] == 1:
                arrays |= _lacking_in_version_1(arrays)
            return cls.from_arrays(
                header["name"], arrays, header["repairs"], header.get("has_derived_blocks", False)
            )
        except KeyError as error:
            raise InputError(f"{path}: damaged, or not a map; it lacks {error}.") from error

    @classmethod
    def from_arrays(
        cls, name: str, arrays: Arrays, repairs: Sequence[str] = (), has_derived_blocks: bool = False
    ) -> "LaneMap":
        parts = {part: unflatten(kind, arrays, part) for part, kind in _PARTS.items()}
        return cls(name, **parts, repairs=tuple(repairs), has_derived_blocks=has_derived_blocks)


def is_own_map(map_name: str, log_name: str) -> bool:
    """A map that serves one log is called after it, as `log` or `place:log`, and is stored with its data."""
    return f":{map_name}".endswith(f":{log_name}")


def _lacking_in_version_1(arrays: Arrays) -> Arrays:
    lines, polygons = (unflatten(Shapes, arrays, f"lanes.{name}") for name in ("centerlines", "polygons"))
    areas = len(arrays["areas.kind"])
    return flatten(derived_boundaries(lines, polygons), "boundaries") | {
        "lanes.number": np.full_like(arrays["lanes.id"], -1),
        "lanes.line_id": np.full((len(arrays["lanes.id"]), 3), -1, np.int64),
        "blocks.intersection": np.full_like(arrays["blocks.id"], -1),
        "areas.id": np.full(areas, -1, np.int64),
        "areas.stop_line_type": np.full(areas, StopLineType.UNKNOWN, np.int64),
    }
