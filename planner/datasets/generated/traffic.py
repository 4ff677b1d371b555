"""Who is on a network's roads, and what its lights show."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from planner.datasets.generated.roads import Network, Road
from planner.datasets.generated.timetable import TICK_S, Trip, schedule
from planner.datasets.generated.trips import Body, Habits, Obstacle, drive, random_route, slowing_for, walk
from planner.scene.lane_map import StopLineType
from planner.scene.scene import LightStatus, ObjectKind

LOG_S = 20.0

_WARM_UP, _LATEST_EGO, _TICKS, _LOG_TICKS = (round(time_s / TICK_S) for time_s in (16, 30, 58, LOG_S))
_MOST_DRIVERS = 75
_BLOCKAGES_APART_M = 45.0  # or those of two directions would close a street
_STANDING = ObjectKind.VEHICLE, ObjectKind.VEHICLE, ObjectKind.PEDESTRIAN, ObjectKind.GENERIC_OBJECT
_GIVES_WAY_TICKS = round(15 / TICK_S)  # to one who enters so much later, on a road with priority


class Mover(NamedTuple):
    body: Body
    trip: Trip
    arcs_m: np.ndarray  # at each tick; NaN while it is away


class Traffic(NamedTuple):
    movers: list[Mover]  # the ego first
    obstacles: list[Obstacle]
    lights: np.ndarray  # [phases, ticks], a LightStatus
    first: int  # the tick at which the log begins


def populate(network: Network, rng: Generator) -> Traffic | None:
    """None if no car that could be the ego finds a way through."""
    lights = light_cycle(1 + max(road.phase for road in network.roads), _TICKS, rng)
    is_red, obstacles = red_or_nearly(lights), list(_obstacles(network, rng))
    pace = rng.uniform(0.25, 0.6) if rng.random() < 0.2 else rng.uniform(0.6, 1.05)
    habits = Habits(
        pace, rng.uniform(0.1, 0.25) * network.lane_width_m - 0.2, rng.uniform(0, 0.7), rng.uniform(0, 0.35)
    )
    home = network.entries[rng.integers(len(network.entries))]  # of the ego
    walkers, entering = list(_pedestrians(network, lights, rng)), _entering(network, home, rng)

    boxes = np.full((len(obstacles) + len(walkers) + len(entering), _TICKS, 6), np.nan)
    for row, (body, center, way) in zip(boxes, obstacles, strict=False):
        row[:] = center.real, center.imag, way.real, way.imag, body.length_m / 2, body.width_m / 2
    movers, users, first = [], len(obstacles), None
    for body, trip in walkers:
        movers.append(Mover(body, trip, schedule(trip, boxes[users:], 0)))  # they mind nobody
        users += 1
    for start, road in entering:
        if first is not None and start > first + _LOG_TICKS:
            continue
        is_ego = first is None and road is home and _WARM_UP <= start < _LATEST_EGO
        body = random_car(rng) if is_ego else random_vehicle(rng)
        route = random_route(road, body.kind == ObjectKind.BICYCLE, rng)
        trip = drive(
            route, body, habits._replace(rolls_stops=0) if is_ego else habits, obstacles, is_red, start, rng
        )
        if is_ego:  # it must last to the end of the log
            squared = trip.fastest_mps**2
            squared[-3:] = 0
            trip = trip._replace(fastest_mps=slowing_for(squared, 2.0))
        arcs_m = schedule(trip, boxes, users)
        if not np.isnan(arcs_m[start]):
            movers.insert(0 if is_ego else len(movers), Mover(body, trip, arcs_m))
            users += 1
            if is_ego:
                first = _first_tick(arcs_m, start, rng)
    if first is None:
        return None
    return Traffic(movers, [*obstacles, *_bystanders(network, rng)], lights, first)


def _first_tick(arcs_m: np.ndarray, start: int, rng: Generator) -> int:
    """Early enough in the ego's drive that it mostly has somewhere left to go."""
    halfway = start + int(np.argmax(arcs_m[start:] >= arcs_m[-1] / 2))
    return int(rng.integers(start + 2, min(max(halfway - 12, start + 3), _TICKS - _LOG_TICKS - 1)))


