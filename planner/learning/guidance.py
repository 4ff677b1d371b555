"""Losses for self-play where the noise on an action changes nothing, so that no reward can teach."""

from typing import Any

import numpy as np
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from planner.envs.action import actions_for
from planner.envs.views import Arrays
from planner.envs.way import OBSTACLE, OFFSET_SCALE_M, PASSING_OFFSET, WIDEST_OFFSET
from planner.scene.scene import VX

_STANDING_MPS = 0.1
_HOLDING = -0.25  # an action that keeps a vehicle standing, from which noise can still start it
_BRAKE_WEIGHT, _PASSING_WEIGHT = 0.5, 2.0
_NOTICEABLE = 0.3  # an obstacle's nearness, times the offset that it needs


def hints_of(observations: Arrays, info: dict[str, Any]) -> np.ndarray:
    """[slots, 3]: whether each stands, whether it has an obstacle to pass, and the action that steers round that."""
    hints = np.zeros((len(info["ego"]), 3))
    hints[:, 0] = info["ego"][:, VX] < _STANDING_MPS
    if (way := observations.get("way")) is not None:
        hints[:, 1] = np.abs(way[:, WIDEST_OFFSET]) * way[:, OBSTACLE] > _NOTICEABLE
        hints[:, 2] = actions_for(hints[:, 2], OFFSET_SCALE_M * way[:, PASSING_OFFSET])[:, 1]
    return hints


def guidance_loss(actions: Tensor, hints: Tensor) -> Tensor:
    """A vehicle that stands brakes no harder than it must, and one before an obstacle steers round it.

    When to go is left to the rewards.
    """
    (accelerate, left), (is_standing, is_passing, passing) = actions.unbind(dim=1), hints.unbind(dim=1)
    braking = is_standing * (_HOLDING - accelerate).clamp(min=0).square()
    steering = is_passing * smooth_l1_loss(left, passing, reduction="none", beta=0.2)
    return (_BRAKE_WEIGHT * braking + _PASSING_WEIGHT * steering).mean()
