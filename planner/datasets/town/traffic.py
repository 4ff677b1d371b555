"""Who is around a long drive through the town.

The roads, trips and timetable are those of the generated worlds. The cars ahead of the ego choose their gaps first,
and then the ego. That settles where it is when, so the others need enter only where it will soon be.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from planner.datasets.generated.roads import Crosswalk, Road
from planner.datasets.generated.timetable import TICK_S, Trip, schedule
from planner.datasets.generated.traffic import Mover, light_cycle, random_car, random_vehicle, red_or_nearly
from planner.datasets.generated.trips import Body, Habits, Obstacle, Route, drive, random_route, walk
from planner.datasets.town.config import TownConfig
from planner.datasets.town.layout import PHASES, WALKWAY_M, Town
from planner.scene.scene import LightStatus, ObjectKind, Vehicle

SENSOR_RANGE_M = 60.0
_UNSEEN_M, _FAR_M = SENSOR_RANGE_M + 5, SENSOR_RANGE_M + 20

# In ticks.
_EGO_START = round(45 / TICK_S)
_NOTICE = round(45 / TICK_S)  # traffic sets out for a junction so long before the ego sees that
_LEAD_UP = round(14 / TICK_S)  # leaders enter within this before the ego
_HINDSIGHT = round(2 / TICK_S)  # a trip's ticks begin so long before it does
_HEADWAY, _REACTION, _LONGEST_CROSSING = (round(time_s / TICK_S) for time_s in (1.5, 1, 70))

_HABITS = Habits(pace=0.8, wander_m=0.1, rolls_stops=0, hesitates=0)  # at this pace nobody speeds
_EGO = Body(ObjectKind.VEHICLE, Vehicle().length_m, Vehicle().width_m)
_DRIVES_TRIED = 3  # the ego takes the furthest, so that a log is mostly driving
_GAP_M, _BERTH_M, _BERTH_S = 3.0, 0.7, 1.0
# From the junction, and from the far side of the strip. Nearer, a parked car is a near miss for an ego that turns in.
_FIRST_PARKED_M, _PARKED_M = 22, 1.1
_BLOCK_S = 14.0  # the least that a street and a junction take, on average
_SLOWEST_MPS = 3.0  # on average, with the waits; a slower trip is cut short
_ROADS_A_TRIP, _MOST_ROADS_AHEAD = 5, 16
_ENTRY_MPS, _WALKING_MPS = 6.0, (1.2, 1.7)  # a density times these is a flow
_MOST_CROSSING = 5.0  # of the pedestrians' density; more would close the junctions


class Visit(NamedTuple):
    """A mover whose ticks count from `first`."""

    first: int
    mover: Mover
    boxes: np.ndarray = np.empty((0, 6))  # [ticks, 6]: what it takes in the timetable, until it leaves


class Drive(NamedTuple):
    """The ego's."""

    route: Route
    ego: Visit
    leaders: list[Visit]
    at: np.ndarray  # at each tick of the town, where it is or will enter


class Surroundings(NamedTuple):
    drive: Drive
    others: list[Visit]
    parked: list[Obstacle]
    lights: np.ndarray  # [phases, ticks], a LightStatus
    first: int  # the tick at which the log begins


def surround(town: Town, config: TownConfig, rng: Generator) -> Surroundings:
    first = _EGO_START + int(rng.uniform(2, 7) / TICK_S)
    ticks = first + round((config.duration_s + 12) / TICK_S)  # drivers look ahead
    lights = np.concatenate([light_cycle(PHASES, ticks, rng) for _ in town.junctions])
    is_red = red_or_nearly(lights) | np.roll(lights == LightStatus.RED, _REACTION, axis=1)
    drives = [_ego_drive(town, config, is_red, rng) for _ in range(_DRIVES_TRIED)]
    chosen = max(drives, key=lambda one: one.ego.mover.arcs_m[-1])

    others = [*chosen.leaders, *_passers(town, config, chosen, is_red, rng)]
    seen = [road for road in town.streets if _distance_m(road.middle, chosen.at).min() < _FAR_M]
    others += [one for road in seen for one in _strollers(road, config.pedestrian_density, chosen.at, rng)]
    parked = [one for road in seen for one in _parked(road, config.parked_density, rng)]
    return Surroundings(chosen, others, parked, lights, first)


