"""One generated log: the road users near the ego's route, and what its sensors record of them."""

from typing import NamedTuple

import numpy as np

from planner.datasets.town import trips
from planner.datasets.town.config import TownConfig
from planner.datasets.town.layout import PARKING_WIDTH_M, SPEED_LIMITS_MPS, Road, Town
from planner.datasets.town.traffic import PATH_STEP_M, RED, Motion, Movers, simulate
from planner.scene.curves import directions
from planner.scene.scene import Vehicle

FRAME_US = 50_000
JITTER_US = 300
WARM_UP_FRAMES = 200  # lets the traffic get going before the log begins
SENSOR_RANGE_M = 60.0
POPULATED_M = 200.0  # roads further than this from the ego's route stay empty
ROUTE_MARGIN_M = 400.0


class Body(NamedTuple):
    category: str
    length_m: float
    width_m: float
    height_m: float


CAR = Body("vehicle", 4.6, 1.9, 1.6)
TRUCK = Body("vehicle", 8.6, 2.3, 3.0)
BICYCLE = Body("bicycle", 1.8, 0.6, 1.7)
PEDESTRIAN = Body("pedestrian", 0.6, 0.6, 1.75)
CONE = Body("traffic_cone", 0.35, 0.35, 0.7)


class Mover(NamedTuple):
    body: Body
    trip: trips.Trip
    start_m: float


class Track(NamedTuple):
    """An object in the frames that see it."""

    body: Body
    frame: np.ndarray
    position: np.ndarray
    heading: np.ndarray
    speed_mps: np.ndarray


class GeneratedLog(NamedTuple):
    time_us: np.ndarray  # from about 0
    ego: Track  # at the rear axle, with its heading unwrapped
    trip: trips.Trip
    progress_m: np.ndarray
    leg: np.ndarray  # [frames], into `trip.legs`
    light: np.ndarray  # [frames], the colour at the end of that leg
    lead: list[Body | None]
    lead_gap_m: np.ndarray
    tracks: list[Track]
    lights: np.ndarray  # [rows, 3]: frame, lane connector id, colour


def simulate_log(town: Town, config: TownConfig, rng: np.random.Generator) -> GeneratedLog:
    frames = WARM_UP_FRAMES + round(config.duration_s * 1e6 / FRAME_US)
    time_us = (np.arange(frames) - WARM_UP_FRAMES) * FRAME_US + rng.integers(JITTER_US, size=frames)
    roads, movers = _populate(town, config, frames * FRAME_US / 1e6, rng)
    starts = np.array([mover.start_m for mover in movers])
    motion = simulate(_pack(movers), starts, len(town.junctions), np.diff(time_us) / 1e6)
    motion = Motion(*(column[WARM_UP_FRAMES:] for column in motion))

    ego, *others = (_follow(mover, motion, k) for k, mover in enumerate(movers))
    parked = [track for road in roads for track in _park(road, config.parked_density, ego.frame, rng)]
    sighted = [_sighted(track, ego) for track in others + parked]
    trip, progress = movers[0].trip, motion.progress_m[:, 0]
    leg = np.searchsorted(trip.gates[:, 1], progress)
    return GeneratedLog(
        time_us=time_us[WARM_UP_FRAMES:],
        ego=ego,
        trip=trip,
        progress_m=progress,
        leg=leg,
        light=_color(motion, ego.frame, *trip.gates[leg, 2:].T.astype(int)),
        lead=[movers[k].body if k >= 0 else None for k in motion.ego_lead],
        lead_gap_m=motion.ego_gap_m,
        tracks=[track for track in sighted if len(track.frame)],
        lights=_lights(town, motion, ego),
    )


def _populate(
    town: Town, config: TownConfig, duration_s: float, rng: np.random.Generator
) -> tuple[list[Road], list[Mover]]:
    """The roads near the ego's route, and everyone who moves, in the order that `Movers` asks for."""
    top_mps, home = max(SPEED_LIMITS_MPS), town.roads[rng.integers(len(town.roads))]
    home_lane, home_m = int(rng.integers(home.lanes)), rng.uniform(5, home.length_m - 10)
    trip = trips.drive(home, home_lane, top_mps * duration_s + ROUTE_MARGIN_M, top_mps, rng)
    movers = [Mover(CAR._replace(length_m=Vehicle().length_m), trip, home_m)]
    route = trip.points[: int(top_mps * duration_s / PATH_STEP_M) : 50]
    roads = [road for road in town.roads if np.abs(route - road.axis.mean()).min() < POPULATED_M]
    for road in roads:
        for lane in range(road.lanes):
            for start_m in _places(road, 14.0, config.vehicle_density, rng):
                if road is home and lane == home_lane and abs(start_m - home_m) < 14:
                    continue
                body, speed_mps = _draw_vehicle(lane == road.lanes - 1, rng)
                length_m = road.length_m + speed_mps * duration_s
                movers.append(Mover(body, trips.drive(road, lane, length_m, speed_mps, rng), start_m))
    for road in roads:
        for start_m in _places(
            road, 100 / max(config.pedestrian_density, 50), config.pedestrian_density, rng
        ):
            speed_mps, crosses = rng.uniform(1.2, 1.7), rng.random() < 0.6
            trip = trips.walk(road, road.length_m + speed_mps * duration_s, speed_mps, crosses, rng)
            movers.append(Mover(_varied(PEDESTRIAN, rng), trip, start_m))
    return roads, movers


