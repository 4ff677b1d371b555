"""The logged driver, as a teacher: what it takes to keep with them."""

import numpy as np

from planner.envs.action import aimed_at
from planner.envs.guide import START, locate_ego
from planner.scene.scene import VX
from planner.support.kernels import kernel, leaf

_PLACE, _LEFT, _SPEED = range(3)
_AHEAD_STEPS = 10  # as the tracker looks
_CATCH_UP = 0.25  # m/s² for each metre behind


@kernel
def expert_along(guide: np.ndarray, states: np.ndarray) -> np.ndarray:
    """[frames, 3]: the driver's place on the guide, offset from it and speed."""
    expert, place = np.empty((len(states), 3)), float(START)
    for frame in range(len(states)):
        place, left_m, _ = locate_ego(guide, states[frame], place)
        expert[frame, _PLACE], expert[frame, _LEFT], expert[frame, _SPEED] = place, left_m, states[frame, VX]
    return expert


@leaf
def advice(expert: np.ndarray, sample: int, place: float, speed_mps: float) -> tuple[float, float, float]:
    """An acceleration and an offset, and how far the ego is ahead of the driver."""
    last, ahead_m = len(expert) - 1, place - expert[sample, _PLACE]
    acceleration = expert[min(sample + _AHEAD_STEPS, last), _SPEED] - speed_mps - _CATCH_UP * ahead_m
    aim, low, high = aimed_at(place, speed_mps), 0, last
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if expert[middle, _PLACE] < aim else (low, middle)
    return acceleration, expert[low, _LEFT], ahead_m
