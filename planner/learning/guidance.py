"""Losses for self-play where the noise on an action changes nothing, so that no reward can teach."""

from typing import Any

import numpy as np
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from planner.envs.action import actions_for
from planner.envs.views import Arrays
from planner.envs.way import MAY_PASS, OBSTACLE, OFFSET_SCALE_M, PASSING_OFFSET, WIDEST_OFFSET
from planner.scene.scene import VX

_STANDING_MPS = 0.1
_HOLDING = -0.25  # an action that keeps a vehicle standing, from which noise can still start it
_PASSING_MPS, _PASSING_S = 5.5, 4.0  # the least speed for that, and the time to reach it in
_NOTICEABLE = 0.3  # an obstacle's nearness, times the offset that it needs
_BRAKE_WEIGHT, _PASSING_WEIGHT = 0.5, 8.0


def hints_of(observations: Arrays, info: dict[str, Any]) -> np.ndarray:
    """[slots, 4]: for the acceleration a weight and the least action, and for the offset a weight and the action."""
    speed = info["ego"][:, VX]
    hints = np.zeros((len(speed), 4))
    hints[:, 0], hints[:, 1] = _BRAKE_WEIGHT * (speed < _STANDING_MPS), _HOLDING
    if (way := observations.get("way")) is not None:
        least_mps2 = np.maximum((_PASSING_MPS - speed) / _PASSING_S, -0.5)
        least, hints[:, 3] = actions_for(least_mps2, OFFSET_SCALE_M * way[:, PASSING_OFFSET]).T
        may_pass = way[:, MAY_PASS] > 0
        hints[may_pass, 0], hints[may_pass, 1] = 2 * _PASSING_WEIGHT, least[may_pass]
        hints[:, 2] = _PASSING_WEIGHT * (np.abs(way[:, WIDEST_OFFSET]) * way[:, OBSTACLE] > _NOTICEABLE)
    return hints


def guidance_loss(actions: Tensor, hints: Tensor) -> Tensor:
    """A vehicle that stands brakes no harder than it must, and one that may pass an obstacle goes round it."""
    (accelerate, left), (pushing, least, steering, passing) = actions.unbind(dim=1), hints.unbind(dim=1)
    too_slow = (least - accelerate).clamp(min=0).square()
    return (pushing * too_slow + steering * smooth_l1_loss(left, passing, reduction="none", beta=0.2)).mean()
