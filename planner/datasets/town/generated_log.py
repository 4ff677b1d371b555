"""One generated log: what the ego's sensors record of the town's traffic, at nuPlan's 20 Hz."""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline

from planner.datasets.generated.roads import Road
from planner.datasets.generated.sensors import BLUR_TICKS, boxes_at
from planner.datasets.generated.timetable import TICK_S
from planner.datasets.generated.trips import Body
from planner.datasets.town.config import TownConfig
from planner.datasets.town.layout import PHASES, Town
from planner.datasets.town.traffic import SENSOR_RANGE_M, Visit, surround
from planner.datasets.tracked_ego import vehicle_of
from planner.scene.curves import blurred

FRAME_US = 50_000
_JITTER_US = 300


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
    roads: list[Road]  # of its route: streets and connectors in turn
    road_ids: list[int]
    starts_m: np.ndarray  # [roads], along the route
    progress_m: np.ndarray  # [frames]
    street: np.ndarray  # [frames], the latest that it entered, among every other road
    light: np.ndarray  # [frames], the LightStatus of the junction that it is in or comes to
    tracks: list[Track]
    lights: np.ndarray  # [rows, 3]: frame, lane id, LightStatus


def simulate_log(town: Town, config: TownConfig, rng: np.random.Generator) -> GeneratedLog:
    frames = np.arange(round(config.duration_s * 1e6 / FRAME_US))
    time_us = frames * FRAME_US + rng.integers(_JITTER_US, size=len(frames))
    traffic = surround(town, config, rng)
    ticks = traffic.first + time_us / 1e6 / TICK_S
    ego, progress_m = _ego(traffic.drive.ego, ticks)
    tracks = [_track(visit, ticks) for visit in traffic.others]
    for body, center, way in traffic.parked:
        tracks.append(Track(body, frames, *(np.full(len(frames), x) for x in (center, np.angle(way), 0.0))))
    sighted = [track for track in (_sighted(one, ego) for one in tracks) if len(track.frame)]

    starts_m = np.array([row for row, _ in traffic.drive.route.starts])
    roads = [road for _, road in traffic.drive.route.starts]
    street = starts_m[::2].searchsorted(progress_m, "right") - 1
    status = traffic.lights[:, ticks.astype(int)]
    phases = np.array([road.links[0].onto.phase for road in roads[::2]])
    return GeneratedLog(
        time_us=time_us,
        ego=ego,
        roads=roads,
        road_ids=[town.network.lane_ids[road] for road in roads],
        starts_m=starts_m,
        progress_m=progress_m,
        street=street,
        light=status[phases[street], frames],
        tracks=sighted,
        lights=_lights(town, status, ego),
    )


def _ego(visit: Visit, ticks: np.ndarray) -> tuple[Track, np.ndarray]:
    """With its progress. The log has its accelerations, so it follows splines where the others follow lines."""
    body, trip, arcs_m = visit.mover
    axle = trip.centers - vehicle_of(*body[1:]).rear_axle_to_center_m * trip.direction
    path, present = CubicSpline(np.arange(len(axle)), axle), np.flatnonzero(~np.isnan(arcs_m))
    progress = CubicSpline(visit.first + present, blurred(arcs_m[present], BLUR_TICKS))
    progress_m = np.maximum.accumulate(progress(ticks))
    tangent = path(progress_m, 1)
    speed_mps = np.abs(tangent) * np.maximum(progress(ticks, 1), 0) / TICK_S
    heading = np.unwrap(np.angle(tangent))
    return Track(body, np.arange(len(ticks)), path(progress_m), heading, speed_mps), progress_m


def _track(visit: Visit, ticks: np.ndarray) -> Track:
    frames = np.arange(*ticks.searchsorted([visit.first, visit.first + len(visit.mover.arcs_m)]))
    x, y, heading, vx, vy, *_ = boxes_at(visit.mover, ticks[frames] - visit.first).T
    return Track(visit.mover.body, frames, x + 1j * y, heading, np.hypot(vx, vy))


def _sighted(track: Track, ego: Track) -> Track:
    seen = np.abs(track.position - ego.position[track.frame]) < SENSOR_RANGE_M
    return Track(track.body, *(column[seen] for column in track[1:]))


def _lights(town: Town, status: np.ndarray, ego: Track) -> np.ndarray:
    """The lights of the junction nearest to the ego, frame after frame. `status` is [phases, frames]."""
    nearest = np.abs(ego.position[:, None] - town.junctions).argmin(axis=1)
    rows = []
    for road, first_id in town.network.lane_ids.items():
        frames = np.flatnonzero(nearest == road.phase // PHASES)
        for lane_id in range(first_id, first_id + road.lanes):
            rows.append(np.column_stack([frames, np.full(len(frames), lane_id), status[road.phase, frames]]))
    table = np.concatenate(rows)
    return table[np.argsort(table[:, 0], kind="stable")]
