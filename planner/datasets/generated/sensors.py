"""What a log shows of some traffic, with the blemishes of real ones."""

import numpy as np
from numpy.random import Generator

from planner.datasets.generated.roads import Network
from planner.datasets.generated.timetable import TICK_S
from planner.datasets.generated.traffic import LOG_S, Mover, Traffic
from planner.datasets.recording import Ego, Recording
from planner.datasets.tracked_ego import vehicle_of
from planner.scene.curves import blurred
from planner.scene.scene import STEP_S, STEP_US, Lights, LightStatus, Objects

FRAMES = round(LOG_S / STEP_S)
TIME_US = np.arange(FRAMES) * STEP_US
BLUR_TICKS = 2.0  # smooths the steps in which a timetable changes speed

_HEADING, _SIDEWAYS = 2, [1, 2, 4]  # the columns of a box: x, y, heading, vx, vy, length, width
_NOISE = np.array([0.05, 0.05, 0.015, 0.1, 0.1, 0.08, 0.04])


def record(network: Network, traffic: Traffic, is_mirrored: bool, rng: Generator) -> Recording:
    ticks = traffic.first + TIME_US / 1e6 / TICK_S
    tracks = [boxes_at(mover, ticks) for mover in traffic.movers]
    for body, center, way in traffic.obstacles:
        tracks.append(np.tile([center.real, center.imag, np.angle(way), 0, 0, *body[1:]], (FRAMES, 1)))
    boxes = np.array(tracks)
    boxes[..., _SIDEWAYS] *= -1 if is_mirrored else 1
    ego = Ego("", np.arange(FRAMES), boxes[0, :, :5].copy(), vehicle_of(*traffic.movers[0].body[1:]))

    is_seen = ~np.isnan(boxes[..., 0]) & _is_tracked(len(boxes), rng)
    is_seen[0] = False
    track, frame = np.nonzero(is_seen)
    seen = boxes[is_seen] + rng.choice([0, 0.5, 1]) * _NOISE * rng.standard_normal((len(track), len(_NOISE)))
    kinds = np.array([body.kind for body, _, _ in (*traffic.movers, *traffic.obstacles)])
    objects = Objects.from_rows(FRAMES, frame, track, kinds[track], seen)
    objects, track_ids = objects.renumbered(np.arange(len(boxes)).astype(str))
    return Recording(TIME_US, objects, track_ids, {0: ego}, True, _lights(network, traffic, ticks, rng))


def boxes_at(mover: Mover, ticks: np.ndarray) -> np.ndarray:
    """[ticks, 7], and NaN while it is away."""
    boxes, present = np.full((len(ticks), len(_NOISE)), np.nan), np.flatnonzero(~np.isnan(mover.arcs_m))
    frames = np.flatnonzero((ticks >= present[0]) & (ticks <= present[-1])) if len(present) > 2 else ()
    if len(frames):
        trip, arcs_m = mover.trip, blurred(mover.arcs_m[present], BLUR_TICKS)
        rows, arc_m = np.arange(len(trip.centers)), np.interp(ticks[frames], present, arcs_m)
        center, way = np.interp(arc_m, rows, trip.centers), np.interp(arc_m, rows, trip.direction)
        velocity = np.interp(ticks[frames], present, np.gradient(arcs_m, TICK_S)) * way
        boxes[frames, :5] = np.column_stack(
            [center.real, center.imag, np.angle(way), velocity.real, velocity.imag]
        )
        boxes[frames, 5:] = mover.body[1:]
    return boxes


def _is_tracked(tracks: int, rng: Generator) -> np.ndarray:
    """[tracks, frames]. Some are found late or lost early, and some are lost for a moment."""
    first, frames = rng.integers(-FRAMES // 2, FRAMES, (tracks, 1)), np.arange(FRAMES)
    lost = rng.choice([5, FRAMES // 2], (tracks, 1)) * (rng.random((tracks, 1)) < rng.choice([0, 0.15]))
    return (frames < first) | (frames >= first + lost)


def _lights(network: Network, traffic: Traffic, ticks: np.ndarray, rng: Generator) -> Lights:
    """In some worlds, those of some phases are unknown."""
    status = traffic.lights[:, ticks.astype(int)]
    status[rng.random(len(status)) < rng.choice([0, 0, 0.4])] = LightStatus.UNKNOWN
    lit = [
        (first + lane, road.phase) for road, first in network.lane_ids.items() for lane in range(road.lanes)
    ]
    lane_ids, phases = np.array([one for one in lit if one[1] >= 0], np.int64).reshape(-1, 2).T
    return Lights.from_rows(
        FRAMES, np.arange(FRAMES).repeat(len(phases)), np.tile(lane_ids, FRAMES), status[phases].T.ravel()
    )
