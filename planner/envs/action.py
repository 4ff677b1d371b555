"""How an action becomes a plan.

Its two numbers, from -1 to 1, are an acceleration and a lateral offset from the reference line.
"""

import math
from functools import cache
from typing import Annotated

import numpy as np

from planner.envs.reference_line import nearest_row, point_at, relative_to
from planner.scene.scene import AX, HEADING, STEP_S, VX, X, Y
from planner.simulation.controller import ACCELERATION_LAG_S
from planner.support.kernels import leaf
from planner.support.validation import whole

ACTION_SIZE = 2
PLAN_POSES = 17  # STEP_S apart, from the present on

# The tracker looks a second ahead, and must not look past the plan's end.
ActionRepeat = Annotated[int, whole(1, 5)]

# Each number's effect is linear around 0, and grows with its cube to give hard braking and wide offsets.
_ACCELERATION_MPS2, _BRAKING_MPS2 = 2.6, 2.2  # the tracker gives ten elevenths of these
_NEAR_M, _FAR_M = 1.0, 2.5
_LOOKAHEAD_M, _LOOKAHEAD_S = 4.0, 0.5
# The tracker only creeps up to a plan that stands, so a plan that stops backs up. It may take from the speed this many
# times the speed that the ego would settle at. For as long as an action can hold, that ends in a stop and no more.
_STOPPING = 2.15
_BACKING = 1.5  # times the ego's speed, with which a policy of release 0.2.0 learnt
_MAX_CURVATURE = 0.35  # 1/m


@leaf
def acceleration_mps2(accelerate: float) -> float:
    return _ACCELERATION_MPS2 * accelerate + _BRAKING_MPS2 * min(accelerate, 0.0) ** 3


@leaf
def _offset_m(left: float) -> float:
    return _NEAR_M * left + _FAR_M * left**3


@cache
def _effects() -> tuple[np.ndarray, ...]:
    numbers = np.linspace(-1, 1, 101)
    return numbers, *(np.array([effect(one) for one in numbers]) for effect in (acceleration_mps2, _offset_m))


def actions_for(wanted_mps2: np.ndarray, offset_m: np.ndarray) -> np.ndarray:
    """The nearest [count, 2] actions."""
    numbers, accelerations, offsets = _effects()
    return np.column_stack(
        [np.interp(wanted_mps2, accelerations, numbers), np.interp(offset_m, offsets, numbers)]
    )


@leaf
def lookahead_arc_m(arc_m: float, speed_mps: float) -> float:
    return arc_m + _LOOKAHEAD_M + _LOOKAHEAD_S * max(speed_mps, 0.0)


@leaf
def write_plan(
    line: np.ndarray,
    arc_m: float,
    ego: np.ndarray,
    accelerate: float,
    left: float,
    rolls_back: bool,
    poses: np.ndarray,
) -> None:
    """Fills [poses, 3] with an even acceleration, steered by pure pursuit."""
    accelerate, left = min(max(accelerate, -1.0), 1.0), min(max(left, -1.0), 1.0)
    gain_mps, left_m = STEP_S * acceleration_mps2(accelerate), _offset_m(left)
    x, y, heading, speed = ego[X], ego[Y], ego[HEADING], max(ego[VX], 0.0)
    settled_mps = ego[VX] + ACCELERATION_LAG_S * ego[AX]
    slowest = -_BACKING * speed if rolls_back else max(ego[VX], settled_mps) - _STOPPING * settled_mps
    for pose in poses:
        pose[X], pose[Y], pose[HEADING] = x, y, heading
        cos, sin, moved_m = math.cos(heading), math.sin(heading), speed * STEP_S
        aim_x, aim_y = point_at(line, lookahead_arc_m(arc_m, speed), left_m)
        dx, dy = aim_x - x, aim_y - y
        curvature = 2 * (dy * cos - dx * sin) / (dx * dx + dy * dy + 1e-6)
        x, y = x + moved_m * cos, y + moved_m * sin
        heading += moved_m * min(max(curvature, -_MAX_CURVATURE), _MAX_CURVATURE)
        speed = max(speed + gain_mps, slowest)
        arc_m = relative_to(line, nearest_row(line, arc_m + moved_m), x, y)[0]