def _ego_drive(town: Town, config: TownConfig, is_red: np.ndarray, rng: Generator) -> Drive:
    """One that lasts to the last tick."""
    ticks, roads = is_red.shape[1], 2 * (3 + int(config.duration_s / _BLOCK_S)) + 1
    while True:
        route = random_route(town.streets[rng.integers(len(town.streets))], False, rng, roads)
        leaders = _leaders(route, config.vehicle_density, is_red, rng)
        ego = _drive(route, _EGO, _EGO_START, is_red, leaders, rng)
        if ego and ego.first + len(ego.boxes) == ticks:
            at = ego.boxes[np.maximum(np.arange(ticks) - ego.first, _HINDSIGHT), :2] @ (1, 1j)
            if not any(_vanishes_in_sight(leader, at) for leader in leaders):
                return Drive(route, ego, leaders, at)


def _passers(
    town: Town, config: TownConfig, ego_drive: Drive, is_red: np.ndarray, rng: Generator
) -> Iterator[Visit]:
    """Those who give way to the ego, and to whoever entered before them."""
    present = [*ego_drive.leaders, _with_berth(ego_drive.ego)]
    for start, place in _entering(town, config, ego_drive.at, rng):
        present = [one for one in present if one.first + len(one.boxes) > start - _HINDSIGHT]
        if isinstance(place, Crosswalk):
            visit = _cross(place, start, is_red, present, rng)
        else:
            body = random_vehicle(rng)
            route = random_route(place, body.kind == ObjectKind.BICYCLE, rng, _ROADS_A_TRIP)
            visit = _drive(route, body, start, is_red, present, rng)
            if visit and _vanishes_in_sight(visit, ego_drive.at):
                continue
        if visit:
            present.append(visit)
            yield visit