def _places(road: Road, spacing_m: float, density: float, rng: np.random.Generator) -> np.ndarray:
    """Distances along a road, at least `spacing_m` apart, `density` to 100 m on average."""
    slots = np.arange(8, road.length_m - 8, spacing_m)
    return slots[rng.random(len(slots)) < density * road.length_m / 100 / len(slots)]


def _draw_vehicle(at_kerb: bool, rng: np.random.Generator) -> tuple[Body, float]:
    """A body and its top speed."""
    if at_kerb and rng.random() < 0.08:
        return _varied(BICYCLE, rng), rng.uniform(4.5, 6.5)
    if rng.random() < 0.1:
        return _varied(TRUCK, rng), rng.uniform(8, 12)
    return _varied(CAR, rng), rng.uniform(9, 16)


def _varied(body: Body, rng: np.random.Generator) -> Body:
    scale = rng.uniform(0.94, 1.06)
    return Body(body.category, body.length_m * scale, body.width_m * scale, body.height_m * scale)


def _pack(movers: list[Mover]) -> Movers:
    half_m = np.array([mover.body.length_m / 2 for mover in movers])
    center_m = np.zeros(len(movers))
    # The ego's rear axle follows its path, which is what makes it move as a bicycle model does.
    center_m[0] = Vehicle().rear_axle_to_center_m
    return Movers(
        wheeled=sum(mover.body.category != PEDESTRIAN.category for mover in movers),
        points=np.concatenate([mover.trip.points for mover in movers]),
        speed_cap_mps=np.concatenate([mover.trip.speed_cap_mps for mover in movers]),
        first_point=np.cumsum([0] + [len(mover.trip.points) for mover in movers]),
        gates=np.concatenate([mover.trip.gates for mover in movers]),
        first_gate=np.cumsum([0] + [len(mover.trip.gates) for mover in movers]),
        front_m=half_m + center_m,
        rear_m=half_m - center_m,
    )


def _follow(mover: Mover, motion: Motion, column: int) -> Track:
    points, steps = mover.trip.points, motion.progress_m[:, column] / PATH_STEP_M
    position = np.interp(steps, np.arange(len(points)), points)
    heading = np.unwrap(np.angle(np.interp(steps, np.arange(len(points)), directions(points))))
    return Track(mover.body, np.arange(len(steps)), position, heading, motion.speed_mps[:, column])


def _park(road: Road, density: float, frame: np.ndarray, rng: np.random.Generator) -> list[Track]:
    """Cars in a road's parking strip, or cones where the strip is being dug up."""
    if not road.has_parking:
        return []
    body, forward = CONE if rng.random() < 0.2 else CAR, road.direction[0]
    start = road.line(road.kerb_m + PARKING_WIDTH_M / 2)[0]
    states = [(start + forward * along, np.angle(forward), 0.0) for along in _places(road, 6.5, density, rng)]
    return [Track(_varied(body, rng), frame, *(np.full(len(frame), x) for x in state)) for state in states]


def _sighted(track: Track, ego: Track) -> Track:
    seen = np.abs(track.position - ego.position) < SENSOR_RANGE_M
    return Track(track.body, *(column[seen] for column in track[1:]))


def _color(
    motion: Motion, frame: np.ndarray, junction: np.ndarray | int, phase: np.ndarray | int
) -> np.ndarray:
    return np.where(motion.phase[frame, junction] == phase, motion.color[frame, junction], RED)


def _lights(town: Town, motion: Motion, ego: Track) -> np.ndarray:
    """The lights of the junction nearest to the ego, frame after frame."""
    nearest = np.abs(ego.position[:, None] - town.junctions).argmin(axis=1)
    rows = []
    for road in town.roads:
        if len(frame := np.flatnonzero(nearest == road.junction)):
            color = _color(motion, frame, road.junction, road.approach)
            ids = [connector.id for turn in road.turns for connector in turn.connectors]
            rows += [np.column_stack([frame, np.full(len(frame), id_), color]) for id_ in ids]
    table = np.concatenate(rows)
    return table[np.argsort(table[:, 0], kind="stable")]
