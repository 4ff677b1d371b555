"""The kinds of place. Each lays out random roads around the origin."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from planner.datasets.generated.roads import PARKING_M, Crosswalk, Link, Network, Road
from planner.scene.curves import blurred, resample, wandering
from planner.scene.lane_map import StopLineType

_LIGHT, _STOP, _YIELD = StopLineType.TRAFFIC_LIGHT, StopLineType.STOP_SIGN, StopLineType.YIELD
_STRAIGHT_RAD, _SHARPEST_RAD = math.radians(40), math.radians(140)


class Arm(NamedTuple):
    """A street from a junction outwards. One that is one-way lacks a road."""

    outwards: complex
    inbound: Road | None
    outbound: Road | None


def _network(rng: Generator, slowest_mps: float, fastest_mps: float, narrowest_m: float = 3.0) -> Network:
    lane_width_m = rng.triangular(narrowest_m, 3.5, 5.0)
    return Network(lane_width_m, rng.uniform(slowest_mps, fastest_mps), rng.choice([0.1, 0.4, 0.8, 1.5]))


def _course(
    start: complex, direction: complex, length_m: float, swing_rad: float, rng: Generator
) -> np.ndarray:
    """A line that starts straight, and then swings to either side of its direction."""
    rows = math.ceil(length_m)
    heading = wandering(rows, rng.uniform(30, 70), rng)
    heading = swing_rad * blurred((heading - heading[0]).clip(-1, 1), 6.0)
    return start + direction * np.append(0, np.exp(1j * heading).cumsum())


def street(
    network: Network, axis: np.ndarray, lanes: tuple[int, int], median_m: float, rng: Generator
) -> Arm:
    """`lanes` are those against and along the axis."""
    roads = [
        network.beside(line, count, median_m / 2) if count else None
        for line, count in zip((axis[::-1], axis), lanes, strict=True)
    ]
    is_paved = all(lanes) and (median_m < 1 or rng.random() < 0.4)
    for road in filter(None, roads):
        road.has_oncoming = is_paved and median_m < 1
        parking_m = PARKING_M * (rng.random() < 0.45)
        road.verges_m = (
            median_m / 2 + 0.1 if is_paved else min(road.verges_m[0], 0.4),
            road.verges_m[1] + parking_m,
        )
    return Arm((axis[1] - axis[0]) / abs(axis[1] - axis[0]), *roads)


def _angles(count: int, least_rad: float, rng: Generator) -> np.ndarray:
    """Those of a junction's arms, anticlockwise. Most real ones are nearly square."""
    if count < 5 and rng.random() < 0.55:
        return np.pi / 2 * np.arange(count) + rng.normal(0, 0.07, count)
    return (least_rad + (math.tau - count * least_rad) * rng.dirichlet(np.full(count, 3.0))).cumsum()


def _arms(
    network: Network,
    angles: np.ndarray,
    starts_m: np.ndarray,
    lanes: np.ndarray,
    medians_m: np.ndarray,
    rng: Generator,
) -> list[Arm]:
    arms, limit_mps, is_small = [], network.limit_mps, rng.random() < 0.4
    for angle, start_m, counts, median_m in zip(angles, starts_m, lanes.tolist(), medians_m, strict=True):
        network.limit_mps = limit_mps * rng.choice([1, 1, 1, 0.75])
        length_m = rng.uniform(25, 60) if is_small else 30 + limit_mps * rng.uniform(4, 9)
        axis = _course(
            start_m * np.exp(1j * angle), np.exp(1j * angle), length_m, rng.choice([0, 0.15, 0.35]), rng
        )
        arms.append(street(network, axis, counts, median_m, rng))
    return arms