def _leaders(route: Route, density: float, is_red: np.ndarray, rng: Generator) -> list[Visit]:
    """They enter the ego's road before it does, and keep to its route for a while."""
    home, *onward = (road for _, road in route.starts)
    count = rng.poisson(density / 100 * home.lanes * home.limit_mps * _LEAD_UP * TICK_S)
    leaders: list[Visit] = []
    for start in np.sort(rng.integers(_EGO_START - _LEAD_UP, _EGO_START, count)).tolist():
        body, via = random_vehicle(rng), onward[: 2 * rng.integers(_MOST_ROADS_AHEAD // 2)]
        way = random_route(home, body.kind == ObjectKind.BICYCLE, rng, len(via) + _ROADS_A_TRIP, via)
        if visit := _drive(way, body, start, is_red, leaders, rng):
            leaders.append(visit)
    return leaders


def _with_berth(ego: Visit) -> Visit:
    """The others also keep from its sides and from where it is heading, so that a tracker can follow it safely."""
    boxes = ego.boxes.copy()
    half_ahead_m = np.gradient(ego.mover.arcs_m, TICK_S) * _BERTH_S / 2
    boxes[:, :2] += half_ahead_m[:, None] * boxes[:, 2:4]
    boxes[:, 4] += half_ahead_m
    boxes[:, 5] += _BERTH_M
    return ego._replace(boxes=boxes)


def _entering(
    town: Town, config: TownConfig, ego_at: np.ndarray, rng: Generator
) -> list[tuple[int, Road | Crosswalk]]:
    """The tick and place of each who sets out for a junction that the ego will soon see. Cars do so unseen."""
    entering: list[tuple[int, Road | Crosswalk]] = []
    for road in town.streets:
        flow = config.vehicle_density / 100 * road.lanes * _ENTRY_MPS
        starts = _arrivals(flow, np.abs(road.middle[-1] - ego_at) < SENSOR_RANGE_M, _NOTICE, rng)
        is_unseen = (np.abs(road.middle[0] - ego_at[starts]) > _UNSEEN_M) | (starts < _EGO_START)
        entering += [(start, road) for start in starts[is_unseen].tolist()]
    for crosswalk in town.network.crosswalks:
        flow = min(config.pedestrian_density, _MOST_CROSSING) / 100 * np.mean(_WALKING_MPS)
        starts = _arrivals(flow, np.abs(crosswalk.start - ego_at) < SENSOR_RANGE_M, _NOTICE, rng)
        entering += [(start, crosswalk) for start in starts.tolist()]
    return sorted((one for one in entering if one[0] >= _HINDSIGHT), key=lambda one: one[0])


def _arrivals(flow: float, is_seen: np.ndarray, notice: int, rng: Generator) -> np.ndarray:
    """Random ticks, `flow` in a second, of those after which a place is seen within `notice` ticks."""
    seen = np.flatnonzero(is_seen)
    if not len(seen):
        return seen
    span = seen[0] - notice, seen[-1]
    starts = rng.integers(*span, rng.poisson(flow * (span[1] - span[0]) * TICK_S))
    return starts[seen[seen.searchsorted(starts)] - starts <= notice]


def _drive(
    route: Route, body: Body, start: int, is_red: np.ndarray, others: list[Visit], rng: Generator
) -> Visit | None:
    first = start - _HINDSIGHT
    window = is_red[:, first : start + int(len(route.points) / _SLOWEST_MPS / TICK_S)]
    trip = drive(route, body, _HABITS, [], window, _HINDSIGHT, rng)
    return _scheduled(body, trip._replace(gap_m=_GAP_M, headway=_HEADWAY), first, others)


def _cross(
    crosswalk: Crosswalk, start: int, is_red: np.ndarray, others: list[Visit], rng: Generator
) -> Visit | None:
    """A pedestrian, who waits until the traffic has had its turn."""
    body, first = _pedestrian(rng), start - _HINDSIGHT
    window = is_red[crosswalk.phase, first : start + _LONGEST_CROSSING]
    turns_red = np.flatnonzero(window[1:] & ~window[:-1])
    waits = int(turns_red[0]) if len(turns_red) else len(window)
    ends = rng.permutation(crosswalk[:2]) + rng.uniform(-1, 1) * 1j * np.sign(crosswalk.end - crosswalk.start)
    room = body._replace(length_m=body.length_m + 1)  # the timetable places it to the nearest metre
    trip = walk(ends, room, rng.uniform(*_WALKING_MPS), _HINDSIGHT, waits, len(window))
    return _scheduled(body, trip, first, others)


def _scheduled(body: Body, trip: Trip, first: int, others: list[Visit]) -> Visit | None:
    """None if the others leave no way through."""
    ticks = trip.is_closed.shape[1]
    boxes = np.full((len(others) + 1, ticks, 6), np.nan)
    for row, other in zip(boxes, others, strict=False):
        later = other.first - first
        shared = other.boxes[max(-later, 0) : max(ticks - later, 0)]
        row[max(later, 0) :][: len(shared)] = shared
    arcs_m = schedule(trip, boxes, len(others))
    present = np.flatnonzero(~np.isnan(arcs_m))
    return (
        Visit(first, Mover(body, trip, arcs_m), boxes[-1, : present[-1] + 1].copy()) if len(present) else None
    )


def _vanishes_in_sight(visit: Visit, ego_at: np.ndarray) -> bool:
    last = visit.first + len(visit.boxes)
    return last < len(ego_at) and abs(complex(*visit.boxes[-1, :2]) - ego_at[last]) < _UNSEEN_M


def _strollers(road: Road, density: float, ego_at: np.ndarray, rng: Generator) -> Iterator[Visit]:
    """They keep to a walkway, where they meet no car, and so need no timetable."""
    ticks = round(len(road.middle) / min(_WALKING_MPS) / TICK_S)
    is_seen = _distance_m(road.middle, ego_at) < _FAR_M
    for start in _arrivals(density / 100 * np.mean(_WALKING_MPS), is_seen, ticks, rng).tolist():
        body, speed_mps = _pedestrian(rng), rng.uniform(*_WALKING_MPS)
        way = road.beyond_kerb(rng.uniform(WALKWAY_M[0] + 0.5, WALKWAY_M[1] - 0.5))[:: rng.choice([-1, 1])]
        trip = walk(way, body, speed_mps, start=0, waits=0, ticks=0)
        arcs_m = np.arange(0, len(trip.centers) - 1, speed_mps * TICK_S)
        yield Visit(start, Mover(body, trip, arcs_m))


def _parked(road: Road, density: float, rng: Generator) -> Iterator[Obstacle]:
    """Cars in a road's parking strip, or cones where the strip is being dug up."""
    if road.has_parking:
        rows, is_dug_up = np.arange(_FIRST_PARKED_M, len(road.middle) - 8, 7), rng.random() < 0.2
        for row in rows[rng.random(len(rows)) < density * len(road.middle) / 100 / len(rows)]:
            body = Body(ObjectKind.TRAFFIC_CONE, 0.35, 0.35) if is_dug_up else random_car(rng)
            aside_m = road.verges_m[1] - _PARKED_M
            yield Obstacle(body, road.beyond_kerb(aside_m)[row], road.direction[row])


def _pedestrian(rng: Generator) -> Body:
    return Body(ObjectKind.PEDESTRIAN, *rng.uniform(0.5, 0.7, 2))


def _distance_m(line: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Roughly, from each point."""
    return np.abs(points[:, None] - line[::20]).min(axis=1)
