"""The town's roads: an uneven grid of two-way streets that meet at signalled junctions."""

import itertools
import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from planner.datasets.generated.roads import Network, Road
from planner.datasets.generated.sites import Arm, crosswalk, street, turns
from planner.datasets.town.config import TownConfig
from planner.scene.curves import resample
from planner.scene.lane_map import AreaKind, StopLineType

# The devkit knows only the four real maps, so the town borrows the name and place of one.
MAP_NAME, MAP_VERSION, EPSG = "us-ma-boston", "9.12.1817", 32619
_ORIGIN = 331_000 + 4_690_000j

PHASES = 2  # of each junction: one for each street
WALKWAY_M = 3.4, 5.8  # from the kerb
_LANE_WIDTH_M, _MEDIAN_M, _VERGE_M, _CORNER_RADIUS_M = 3.7, 0.6, 0.8, 8.0
_SPEED_LIMITS_MPS = 8.94, 11.18, 13.41, 15.65  # 20 to 35 mph


class Town(NamedTuple):
    network: Network
    streets: list[Road]  # each in one direction
    junctions: np.ndarray  # their centres, in the order of their phases


@lru_cache(maxsize=1)
def build_town(config: TownConfig) -> Town:
    rng, size = np.random.default_rng([config.seed, 0]), config.grid_size
    x, y = np.cumsum(rng.uniform(115, 165, (2, size)), axis=1)
    east = np.exp(1j * rng.uniform(-np.pi, np.pi))
    junctions = _ORIGIN + east * (x + 1j * y[:, None]).ravel()
    lanes = rng.choice([1, 2, 3], (2, size), p=[0.15, 0.6, 0.25])  # of each row, then of each column
    lanes[:, [0, -1]] = 2
    clear_m = _MEDIAN_M / 2 + lanes * _LANE_WIDTH_M + _CORNER_RADIUS_M

    network = Network(_LANE_WIDTH_M, math.nan, _VERGE_M)
    arms: list[list[tuple[int, Arm]]] = [[] for _ in junctions]
    for axis, row, block in itertools.product(range(2), range(size), range(size - 1)):
        a, b = (k * size + row if axis else row * size + k for k in (block, block + 1))
        forward = east * 1j**axis
        start = junctions[a] + forward * clear_m[1 - axis, block]
        end = junctions[b] - forward * clear_m[1 - axis, block + 1]
        network.limit_mps, count = float(rng.choice(_SPEED_LIMITS_MPS)), int(lanes[axis, row])
        arm = street(network, _bulging(start, end, rng), (count, count), _MEDIAN_M, rng)
        arms[a].append((axis, arm))
        arms[b].append((axis, Arm(-forward, arm.outbound, arm.inbound)))
    streets = list(network.roads)
    for road in streets:
        network.roadside.append(road.roadside(AreaKind.WALKWAY, *WALKWAY_M))
        if road.has_parking:
            network.roadside.append(road.roadside(AreaKind.CAR_PARK, 0, road.verges_m[1]))
    for number, meeting in enumerate(arms):
        _join(network, meeting, PHASES * number, rng)
    return Town(network, streets, junctions)


def _bulging(start: complex, end: complex, rng: Generator) -> np.ndarray:
    """A street that may bulge to one side, yet meets its junctions squarely."""
    bulge_m = rng.choice([-1, 0, 1], p=[0.15, 0.7, 0.15]) * rng.uniform(3, 6)
    chord, t = end - start, np.linspace(0, 1, 1000)
    return resample(start + chord * (t + 1j * bulge_m / abs(chord) * np.sin(np.pi * t) ** 2), 1.0)


def _join(network: Network, arms: list[tuple[int, Arm]], first_phase: int, rng: Generator) -> None:
    """Each arm comes with its street's axis. Where a street ends, all of its lanes turn."""
    paved = []
    for axis, arm in arms:
        road, phase = arm.inbound, first_phase + axis
        assert road
        goes_on = sum(other == axis for other, _ in arms) > 1
        turning = 1 if goes_on else math.ceil(road.lanes / (len(arms) - 1))
        for connector in turns(network, arm, [one for _, one in arms], rng, turning):
            connector.stop, connector.phase = StopLineType.TRAFFIC_LIGHT, phase
            connector.limit_mps = min(road.limit_mps, connector.links[0].onto.limit_mps)
            paved.append(connector.paving)
        middle = road.line(-0.5 - _MEDIAN_M / 2 / _LANE_WIDTH_M)[-1] - 2.5 * arm.outwards
        network.crosswalks.append(crosswalk(middle, arm.outwards, road.lanes * _LANE_WIDTH_M + 2, phase))
    network.junctions.append(np.concatenate(paved))
