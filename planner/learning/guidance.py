"""Losses for self-play where the noise on an action changes nothing, so that no reward can teach."""

from typing import Any

import numpy as np
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from planner.scene.scene import VX

_STANDING_MPS = 0.1
_HOLDING = -0.25  # an action that keeps a vehicle standing, from which noise can still start it
_BRAKE_WEIGHT, _PASSING_WEIGHT = 0.5, 4.0


def hints_of(info: dict[str, Any]) -> np.ndarray:
    """[slots, 2], from the environment's `info`."""
    return np.column_stack([info["ego"][:, VX] < _STANDING_MPS, info["passing_action"]])


def guidance_loss(actions: Tensor, hints: Tensor) -> Tensor:
    """A vehicle that stands brakes no harder than it must, and one before an obstacle steers round it.

    When to go is left to the rewards.
    """
    (accelerate, left), (is_standing, passing) = actions.unbind(dim=1), hints.unbind(dim=1)
    braking = is_standing * (_HOLDING - accelerate).clamp(min=0).square()
    steering = (passing != 0) * smooth_l1_loss(left, passing, reduction="none", beta=0.2)
    return (_BRAKE_WEIGHT * braking + _PASSING_WEIGHT * steering).mean()
