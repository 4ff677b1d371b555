"""Where each road user goes: a random route, made into a smooth path with speed caps and gates."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from planner.datasets.town.layout import CROSSWALK_M, PARKING_WIDTH_M, STRAIGHT, WALKWAY_WIDTH_M, Road, Turn
from planner.datasets.town.traffic import PATH_STEP_M, WALK_PHASE
from planner.scene.curves import arc_length, directions, ease, resample

LATERAL_ACCELERATION_MPS2 = 1.9
EASY_BRAKING_MPS2 = 1.0
LANE_CHANGE = (0.1, 0.7)  # where it begins and ends, as shares of the road


class Leg(NamedTuple):
    """A road and the turn at its end."""

    road: Road
    turn: Turn
    lane_shift: int  # lanes crossed to reach the turn, positive to the right


class Trip(NamedTuple):
    points: np.ndarray  # PATH_STEP_M apart
    speed_cap_mps: np.ndarray
    gates: np.ndarray  # [gates, 4]: progress at the stop line and past the junction; junction; phase
    legs: list[Leg]  # of a drive, one for each gate


def drive(road: Road, lane: int, length_m: float, top_speed_mps: float, rng: np.random.Generator) -> Trip:
    """A random drive from the start of a lane, which prefers new junctions and few lane changes."""
    legs: list[Leg] = []
    pieces, limits, visited = [], [], {road.origin}
    while length_m > 0:
        visited.add(road.junction)
        options = [(turn, min(turn.connectors, key=lambda c: abs(c.from_lane - lane))) for turn in road.turns]
        if not legs:  # it may start too late on this road to change lanes
            options = [(turn, connector) for turn, connector in options if connector.from_lane == lane]
        odds = [0.5 ** abs(c.from_lane - lane) * 0.01 ** (t.onto.junction in visited) for t, c in options]
        turn, connector = options[np.argmax(odds / rng.exponential(size=len(options)))]
        shift = connector.from_lane - lane
        share = (np.linspace(0, 1, len(road.axis)) - LANE_CHANGE[0]) / (LANE_CHANGE[1] - LANE_CHANGE[0])
        pieces += [road.lane_line(lane + shift * ease(share) if shift else lane), connector.centerline[1:-1]]
        limits += [road.speed_limit_mps, min(road.speed_limit_mps, turn.onto.speed_limit_mps)]
        legs.append(Leg(road, turn, shift))
        length_m -= road.length_m + (25 if turn.side == STRAIGHT else 15)
        road, lane = turn.onto, connector.to_lane

    points, ends_m = _smooth(pieces, blur_m=2.0)
    limit = np.array(limits)[np.searchsorted(ends_m[:-1], np.arange(len(points)) * PATH_STEP_M)]
    signals = [(leg.road.junction, leg.road.approach) for leg in legs]
    gates = np.column_stack([ends_m.reshape(-1, 2), signals])
    return Trip(points, _speed_caps(points, np.minimum(0.97 * limit, top_speed_mps)), gates, legs)


def walk(road: Road, length_m: float, speed_mps: float, crosses: bool, rng: np.random.Generator) -> Trip:
    """Up a walkway and back: on the same side of the street, or over the crosswalks at its ends."""
    out_m = road.kerb_m + PARKING_WIDTH_M + WALKWAY_WIDTH_M * rng.uniform(0.55, 0.85)
    back_m = -out_m if crosses else out_m - 1.0
    beyond = road.direction[0] * (CROSSWALK_M + rng.uniform(-1, 1))
    lap = []
    for side, onward in ((road.line(out_m), beyond), (road.line(back_m)[::-1], -beyond)):
        lap += [side[:1] - onward, np.append(side, side[-1] + onward)]
    laps = 1 + int(length_m / road.length_m / 2)
    points, ends_m = _smooth(lap * laps + lap[:1], blur_m=0.8)
    signals = [(road.junction, WALK_PHASE), (road.origin, WALK_PHASE)] * laps
    gates = np.column_stack([ends_m[1:].reshape(-1, 2) + np.array([2.0, -2.5]), signals])
    return Trip(points, _speed_caps(points, speed_mps), gates if crosses else gates[:0], [])


def _smooth(pieces: list[np.ndarray], blur_m: float) -> tuple[np.ndarray, np.ndarray]:
    """One path of continuous curvature through the pieces, and the progress at which each ends."""
    rough = np.concatenate(pieces)
    rough_m = arc_length(rough)
    even = resample(rough, PATH_STEP_M)
    blurred = gaussian_filter1d(even, blur_m / PATH_STEP_M, mode="nearest")
    blurred_m = arc_length(blurred)
    ends_m = rough_m[np.cumsum([len(piece) for piece in pieces]) - 1]
    ends_m = np.interp(ends_m, np.linspace(0, rough_m[-1], len(even)), blurred_m)
    return np.interp(np.arange(0, blurred_m[-1], PATH_STEP_M), blurred_m, blurred), ends_m


def _speed_caps(points: np.ndarray, limit_mps: np.ndarray | float) -> np.ndarray:
    """The fastest speed that keeps to the limit, corners gently and leaves room to slow for what follows."""
    curvature = np.abs(np.gradient(directions(points), PATH_STEP_M)) + 1e-9
    squared = np.minimum(np.square(limit_mps), LATERAL_ACCELERATION_MPS2 / curvature)
    slack = 2 * EASY_BRAKING_MPS2 * PATH_STEP_M * np.arange(len(points))
    return np.sqrt(np.minimum.accumulate((squared + slack)[::-1])[::-1] - slack)
