"""Losses for self-play where the noise on an action changes nothing, or too seldom, so that no reward can teach."""

from typing import Any

import numpy as np
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from planner.envs.action import actions_for
from planner.envs.views import Arrays
from planner.envs.way import MAY_PASS, OBSTACLE, OFFSET_SCALE_M, PASSING_OFFSET, WIDEST_OFFSET, braking_mps2
from planner.envs.wide_observation import FOR_BEND, FOR_RED, FOR_YELLOW
from planner.scene.scene import VX

_STANDING_MPS = 0.1
_HOLDING = -0.25  # an action that keeps a vehicle standing, from which noise can still start it
_PASSING_MPS, _PASSING_S = 5.5, 4.0  # the least speed for that, and the time to reach it in
_NOTICEABLE = 0.3  # an obstacle's nearness, times the offset that it needs
_DUE_MPS2, _FIRM_MPS2 = 1.5, 3.7  # braking is due from the first on; a light that needs more is passed
_HOLDING_WEIGHT, _BRAKING_WEIGHT, _PASSING_WEIGHT = 0.5, 2.0, 8.0


def hints_of(observations: Arrays, info: dict[str, Any]) -> np.ndarray:
    """[slots, 5]: a weight and the least and most action for the acceleration, and a weight and the offset's action."""
    speed = info["ego"][:, VX]
    hints = np.tile([0, -np.inf, np.inf, 0, 0], (len(speed), 1))
    hints[speed < _STANDING_MPS, :2] = _HOLDING_WEIGHT, _HOLDING
    if (way := observations.get("way")) is not None:
        red, yellow, bend = braking_mps2(way[:, [FOR_RED, FOR_YELLOW, FOR_BEND]].T)
        needed = np.maximum(np.minimum(bend, _FIRM_MPS2), (red + yellow) * (red + yellow < _FIRM_MPS2))
        must_brake, may_pass = needed > _DUE_MPS2, way[:, MAY_PASS] > 0
        wanted_mps2 = np.where(must_brake, -needed, np.maximum((_PASSING_MPS - speed) / _PASSING_S, -0.5))
        accelerate, hints[:, 4] = actions_for(wanted_mps2, OFFSET_SCALE_M * way[:, PASSING_OFFSET]).T
        hints[may_pass, 0], hints[may_pass, 1] = 2 * _PASSING_WEIGHT, accelerate[may_pass]
        hints[must_brake, 0], hints[must_brake, 2] = _BRAKING_WEIGHT, accelerate[must_brake]
        hints[:, 3] = _PASSING_WEIGHT * (np.abs(way[:, WIDEST_OFFSET]) * way[:, OBSTACLE] > _NOTICEABLE)
    return hints


def guidance_loss(actions: Tensor, hints: Tensor) -> Tensor:
    """A vehicle brakes in time for lights and bends, no harder than it must once it stands, and passes obstacles."""
    (accelerate, left), (pushing, least, most, steering, passing) = actions.unbind(dim=1), hints.unbind(dim=1)
    outside = (accelerate - accelerate.detach().clamp(least, most)).square()
    return (pushing * outside + steering * smooth_l1_loss(left, passing, reduction="none", beta=0.2)).mean()
