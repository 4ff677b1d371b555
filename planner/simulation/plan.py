"""What a planner returns, and how the simulator checks and reads it."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from planner.scene.frames import wrap
from planner.scene.path import copy_rows
from planner.scene.scene import AX, HEADING, STATE_COLUMNS, STEP_US, VX, X
from planner.support.errors import InputError
from planner.support.kernels import kernel, leaf


class PlanError(InputError):
    """A planner took too long, or returned something that cannot be driven."""


class Plan(NamedTuple):
    """Where the rear axle should be, in the world frame, from the present on.

    `states` has the columns x, y and heading. The body frame's vx and vy, and then ax and ay, may follow;
    what is left out is derived from the poses.
    """

    time_us: np.ndarray  # int64 [poses], increasing, on the observations' clock
    states: np.ndarray  # float64 [poses, 3, 5 or 7]

    @classmethod
    def from_poses(cls, poses: ArrayLike, start_us: int, step_s: float) -> "Plan":
        """Poses, or longer states, `step_s` apart. The first is for `start_us`, usually the present."""
        states = np.asarray(poses, np.float64)
        return cls(_offsets_us(len(states), round(step_s * 1e6)) + start_us, states)


@lru_cache(maxsize=16)
def _offsets_us(poses: int, step_us: int) -> np.ndarray:
    return step_us * np.arange(poses)


def checked(plan: object, now_us: int, next_us: int, is_kept: bool = True) -> Plan:
    """Raises PlanError unless it covers the coming step. Gives a copy, which if it is kept has all seven columns."""
    if not isinstance(plan, Plan):
        raise PlanError(f"the planner returned a {type(plan).__name__}, not a Plan")
    try:
        time_us, states = np.array(plan.time_us, np.int64), np.array(plan.states, np.float64, order="C")
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise PlanError(f"the plan does not hold arrays of numbers ({error})") from error
    if states.ndim != 2 or states.shape[1] not in (3, 5, 7) or time_us.shape != states.shape[:1]:
        raise PlanError(
            f"the plan has times of shape {time_us.shape} and states of shape {states.shape}; "
            "it needs [poses] and [poses, 3, 5 or 7]"
        )
    if len(time_us) < 2:
        raise PlanError(f"the plan is too short: it needs two poses or more, and has {len(time_us)}")
    finite, increasing = _soundness(time_us, states)
    if not finite:
        raise PlanError("the plan holds NaN or infinity")
    if not increasing:
        raise PlanError("the plan's times do not increase")
    if time_us[0] > now_us:
        raise PlanError(f"the plan starts {(time_us[0] - now_us) / 1e6:g} s after the present")
    if time_us[-1] < next_us:
        raise PlanError(
            f"the plan is too short: it ends at {(time_us[-1] - now_us) / 1e6:+g} s, "
            f"before the next step at {(next_us - now_us) / 1e6:+g} s"
        )
    is_whole = states.shape[1] == STATE_COLUMNS or not is_kept
    return Plan(time_us, states if is_whole else _completed(time_us, states))


@leaf
def _soundness(time_us: np.ndarray, states: np.ndarray) -> tuple[bool, bool]:
    finite = increasing = True
    for row in range(len(states)):
        increasing &= row == 0 or time_us[row] > time_us[row - 1]
        for column in range(states.shape[1]):
            finite &= math.isfinite(states[row, column])
    return finite, increasing


@kernel
def _completed(time_us: np.ndarray, given: np.ndarray) -> np.ndarray:
    """Adds the missing velocities and accelerations, by central differences."""
    poses, columns = given.shape
    states = np.empty((poses, STATE_COLUMNS))
    copy_rows(given, states)
    for column, source in ((VX, X), (AX, VX)):
        if column < columns:
            continue
        for row in range(poses):
            before, after = max(row - 1, 0), min(row + 1, poses - 1)
            (x0, y0), (x1, y1) = _in_world(states, before, source), _in_world(states, after, source)
            span_s = (time_us[after] - time_us[before]) / 1e6
            cos, sin = math.cos(states[row, HEADING]), math.sin(states[row, HEADING])
            states[row, column] = ((x1 - x0) * cos + (y1 - y0) * sin) / span_s
            states[row, column + 1] = ((y1 - y0) * cos - (x1 - x0) * sin) / span_s
    return states


@leaf
def _in_world(states: np.ndarray, row: int, column: int) -> tuple[float, float]:
    """A position as it is, or a velocity turned out of the body frame."""
    angle = 0.0 if column == X else states[row, HEADING]
    cos, sin, x, y = math.cos(angle), math.sin(angle), states[row, column], states[row, column + 1]
    return cos * x - sin * y, sin * x + cos * y


@leaf
def resample(time_us: np.ndarray, states: np.ndarray, first_us: int, result: np.ndarray) -> None:
    """Fills in a plan's first columns at every step from a time on, interpolated linearly and held after its end."""
    row = 0
    for index in range(len(result)):
        at_us = min(first_us + index * STEP_US, time_us[-1])
        while time_us[row + 1] < at_us:
            row += 1
        share = (at_us - time_us[row]) / (time_us[row + 1] - time_us[row])
        for column in range(result.shape[1]):
            change = states[row + 1, column] - states[row, column]
            if column == HEADING:
                result[index, column] = wrap(states[row, column] + share * wrap(change))
            else:
                result[index, column] = states[row, column] + share * change
