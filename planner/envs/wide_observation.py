"""The observation of self-play. It is the default one with more agents, and with what the rules of the road need."""

import math

import numpy as np

from planner.envs.observation import BOUND, ROAD_SIZE, Sight, View, named, nearness, observe
from planner.envs.reference_line import LANE_LEFT, LANE_RIGHT, LIGHT, LIMIT, TO_LIGHT, nearest_row, to_sign_m
from planner.scene.scene import VX, LightStatus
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
WIDE_SIZE = _DRIVER + _LANES + 2 * len(_LANES_AHEAD_M)

# What a driver keeps from step to step. Each part of its temperament is from -1 to 1.
DRIVER = np.dtype([("stood_at_m", float), ("temperament", float, 3), ("leaves", bool)], align=True)

_NO_LIMIT_MPS = 15.0  # is wanted where the map has none
_STOP_MARGIN_M = 1.0
_IS_YELLOW, _IS_GREEN = int(LightStatus.YELLOW), int(LightStatus.GREEN)


def wide_named(observations: np.ndarray) -> dict[str, np.ndarray]:
    return named(observations[:, :_DRIVER], WIDE_SIGHT) | {"driver": observations[:, _DRIVER:]}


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

    left, right = (LANE_LEFT, LANE_RIGHT) if view.side > 0 else (LANE_RIGHT, LANE_LEFT)
    for index in range(len(_LANES_AHEAD_M)):
        ahead = line[nearest_row(line, arc_m + _LANES_AHEAD_M[index])]
        values[_LANES + 2 * index], values[_LANES + 2 * index + 1] = ahead[left], ahead[right]
    for index in range(len(values)):
        values[index] = min(max(values[index], -BOUND), BOUND)
    return arc_m


@leaf
def _limit_mps(line: np.ndarray, arc_m: float) -> float:
    limit = line[nearest_row(line, arc_m), LIMIT]
    return limit if limit < math.inf else _NO_LIMIT_MPS
