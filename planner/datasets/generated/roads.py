"""A road network as it is laid out, and the map that it makes. Traffic keeps to the right until that is mirrored."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import shapely

from planner.scene.curves import as_xy, bezier, directions, wandering
from planner.scene.lane_map import AreaKind, LaneMap, StopLineType
from planner.scene.map_builder import AreaSpec, BlockSpec, LaneSpec, build_map

PARKING_M = 2.4  # the width of a parking strip
_MARKED_SHARE = 0.3  # of the roads, which have a line for pedestrians near their end
_OUTLINE_STEP = 3  # an outline has every third vertex of its road


class Link(NamedTuple):
    """Some lanes of a road go on, side by side, as lanes of another."""

    first: int
    onto: "Road"
    onto_first: int
    lanes: int


@dataclass(eq=False)
class Road:
    """Lanes side by side that run one way: a block of the map. Lane 0 is the leftmost."""

    middle: np.ndarray  # a vertex about every metre
    direction: np.ndarray
    lanes: int
    lane_width_m: float
    limit_mps: float
    verges_m: tuple[float, float]  # paved, to its left and right
    is_connector: bool = False
    has_oncoming: bool = False  # right beside it, so that cars can overtake there
    stop: StopLineType | None = None  # at its start
    phase: int = -1  # of the lights at its start
    links: list[Link] = field(default_factory=list, repr=False)

    def line(self, lane: float | np.ndarray) -> np.ndarray:
        """A lane's centreline; `lane - 0.5` is its left edge."""
        return self.middle + 1j * self.direction * ((self.lanes - 1) / 2 - lane) * self.lane_width_m

    def beyond_kerb(self, distance_m: float) -> np.ndarray:
        """The line at some distance to the right of its last lane."""
        return self.line(self.lanes - 0.5 + distance_m / self.lane_width_m)

    @property
    def has_parking(self) -> bool:
        return self.verges_m[1] > PARKING_M

    def roadside(self, kind: AreaKind, from_m: float, to_m: float) -> AreaSpec:
        """A strip between two distances beyond its kerb."""
        return AreaSpec(kind, _polygon(_strip(self.beyond_kerb(from_m), self.beyond_kerb(to_m))))

    @cached_property
    def paving(self) -> np.ndarray:
        return _strip(
            self.line(-0.5 - self.verges_m[0] / self.lane_width_m), self.beyond_kerb(self.verges_m[1])
        )


class Crosswalk(NamedTuple):
    start: complex
    end: complex
    phase: int  # of the traffic that it crosses