def _junction(control: StopLineType | None, is_all_way: bool, rng: Generator) -> Network:
    network = _network(rng, 6.5, 22.0 if control == _LIGHT or not is_all_way else 15.0)
    angles = _angles(rng.choice([3, 4, 5], p=[0.38, 0.55, 0.07]), math.radians(50), rng)
    count, odds = len(angles), [0.25, 0.5, 0.25] if control == _LIGHT else [0.55, 0.35, 0.1]
    lanes = np.resize(rng.choice([1, 2, 3], (2, 1), p=odds), (count, 1)).repeat(2, axis=1)
    lanes[:, 0] += rng.random(count) < 0.2  # a turning lane
    if rng.random() < 0.15:
        lanes[rng.integers(count), rng.integers(2)] = 0
    medians_m = rng.choice([0.0, 0.0, 0.5, 3.0], count)

    # An arm starts clear of its neighbours, by the radius of the kerb between them.
    half_m, kerb_m = lanes.max(axis=1) * network.lane_width_m + medians_m / 2, rng.uniform(4, 11)
    starts_m = np.zeros(count)
    for side in (1, -1):
        between = np.minimum(side * (np.roll(angles, -side) - angles) % math.tau, 2.0)
        clear_m = (np.roll(half_m, -side) + half_m * np.cos(between)) / np.sin(between)
        starts_m = np.maximum(starts_m, clear_m + kerb_m * np.minimum(1 / np.tan(between / 2), 1.3))
    arms = _arms(network, angles, starts_m, lanes, medians_m, rng)

    has_shared_phases, has_crosswalks = count < 5 and rng.random() < 0.7, rng.random() < 0.6
    for number, arm in enumerate(arms):
        phase = -1 if control != _LIGHT else number % 2 if has_shared_phases else number
        for connector in turns(network, arm, arms, rng):
            connector.stop, connector.phase = control if is_all_way or number % 2 else None, phase
        if has_crosswalks:
            middle = (starts_m[number] - 2.5) * arm.outwards
            network.crosswalks.append(crosswalk(middle, arm.outwards, half_m[number] + 2, phase))
    if rng.random() < 0.7:
        network.junctions.append(np.concatenate([one.middle for one in network.roads if one.is_connector]))
    return network


def turns(
    network: Network, arm: Arm, arms: list[Arm], rng: Generator, turning: int | None = None
) -> list[Road]:
    """Left from the left lanes, right from the right ones, and straight on from as many as there is room for.

    `turning` lanes turn to each side, or else mostly one.
    """
    connectors, road = [], arm.inbound
    for other in arms:
        turn_rad, onto = np.angle(-other.outwards / arm.outwards), other.outbound
        if road and onto and other is not arm and abs(turn_rad) < _SHARPEST_RAD:
            most = min(road.lanes, onto.lanes)
            lanes = (
                most if abs(turn_rad) < _STRAIGHT_RAD else min(most, turning or (1 + (rng.random() < 0.15)))
            )
            keeps_right = bool(turn_rad < _STRAIGHT_RAD)
            first, onto_first = (keeps_right * (one.lanes - lanes) for one in (road, onto))
            connectors.append(network.connect(road, first, onto, onto_first, lanes))
    return connectors


def crosswalk(middle: complex, outwards: complex, half_m: float, phase: int = -1) -> Crosswalk:
    """Across a street that runs `outwards`."""
    return Crosswalk(middle - 1j * outwards * half_m, middle + 1j * outwards * half_m, phase)


def _roundabout(rng: Generator) -> Network:
    network = _network(rng, 6.5, 13.5, narrowest_m=3.5)
    angles, lanes = (
        _angles(rng.choice([3, 4, 5], p=[0.3, 0.5, 0.2]), math.radians(60), rng),
        1 + (rng.random() < 0.3),
    )
    count, radius_m = len(angles), rng.uniform(9, 22) + 6 * (lanes - 1)
    onwards = np.append(angles[1:], angles[0] + math.tau)
    half_rad = min(
        (lanes * network.lane_width_m + rng.uniform(4, 7)) / radius_m, 0.42 * (onwards - angles).min()
    )

    def ring(start_rad: float, end_rad: float) -> Road:
        outwards = np.exp(
            1j * np.linspace(start_rad, end_rad, math.ceil((end_rad - start_rad) * radius_m) + 2)
        )
        road = network.add(radius_m * outwards, lanes, 1j * outwards)
        road.verges_m = max(network.verge_m, 0.5), max(network.verge_m, 0.8)
        return road

    arcs = [ring(start + half_rad, end - half_rad) for start, end in zip(angles, onwards, strict=True)]
    starts_m = radius_m + lanes * network.lane_width_m / 2 + rng.uniform(7, 13, count)
    arm_lanes = rng.integers(1, lanes + 1, (count, 2))
    arms = _arms(network, angles, starts_m, arm_lanes, rng.choice([0.5, 2.0, 3.0], count), rng)
    control = _STOP if rng.random() < 0.2 else _YIELD
    for number, (outwards, inbound, outbound) in enumerate(arms):
        assert inbound and outbound
        before, after = arcs[number - 1], arcs[number]
        network.connect(before, 0, after, 0, lanes)
        network.connect(before, lanes - outbound.lanes, outbound, 0, outbound.lanes)
        network.connect(inbound, 0, after, lanes - inbound.lanes, inbound.lanes).stop = control
        if rng.random() < 0.4:
            middle = (starts_m[number] + 3) * outwards
            network.crosswalks.append(crosswalk(middle, outwards, lanes * network.lane_width_m + 3))
    return network