def _entering(network: Network, home: Road, rng: Generator) -> list[tuple[int, Road]]:
    """The tick and the road of each driver, in the order in which they choose their gaps."""
    roads, signs = network.entries, (StopLineType.YIELD, StopLineType.STOP_SIGN)
    yields = {road: any(link.onto.stop in signs for link in road.links) for road in roads}
    flows = np.array([road.lanes for road in roads]) * rng.uniform(0.3, 1, len(roads))
    rate = rng.uniform(0.05, 0.45 - 0.25 * network.blocked_share)  # a second, in a lane
    count = int(min(4 + flows.sum() * rate * _TICKS * TICK_S, _MOST_DRIVERS))
    starts, chosen = (
        rng.integers(_TICKS - _WARM_UP // 2, size=count),
        rng.choice(len(roads), count, p=flows / flows.sum()),
    )
    entering = [(start, roads[road]) for start, road in zip(starts.tolist(), chosen, strict=True)]
    entering.append((int(rng.integers(_WARM_UP, _LATEST_EGO)), home))
    return sorted(entering, key=lambda one: one[0] + _GIVES_WAY_TICKS * yields[one[1]])


def random_car(rng: Generator) -> Body:
    size = rng.random()
    return Body(ObjectKind.VEHICLE, 3.8 + 1.7 * size, 1.65 + 0.4 * size + 0.35 * rng.random())


def random_vehicle(rng: Generator) -> Body:
    draw = rng.random()
    if draw < 0.04:
        return Body(ObjectKind.BICYCLE, rng.uniform(1.5, 2.0), rng.uniform(0.5, 0.9))
    return (
        Body(ObjectKind.VEHICLE, rng.uniform(6, 12), rng.uniform(2.1, 2.6))
        if draw < 0.08
        else random_car(rng)
    )


def red_or_nearly(lights: np.ndarray) -> np.ndarray:
    """When a driver takes each light as closed."""
    return np.roll(lights == LightStatus.RED, -round(1 / TICK_S), axis=1) | (lights == LightStatus.RED)


def light_cycle(phases: int, ticks: int, rng: Generator) -> np.ndarray:
    """[phases, ticks]: the LightStatus of a junction's phases, which take turns."""
    lights = np.full((phases, ticks), LightStatus.RED, np.int8)
    tick, phase = -int(rng.uniform(0, 20) / TICK_S), int(rng.integers(max(phases, 1)))
    while phases and tick < ticks:
        green, yellow, red = (
            tick + rng.uniform([5, 1.5, 0.5], [40 / phases, 4, 2]).cumsum() / TICK_S
        ).astype(int)
        lights[phase, max(tick, 0) : max(green, 0)] = LightStatus.GREEN
        lights[phase, max(green, 0) : max(yellow, 0)] = LightStatus.YELLOW
        tick, phase = red, (phase + 1) % phases
    return lights


def _obstacles(network: Network, rng: Generator) -> Iterator[Obstacle]:
    """Parked cars, and where there is a lane to pass in, now and then a stalled car, a crash or roadworks."""
    places_blocked: list[complex] = []
    for road in network.roads:
        rows, can_pass = len(road.middle), road.has_oncoming or road.lanes > 1
        if road.is_connector or rows < 40:
            continue
        if road.has_parking:
            places = np.arange(10, rows - 15, 7)
            for row in places[rng.random(len(places)) < rng.uniform(0, 0.9)][:12].tolist():
                body = random_car(rng)
                center = road.beyond_kerb(body.width_m / 2 + rng.uniform(-0.6 * can_pass, 0.4))[row]
                yield Obstacle(body, center, road.direction[row] * np.exp(1j * rng.normal(0, 0.03)))
        if can_pass and rows > 60 and rng.random() < network.blocked_share:
            row = int(rng.integers(max(rows // 3, 30), rows - 20))
            if all(abs(road.middle[row] - other) > _BLOCKAGES_APART_M for other in places_blocked):
                places_blocked.append(road.middle[row])
                yield from _blockage(road, row, rng)


def _bystanders(network: Network, rng: Generator) -> Iterator[Obstacle]:
    """Rows of what stands off the road, at any angle: cars in a car park, people, and posts."""
    roads = [road for road in network.roads if not road.is_connector and len(road.middle) > 25]
    points = np.concatenate([road.middle for road in network.roads])
    half_widths_m = np.concatenate(
        [np.full(len(road.middle), road.lanes * road.lane_width_m / 2) for road in network.roads]
    )
    for _ in range(rng.poisson(rng.choice([0, 0, 6]))):
        road, kind = roads[rng.integers(len(roads))], _STANDING[rng.integers(len(_STANDING))]
        body = random_car(rng) if kind == ObjectKind.VEHICLE else Body(kind, *rng.uniform(0.3, 1.0, 2))
        line = road.beyond_kerb(road.verges_m[1] + body.length_m / 2 + 0.3 + rng.exponential(2.0))
        turn = 1j ** rng.choice([1, 1, 3, rng.uniform(0, 4)])
        spacing = 3 if abs(turn.real) < 0.1 else 6
        for row in range(rng.integers(len(line)), len(line), spacing)[: rng.integers(1, 9)]:
            if (np.abs(points - line[row]) - half_widths_m).min() > body.length_m / 2 + 0.3:
                yield Obstacle(body, line[row], road.direction[row] * turn)


def _blockage(road: Road, row: int, rng: Generator) -> Iterator[Obstacle]:
    lane, draw = road.lanes - 1, rng.random()
    if draw < 0.25:
        cone = Body(ObjectKind.TRAFFIC_CONE, *[rng.uniform(0.3, 0.6)] * 2)
        reach_m = rng.uniform(-0.8, 1.3)
        for step in range(rng.integers(3, 9)):
            left_m = min(0.8 * step - 1.3, reach_m)
            yield Obstacle(
                cone, road.line(lane - left_m / road.lane_width_m)[row + 2 * step], road.direction[row]
            )
        return
    right_m = rng.uniform(0.3, 2.2) if draw < 0.6 else rng.uniform(-0.2, 0.3)
    for at in (row, row + 4)[: 1 + (draw > 0.8)]:
        turn = np.exp(1j * rng.uniform(-1, 1) * (0.5 if draw > 0.8 else 0.05))
        yield Obstacle(
            random_car(rng), road.line(lane + right_m / road.lane_width_m)[at], road.direction[at] * turn
        )


def _pedestrians(network: Network, lights: np.ndarray, rng: Generator) -> Iterator[tuple[Body, Trip]]:
    """They take a crosswalk, walk along a road, or stand beside one and then dart across."""
    roads = [road for road in network.roads if not road.is_connector and len(road.middle) > 25]
    for _ in range(rng.poisson(rng.choice([0, 4, 14])) if network.limit_mps < 20 else 0):
        body = Body(ObjectKind.PEDESTRIAN, *rng.uniform(0.5, 1.0, 2))
        start, waits = (
            int(rng.integers(_WARM_UP // 2, _TICKS - _WARM_UP // 2)),
            int(rng.uniform(0, 6) / TICK_S),
        )
        road, draw, speed_mps = roads[rng.integers(len(roads))], rng.random(), rng.uniform(0.9, 1.8)
        if draw < 0.55 and network.crosswalks:
            *ends, phase = network.crosswalks[rng.integers(len(network.crosswalks))]
            points = rng.permutation(ends) + rng.normal(0, 0.7, 2) * np.exp(1j * rng.uniform(0, np.pi))
            waits += (
                int(np.argmax(lights[phase, start + waits :] == LightStatus.RED))
                if 0 <= phase < len(lights)
                else 0
            )
        elif draw < 0.75:
            points = road.beyond_kerb(road.verges_m[1] + rng.uniform(0.6, 3))[:: rng.choice([-1, 1])]
            points, waits = points[rng.integers(len(points) - 10) :], waits if draw < 0.7 else _TICKS
        else:
            row = rng.integers(5, len(road.middle) - 5)
            kerb = road.beyond_kerb(rng.uniform(0.6, 2.5))[row]
            across = 1j * road.direction[row] * np.exp(1j * rng.normal(0, 0.25))
            points = np.array([kerb, kerb + across * (2 * road.lanes * road.lane_width_m + 5)])
            speed_mps *= rng.choice([1, 1, 1.8])
        yield body, walk(points, body, speed_mps, start, waits, _TICKS)
