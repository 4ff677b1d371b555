"""The logged driver, as a teacher: what it takes to keep with them."""

import numpy as np

from planner.envs.action import lookahead_arc_m
from planner.envs.reference_line import START, locate_ego
from planner.scene.scene import VX
from planner.support.kernels import kernel, leaf

_ARC, _LEFT, _SPEED = range(3)
_AHEAD_STEPS = 10  # as the tracker looks
_CATCH_UP = 0.25  # m/s² for each metre behind


@kernel
def expert_along(line: np.ndarray, states: np.ndarray) -> np.ndarray:
    """[frames, 3]: the driver's arc length on the reference line, offset from it and speed."""
    expert, arc_m = np.empty((len(states), 3)), float(START)
    for frame in range(len(states)):
        arc_m, left_m, _ = locate_ego(line, states[frame], arc_m)
        expert[frame, _ARC], expert[frame, _LEFT], expert[frame, _SPEED] = arc_m, left_m, states[frame, VX]
    return expert


@leaf
def expert_control(
    expert: np.ndarray, sample: int, arc_m: float, speed_mps: float
) -> tuple[float, float, float]:
    """An acceleration and an offset, and how far the ego is ahead of the driver."""
    last, ahead_m = len(expert) - 1, arc_m - expert[sample, _ARC]
    acceleration = expert[min(sample + _AHEAD_STEPS, last), _SPEED] - speed_mps - _CATCH_UP * ahead_m
    aim, low, high = lookahead_arc_m(arc_m, speed_mps), 0, last
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if expert[middle, _ARC] < aim else (low, middle)
    return acceleration, expert[low, _LEFT], ahead_m