def _merges(rng: Generator) -> Network:
    """A carriageway with two joints, at each of which a ramp joins or leaves, or a lane ends."""
    network = _network(rng, 8.0, rng.choice([15.0, 30.0]))
    scale_m, lanes = 10 + network.limit_mps, int(rng.integers(1, 4))
    ends = (scale_m * rng.uniform([2, 0.6, 1.5, 0.6, 2], [5, 1.3, 3, 1.3, 5])).cumsum().astype(int)
    axis = _course(0j, 1 + 0j, ends[-1], rng.choice([0, 0.1, 0.25]), rng)
    road = network.beside(axis[: ends[0]], lanes)
    for start, stop in (ends[1:3], ends[3:5]):
        joint = rng.choice(["merge", "exit", "gain", "drop", "drop"][: 5 if road.lanes > 1 else 3])
        onto = network.beside(axis[start:stop], road.lanes + (joint == "gain") - (joint == "drop"))
        network.connect(road, 0, onto, 0, min(road.lanes, onto.lanes))
        aside_rad, ramp_m = rng.uniform(0.1, 0.45), scale_m * rng.uniform(1.5, 4)
        if joint == "drop":
            network.connect(road, road.lanes - 1, onto, onto.lanes - 1)
        elif joint == "exit":
            away = onto.direction[0] * np.exp(-1j * aside_rad)
            ramp = network.add(_course(onto.line(onto.lanes + 0.2)[0], away, ramp_m, aside_rad / 2, rng), 1)
            network.connect(road, road.lanes - 1, ramp, 0)
        else:
            away = -road.direction[-1] * np.exp(1j * aside_rad)
            ramp = network.add(
                _course(road.line(road.lanes + 0.2)[-1], away, ramp_m, aside_rad / 2, rng)[::-1], 1
            )
            network.connect(ramp, 0, onto, onto.lanes - 1).stop = _YIELD if rng.random() < 0.3 else None
        road = onto
    if rng.random() < 0.4:
        network.beside(axis[::-1], lanes, rng.uniform(0.5, 4))
    return network


def _bends(is_blocked: bool, rng: Generator) -> Network:
    """One street, which may be narrow. It is cut in two, so that a route has more than one block."""
    network = _network(rng, 6.0, 17.0 if is_blocked else 22.0, narrowest_m=2.8)
    swing_rad = min(rng.choice([0.0, 0.3, 1.2]), 8 / network.limit_mps)
    axis = resample(
        _course(
            0j,
            1 + 0j,
            60 + network.limit_mps * rng.uniform(*(5, 12) if is_blocked else (12, 22)),
            swing_rad,
            rng,
        ),
        1.0,
    )
    along = rng.choice([1, 2, 3], p=[0.55, 0.33, 0.12])
    arm = street(
        network, axis, (along * (along == 1 or rng.random() < 0.7), along), rng.choice([0.0, 0.4]), rng
    )
    cut = int(len(axis) * (0.08 if is_blocked else rng.uniform(0.3, 0.7)))
    network.blocked_share = 1.0 if is_blocked else 0.3
    if rng.random() < 0.4 and not is_blocked:
        half_m = along * network.lane_width_m + 2
        network.crosswalks.append(crosswalk(axis[cut], axis[cut + 1] - axis[cut], half_m))
    for road in filter(None, arm[1:]):
        rest = network.add(road.middle[cut:], road.lanes, road.direction[cut:])
        rest.verges_m, rest.has_oncoming = road.verges_m, road.has_oncoming
        road.middle, road.direction = road.middle[: cut + 1], road.direction[: cut + 1]
        road.links.append(Link(0, rest, 0, road.lanes))
    return network


class Site(NamedTuple):
    lay_out: Callable[[Generator], Network]
    share: float


SITES = {  # by scenario type
    "traffic_lights": Site(partial(_junction, _LIGHT, True), 0.21),
    "all_way_stop": Site(partial(_junction, _STOP, True), 0.07),
    "two_way_stop": Site(partial(_junction, _STOP, False), 0.15),
    "give_way": Site(partial(_junction, _YIELD, False), 0.05),
    "unmarked_junction": Site(partial(_junction, None, True), 0.04),
    "roundabout": Site(_roundabout, 0.15),
    "merge": Site(_merges, 0.10),
    "street": Site(partial(_bends, False), 0.10),
    "blocked_street": Site(partial(_bends, True), 0.13),
}
