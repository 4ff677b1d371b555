"""The town's roads: an uneven grid of two-way streets that meet at signalled junctions."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from planner.datasets.town.config import TownConfig
from planner.scene.curves import join

# The devkit knows only the four real maps, so the town borrows the name and place of one.
MAP_NAME, MAP_VERSION, EPSG = "us-ma-boston", "9.12.1817", 32619
ORIGIN = 331_000 + 4_690_000j

LANE_WIDTH_M = 3.7
MEDIAN_M = 0.6
SHOULDER_M = 0.8
PARKING_WIDTH_M = 2.8
WALKWAY_WIDTH_M = 2.4
CORNER_RADIUS_M = 8.0
CROSSWALK_M = 2.5  # from the end of a road to the middle of its crosswalk
SPEED_LIMITS_MPS = (8.94, 11.18, 13.41, 15.65)  # 20 to 35 mph

LEFT, STRAIGHT, RIGHT = 1, 0, -1


class Connector(NamedTuple):
    id: int
    from_lane: int
    to_lane: int
    centerline: np.ndarray


class Turn(NamedTuple):
    """A way through a junction: nuPlan's roadblock connector."""

    id: int
    side: int
    onto: "Road"
    connectors: list[Connector]


@dataclass(eq=False)
class Road:
    """One direction of a street between two junctions: nuPlan's roadblock. Lane 0 is the leftmost."""

    id: int
    lane_ids: list[int]
    origin: int
    junction: int  # the one it leads to
    approach: int  # 0 to 3, the quarter of the compass it heads for
    axis: np.ndarray  # the middle of the street
    direction: np.ndarray  # unit tangents of the axis
    speed_limit_mps: float
    has_parking: bool
    turns: list[Turn] = field(default_factory=list, repr=False)

    @property
    def lanes(self) -> int:
        return len(self.lane_ids)

    @property
    def kerb_m(self) -> float:
        return _edge_m(self.lanes)

    @property
    def length_m(self) -> float:
        return abs(self.axis[-1] - self.axis[0])

    def line(self, right_m: float | np.ndarray) -> np.ndarray:
        """The curve that runs `right_m` to the right of the axis."""
        return self.axis - 1j * self.direction * right_m

    def lane_line(self, lane: float | np.ndarray) -> np.ndarray:
        """A lane's centreline; `lane - 0.5` is its left edge."""
        return self.line(_edge_m(0) + (lane + 0.5) * LANE_WIDTH_M)


class Town(NamedTuple):
    junctions: np.ndarray  # their centres
    roads: list[Road]
    free_id: int  # this id and all above it are unused


@lru_cache(maxsize=1)
def build_town(config: TownConfig) -> Town:
    rng, size, ids = np.random.default_rng([config.seed, 0]), config.grid_size, itertools.count(1)
    x, y = np.cumsum(rng.uniform(115, 165, (2, size)), axis=1)
    east = np.exp(1j * rng.uniform(-np.pi, np.pi))
    junctions = ORIGIN + east * (x + 1j * y[:, None]).ravel()
    lanes = rng.choice([1, 2, 3], (2, size), p=[0.15, 0.6, 0.25])  # of each row, then of each column
    lanes[:, [0, -1]] = 2

    roads: list[Road] = []
    for axis, street, block in itertools.product(range(2), range(size), range(size - 1)):
        a, b = (k * size + street if axis else street * size + k for k in (block, block + 1))
        forward = east * 1j**axis
        start = junctions[a] + forward * (_edge_m(lanes[1 - axis, block]) + CORNER_RADIUS_M)
        end = junctions[b] - forward * (_edge_m(lanes[1 - axis, block + 1]) + CORNER_RADIUS_M)
        bulge_m = rng.choice([-1, 0, 1], p=[0.15, 0.7, 0.15]) * rng.uniform(3, 6)
        points, direction = _street(start, end, bulge_m, config.vertex_spacing_m)
        limit, parking = float(rng.choice(SPEED_LIMITS_MPS)), bool(bulge_m == 0 and rng.random() < 0.7)
        for way in ((a, b, axis, points, direction), (b, a, axis + 2, points[::-1], -direction[::-1])):
            roads.append(
                Road(next(ids), [next(ids) for _ in range(lanes[axis, street])], *way, limit, parking)
            )

    for road in roads:
        exits = [other for other in roads if other.origin == road.junction and other.junction != road.origin]
        road.turns = list(_turns(road, exits, ids, config.vertex_spacing_m))
    return Town(junctions, roads, next(ids))


def _edge_m(lanes: int) -> float:
    return MEDIAN_M / 2 + lanes * LANE_WIDTH_M


def _street(start: complex, end: complex, bulge_m: float, spacing_m: float) -> tuple[np.ndarray, np.ndarray]:
    """Points and directions of a street that bulges to the left, yet meets its junctions squarely."""
    chord = end - start
    t = np.linspace(0, 1, math.ceil(abs(chord) / spacing_m) + 1)
    bulge = 1j * chord / abs(chord) * bulge_m
    tangent = chord + bulge * np.pi * np.sin(2 * np.pi * t)
    return start + chord * t + bulge * np.sin(np.pi * t) ** 2, tangent / np.abs(tangent)


def _turns(road: Road, exits: list[Road], ids: Iterator[int], spacing_m: float) -> Iterator[Turn]:
    """Every lane goes straight on and the outer ones may turn; where a street ends, all lanes turn."""
    by_side = {(onto.approach - road.approach + 1) % 4 - 1: onto for onto in exits}
    for side, onto in by_side.items():
        count = 1 if side != STRAIGHT and STRAIGHT in by_side else road.lanes
        if STRAIGHT not in by_side and len(by_side) == 2:
            count = max(1, (road.lanes + (side == LEFT)) // 2)
        connectors = []
        for k in range(count):
            a, b = (road.lanes - 1 - k, onto.lanes - 1 - k) if side == RIGHT else (k, k)
            start, end = road.lane_line(a)[-1], onto.lane_line(b)[0]
            centerline = join(start, road.direction[-1], end, onto.direction[0], spacing_m)
            connectors.append(Connector(next(ids), a, b, centerline))
        yield Turn(next(ids), side, onto, connectors)