@dataclass
class Network:
    """Its settings hold for the roads that are added."""

    lane_width_m: float
    limit_mps: float
    verge_m: float
    blocked_share: float = 0.22  # of the roads on which an obstacle could be passed
    roads: list[Road] = field(default_factory=list)
    junctions: list[np.ndarray] = field(default_factory=list)  # points whose hull is paved
    crosswalks: list[Crosswalk] = field(default_factory=list)
    roadside: list[AreaSpec] = field(default_factory=list)

    def add(self, middle: np.ndarray, lanes: int, direction: np.ndarray | None = None) -> Road:
        direction = directions(middle) if direction is None else direction
        road = Road(middle, direction, lanes, self.lane_width_m, self.limit_mps, (self.verge_m, self.verge_m))
        self.roads.append(road)
        return road

    def beside(self, axis: np.ndarray, lanes: int, gap_m: float = 0.0) -> Road:
        """A road to the right of a line."""
        direction = directions(axis)
        return self.add(axis - 1j * direction * (gap_m + lanes * self.lane_width_m / 2), lanes, direction)

    def connect(self, road: Road, first: int, onto: Road, onto_first: int, lanes: int = 1) -> Road:
        """A connector from some lanes of one road to as many of another."""
        half = (lanes - 1) / 2
        leaving, arriving = road.direction[-1], onto.direction[0]
        middle = bezier(road.line(first + half)[-1], leaving, onto.line(onto_first + half)[0], arriving)
        connector = self.add(middle, lanes, np.r_[leaving, directions(middle)[1:-1], arriving])
        connector.is_connector, connector.limit_mps = True, max(road.limit_mps, onto.limit_mps)
        connector.verges_m = (max(self.verge_m, 0.6),) * 2
        road.links.append(Link(first, connector, 0, lanes))
        connector.links.append(Link(0, onto, onto_first, lanes))
        return connector

    @property
    def entries(self) -> list[Road]:
        reached = {link.onto for road in self.roads for link in road.links}
        return [road for road in self.roads if road not in reached]

    @cached_property
    def lane_ids(self) -> dict[Road, int]:
        """That of each road's first lane, which is also its block's."""
        return dict(zip(self.roads, accumulate((road.lanes for road in self.roads), initial=1), strict=False))

    def lane_map(self, name: str, posted: float, wobble_m: float, rng: np.random.Generator) -> LaneMap:
        """Its limits are `posted` times the roads', or NaN. Centrelines stray by `wobble_m`, as hand-drawn ones do."""
        areas, lanes, blocks = self._areas(), [], []
        for road, block_id in self.lane_ids.items():
            edges = [road.line(lane - 0.5) for lane in range(road.lanes + 1)]
            keys = {lane: (block_id + lane, road.is_connector) for lane in range(road.lanes)}
            stops = [] if road.stop is None else [(0, road.stop)]
            if road.links and not road.is_connector and rng.random() < _MARKED_SHARE:
                stops.append((-int(rng.integers(1, min(len(road.middle), 10))), StopLineType.PED_CROSSING))
            stop_lines = list(range(len(areas), len(areas) + len(stops)))
            for row, cause in stops:
                across = np.array([edges[0][row], edges[-1][row]])
                line = _polygon(_strip(across - 0.3 * road.direction[row], across))
                areas.append(AreaSpec(AreaKind.STOP_LINE, line, stop_line_type=cause))
            rows = len(road.middle)
            wobble = (
                wobble_m / road.lane_width_m * wandering(rows, 8, rng) * np.sin(np.linspace(0, np.pi, rows))
            )
            for lane, key in keys.items():
                successors = [
                    (self.lane_ids[onto] + onto_first + lane - first, onto.is_connector)
                    for first, onto, onto_first, count in road.links
                    if first <= lane < first + count
                ]
                spec = LaneSpec(
                    key[0],
                    as_xy(road.line(lane + wobble)),
                    _polygon(_strip(edges[lane], edges[lane + 1])),
                    road.is_connector,
                    keys[0],
                    successors,
                    left=keys.get(lane - 1),
                    right=keys.get(lane + 1),
                    speed_limit_mps=posted * road.limit_mps,
                    has_lights=road.phase >= 0,
                    stop_lines=stop_lines,
                    left_boundary=as_xy(edges[lane]),
                    right_boundary=as_xy(edges[lane + 1]),
                    number=lane,
                )
                lanes.append(spec)
            onward = [(self.lane_ids[link.onto], link.onto.is_connector) for link in road.links]
            blocks.append(
                BlockSpec(block_id, _polygon(_strip(edges[0], edges[-1])), road.is_connector, onward)
            )
        return replace(build_map(name, lanes, blocks, areas), has_derived_blocks=True)

    def _areas(self) -> list[AreaSpec]:
        areas = [
            AreaSpec(
                AreaKind.INTERSECTION if road.is_connector else AreaKind.ROAD_SEGMENT, _polygon(road.paving)
            )
            for road in self.roads
        ]
        for points in self.junctions:
            areas.append(AreaSpec(AreaKind.INTERSECTION, shapely.multipoints(as_xy(points)).convex_hull))
        for start, end, _ in self.crosswalks:
            line, aside = np.array([start, end]), 1.5j * (end - start) / abs(end - start)
            areas.append(AreaSpec(AreaKind.CROSSWALK, _polygon(_strip(line + aside, line - aside))))
        return areas + self.roadside


def _strip(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The ring between two lines."""
    rows = np.append(np.arange(0, len(left) - 1, _OUTLINE_STEP if len(left) > 60 else 1), len(left) - 1)
    return np.concatenate([right[rows], left[rows[::-1]]])


def _polygon(ring: np.ndarray) -> shapely.Polygon:
    return shapely.polygons(as_xy(ring))
