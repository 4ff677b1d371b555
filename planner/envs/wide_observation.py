"""The observation of self-play. It is the default one with more agents, and with what the rules of the road need."""

import math

import numpy as np

from planner.envs.observation import (
    BOUND,
    HEADING_ERROR,
    OFFSET,
    ROAD_SIZE,
    Sight,
    View,
    named,
    nearness,
    observe,
    red_light_m,
)
from planner.envs.reference_line import AHEAD_M, LIGHT, LIMIT, TO_LIGHT, lane_columns, nearest_row, to_sign_m
from planner.envs.way import MAY_PASS, WAY_SIZE, braking_needed, write_way
from planner.scene.scene import HEADING, VX, LightStatus
from planner.scoring.rules import STOP_WITHIN_M, STOPPED_MPS
from planner.support.kernels import leaf

WIDE_SIGHT = Sight(agents=12, radius_m=80.0, has_conflicts=True)
_LANES_AHEAD_M = (0, 15, 35)
_TO_END = 10  # of the default observation

# The columns of "driver". The first three are its temperament.
PACE, CAUTION, GENTLENESS, WANTED_SPEED, _SHORTFALL, _LIMIT_AHEAD, _SIGN, _YELLOW, _GREEN, _LANES = (
    *range(7),
    8,
    10,
    11,
)
_DRIVER = ROAD_SIZE + WIDE_SIGHT.agents * WIDE_SIGHT.agent_size
_WAY = _DRIVER + _LANES + 2 * len(_LANES_AHEAD_M)
# The last columns of "way": the braking that each needs.
FOR_RED, FOR_YELLOW, _FOR_SIGN, FOR_BEND = range(WAY_SIZE, WAY_SIZE + 4)
WIDE_SIZE = _WAY + FOR_BEND + 1

# What a driver keeps from step to step. Each part of its temperament is from -1 to 1.
DRIVER = np.dtype(
    [("stood_at_m", float), ("has_moved", np.uint8, 512), ("temperament", float, 3), ("leaves", bool)],
    align=True,
)

_NO_LIMIT_MPS = 15.0  # is wanted where the map has none
_STOP_MARGIN_M = 1.0
_SIDEWAYS_MPS2, _BEND_M = 3.0, 4
_IS_YELLOW, _IS_GREEN = int(LightStatus.YELLOW), int(LightStatus.GREEN)


def wide_named(observations: np.ndarray) -> dict[str, np.ndarray]:
    more = {"driver": observations[:, _DRIVER:_WAY], "way": observations[:, _WAY:]}
    return named(observations[:, :_DRIVER], WIDE_SIGHT) | more


@leaf
def next_light(line: np.ndarray, arc_m: float) -> int:
    """The lane whose light comes next."""
    return int(line[min(max(int(arc_m), 0), len(line) - 1), LIGHT])


@leaf
def observe_widely(view: View, last_arc_m: float, light: int, driver: np.ndarray, out: np.ndarray) -> float:
    """As `observe`. `light` is the LightStatus of the `next_light`, and `driver` is one DRIVER, which it updates."""
    arc_m = observe(view, last_arc_m, WIDE_SIGHT, out[:_DRIVER])
    line, own, speed, values = view.line, driver[0], view.ego[VX], out[_DRIVER:]
    if own.leaves:  # as other cars do at the map's edge, so it need not stop there
        out[_TO_END] = 0.0
    if speed < STOPPED_MPS:
        own.stood_at_m = arc_m

    row, center_m = nearest_row(line, arc_m), arc_m + view.vehicle.rear_axle_to_center_m
    for index in range(len(own.temperament)):
        values[index] = own.temperament[index]
    wanted_mps = _limit_mps(line, arc_m) * (0.85 + 0.25 * values[PACE])
    values[WANTED_SPEED], values[_SHORTFALL] = wanted_mps / 10, 2 * (1 - speed / wanted_mps)
    values[_LIMIT_AHEAD] = (_limit_mps(line, arc_m + 30) - speed) / 5

    sign_m = to_sign_m(line, center_m)
    if sign_m + arc_m - own.stood_at_m < STOP_WITHIN_M - _STOP_MARGIN_M:
        sign_m = math.inf
    values[_SIGN], values[_SIGN + 1] = nearness(sign_m, 20.0), 2 * nearness(sign_m, 3.0)
    light_m = line[row, TO_LIGHT] + row - center_m - view.vehicle.length_m / 2
    is_yellow = light == _IS_YELLOW
    values[_YELLOW], values[_YELLOW + 1] = (
        is_yellow * nearness(light_m, 20.0),
        is_yellow * 2 * nearness(light_m, 3.0),
    )
    values[_GREEN] = (light == _IS_GREEN) * nearness(light_m, 20.0)

    left, right = lane_columns(view.side)
    for index in range(len(_LANES_AHEAD_M)):
        ahead = line[nearest_row(line, arc_m + _LANES_AHEAD_M[index])]
        values[_LANES + 2 * index], values[_LANES + 2 * index + 1] = ahead[left], ahead[right]

    way, half_m = out[_WAY:], view.vehicle.length_m / 2
    write_way(view, arc_m, float(out[OFFSET]), out[HEADING_ERROR] / 4, own.has_moved, way[:WAY_SIZE])
    red_m = red_light_m(line, arc_m, view.red_lanes) + arc_m - center_m - half_m
    way[FOR_RED] = braking_needed(speed, 0.0, red_m)
    way[FOR_YELLOW] = is_yellow * braking_needed(speed, 0.0, light_m)
    way[_FOR_SIGN] = braking_needed(speed, 0.0, sign_m - half_m)
    way[FOR_BEND] = _braking_for_bends(line, row, speed)
    way[MAY_PASS] *= max(way[FOR_RED], way[FOR_YELLOW], way[_FOR_SIGN], way[FOR_BEND]) < 0.3
    for index in range(len(values)):
        values[index] = min(max(values[index], -BOUND), BOUND)
    return arc_m


@leaf
def _braking_for_bends(line: np.ndarray, first: int, speed_mps: float) -> float:
    most = 0.0
    for row in range(first, min(first + min(int(speed_mps**2), AHEAD_M), len(line) - _BEND_M), _BEND_M):
        bend = abs(line[row + _BEND_M, HEADING] - line[row, HEADING]) / _BEND_M
        if speed_mps**2 * bend > _SIDEWAYS_MPS2:
            most = max(most, braking_needed(speed_mps, (_SIDEWAYS_MPS2 / bend) ** 0.5, row - first + _BEND_M))
    return most


@leaf
def _limit_mps(line: np.ndarray, arc_m: float) -> float:
    limit = line[nearest_row(line, arc_m), LIMIT]
    return limit if limit < math.inf else _NO_LIMIT_MPS
