"""Where each road user goes, and how fast it would like to."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from planner.datasets.generated.roads import Road
from planner.datasets.generated.timetable import TICK_S, Trip
from planner.datasets.tracked_ego import vehicle_of
from planner.scene.curves import arc_length, blurred, directions, ease, resample, wandering
from planner.scene.lane_map import StopLineType
from planner.scene.scene import ObjectKind

_MOST_ROADS = 14  # of a route; in a roundabout it could go on for ever
_LANE_CHANGE_M = 22.0
_EDGE_M = 9  # a drive ends so far before the map does, which leaves room for a bus
_WHIM = 0.15  # the share of roads on which a driver changes lane without need


class Body(NamedTuple):
    kind: ObjectKind
    length_m: float
    width_m: float


class Obstacle(NamedTuple):
    """It never moves, and is passed on its left."""

    body: Body
    center: complex
    direction: complex


class Habits(NamedTuple):
    """Of the drivers of one world."""

    pace: float  # their usual speed, as a share of the limit
    wander_m: float
    rolls_stops: float  # the share of those who only slow down for a stop sign
    hesitates: float  # and of those who stop for no cause


class Route(NamedTuple):
    points: np.ndarray
    limit_mps: np.ndarray
    starts: list[tuple[int, Road]]  # the row at which each road begins


def random_route(
    road: Road, keeps_right: bool, rng: Generator, most_roads: int = _MOST_ROADS, via: Sequence[Road] = ()
) -> Route:
    """From the start of a road to the edge of the map, or over `most_roads`. `via` are the roads to take next."""
    lane, pieces = road.lanes - 1 if keeps_right else int(rng.integers(road.lanes)), []
    roads: list[Road] = []
    while True:
        wanted, rows = lane, len(road.middle)
        if not keeps_right and rng.random() < _WHIM:
            wanted = min(max(lane + int(rng.choice([-1, 1])), 0), road.lanes - 1)
        most_changes = rows // _LANE_CHANGE_M
        ends = [min(max(wanted, link.first), link.first + link.lanes - 1) for link in road.links] or [wanted]
        ends = [end if abs(end - lane) <= most_changes or road.links else lane for end in ends]
        odds = np.array(
            [0.5 ** abs(end - lane) * (1 if abs(end - lane) <= most_changes else 1e-6) for end in ends]
        )
        if len(roads) < len(via):
            odds *= [link.onto is via[len(roads)] for link in road.links]
        choice = int(np.argmax(odds / rng.exponential(size=len(ends))))
        across: float | np.ndarray = lane
        if shift := ends[choice] - lane:
            span = min(abs(shift) * _LANE_CHANGE_M + road.limit_mps * rng.uniform(0, 3), rows - 1)
            across = lane + shift * ease((np.arange(rows) - rng.uniform(0, rows - 1 - span)) / span)
        pieces.append(road.line(across)[:-1])
        roads.append(road)
        if not road.links or len(roads) == most_roads:
            break
        link = road.links[choice]
        road, lane = link.onto, ends[choice] - link.first + link.onto_first
    rough, counts = np.concatenate(pieces), [len(piece) for piece in pieces]
    starts = arc_length(rough)[np.cumsum([0, *counts[:-1]])].astype(int)
    points = resample(rough, 1.0)[:-_EDGE_M]
    limit_mps = np.array([road.limit_mps for road in roads])[
        starts.searchsorted(np.arange(len(points)), "right") - 1
    ]
    return Route(
        points, limit_mps, [one for one in zip(starts.tolist(), roads, strict=True) if one[0] < len(points)]
    )


def drive(
    route: Route,
    body: Body,
    habits: Habits,
    obstacles: list[Obstacle],
    is_red: np.ndarray,
    start: int,
    rng: Generator,
) -> Trip:
    """`is_red` is [phases, ticks]."""
    is_cyclist, points = body.kind == ObjectKind.BICYCLE, route.points
    left_m = habits.wander_m * wandering(len(points), 25, rng) - 1.2 * is_cyclist
    top_mps = (
        rng.uniform(3, 7) if is_cyclist else route.limit_mps * min(habits.pace * rng.uniform(0.8, 1.2), 1.1)
    )
    way = directions(points)
    left_m = _around(obstacles, points, way, left_m, body, 10 + 1.2 * float(np.max(top_mps)))
    points = blurred(points + 1j * way * left_m, rng.uniform(1.2, 2.5))
    way = directions(points)

    squared = np.minimum(np.square(top_mps), rng.uniform(1.2, 2.8) / (np.abs(np.gradient(way)) + 1e-9))
    to_center_m = vehicle_of(*body[1:]).rear_axle_to_center_m
    front_m, gates, is_closed = to_center_m + body.length_m / 2, [], []
    for row, road in route.starts:
        line = max(int(row - front_m - 0.5), 0)
        if road.phase >= 0:
            gates.append(line)
            is_closed.append(is_red[road.phase])
        elif road.stop == StopLineType.STOP_SIGN:
            squared[line : line + 2] = (rng.uniform(1, 3) if rng.random() < habits.rolls_stops else 0.35) ** 2
        elif road.stop == StopLineType.YIELD:
            squared[line] = min(squared[line], rng.uniform(2, 6) ** 2)
    ticks = np.arange(is_red.shape[1])
    for _ in range(rng.poisson(habits.hesitates)):
        gates.append(int(rng.integers(len(points))))
        is_closed.append(ticks < start + (gates[-1] / np.mean(top_mps) + rng.uniform(1, 5)) / TICK_S)
    return Trip(
        points + to_center_m * way,
        way,
        slowing_for(squared, rng.uniform(0.9, 2.0)),
        *body[1:],
        acceleration_mps2=rng.uniform(0.8, 2.2),
        gap_m=rng.uniform(1.0, 3.0),
        headway=int(rng.uniform(0.5, 1.6) / TICK_S),
        start=start,
        gates=np.array(gates, np.int64),
        is_closed=np.array(is_closed, bool).reshape(len(gates), len(ticks)),
    )


def slowing_for(squared_mps: np.ndarray, braking_mps2: float) -> np.ndarray:
    """At each metre, the fastest speed that leaves room to slow for those that follow."""
    slack = 2 * braking_mps2 * np.arange(len(squared_mps))
    return np.sqrt(np.maximum(np.minimum.accumulate((squared_mps + slack)[::-1])[::-1] - slack, 0))


def _around(
    obstacles: list[Obstacle],
    points: np.ndarray,
    way: np.ndarray,
    left_m: np.ndarray,
    body: Body,
    swerve_m: float,
) -> np.ndarray:
    """Offsets from a path that pass the obstacles in its way."""
    if not obstacles:
        return left_m
    centers, rows = np.array([one.center for one in obstacles]), np.arange(len(points))
    nearest = np.abs(points[:, None] - centers).argmin(axis=0)
    seen = (centers - points[nearest]) / way[nearest]
    for index in np.flatnonzero(np.abs(seen) < 3.5).tolist():
        (_, length_m, width_m), turn = obstacles[index].body, obstacles[index].direction / way[nearest[index]]
        if turn.real > 0:
            half_m = (abs(turn.real) * width_m + abs(turn.imag) * length_m) / 2
            clear_m = seen[index].imag + half_m + body.width_m / 2 + 0.6
            beyond_m = np.abs(rows + 2 - nearest[index]) - (length_m + body.length_m) / 2
            left_m = left_m + np.maximum(clear_m - left_m, 0) * ease(1 - beyond_m / swerve_m)
    return left_m


def walk(points: np.ndarray, body: Body, speed_mps: float, start: int, waits: int, ticks: int) -> Trip:
    """A pedestrian's, who stands for some ticks first."""
    points, is_waiting = resample(points, 1.0), np.arange(ticks)[None] < start + waits
    fastest_mps, gates = np.full(len(points), speed_mps), np.zeros(1, np.int64)
    fastest_mps[0] *= not waits or 0.5
    return Trip(points, directions(points), fastest_mps, *body[1:], 3.0, 0.3, 0, start, gates, is_waiting)
