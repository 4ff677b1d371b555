"""A model's prediction as a distribution over plans: a mode by its logit, and a Gaussian around that mode.

Plans are compared by their departure at each pose: faster, further left, and turned left. In those terms a plan
that is only slower keeps to its path, and noise gives plans that a car can drive.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from planner.models.losses import angle_between
from planner.models.model import Prediction

_SPEED_CHANGE_S = 1.5  # over which a plan takes on another speed
_SHIFT_M = 12.0  # over which it moves sideways
_LEAST_STRIDE_M = 0.5  # a shorter one says nothing of the path's curvature


class Group(NamedTuple):
    """Each is [samples, plans, ...]."""

    plans: Tensor
    modes: Tensor
    departures: Tensor  # from those modes


class PlanDistribution:
    """`speed_std_mps` and `offset_std_m` say how far plans stray from their mode."""

    def __init__(
        self, prediction: Prediction, step_s: float, speed_std_mps: float, offset_std_m: float
    ) -> None:
        self.means, self.log_probs = prediction.trajectories, prediction.logits.log_softmax(dim=1)
        self.step_s, self.speed_std_mps, self.offset_std_m = step_s, speed_std_mps, offset_std_m
        self.time_s = step_s * torch.arange(1, self.means.size(2) + 1, device=self.means.device)
        std = self.means.new_tensor([speed_std_mps, offset_std_m, 2 * offset_std_m / _SHIFT_M])
        soonest_first = self.time_s.clamp(min=1).reciprocal()  # only the start of a plan gets driven
        self.precision = (soonest_first / soonest_first.sum())[:, None] / std**2

    @torch.no_grad()
    def sample(self, count: int) -> Group:
        """Plans come in pairs with opposite noise, so that a pair's rewards differ by the noise alone.

        A change of speed lasts. Otherwise a model would learn to leave braking, or hurrying, to a later part of its
        plan, which it never drives.
        """
        modes = torch.multinomial(self.log_probs.exp(), count // 2, replacement=True).repeat(1, 2)
        noise = torch.randn(2, len(modes), count // 2, 1, device=modes.device)
        (speed, shift), means = torch.cat([noise, -noise], dim=2), _of_modes(self.means, modes)

        faster = self.speed_std_mps * speed * (self.time_s / _SPEED_CHANGE_S).clamp(max=1)
        strides = _strides(means).clamp(min=0)
        driven_m = (strides + faster * self.step_s).clamp(min=0).cumsum(dim=2)
        x, y, heading = (means + _along(means, driven_m) - _along(means, strides.cumsum(dim=2))).unbind(dim=3)

        share, offset_m = (driven_m / _SHIFT_M).clamp(max=1), self.offset_std_m * shift
        left, turn = offset_m * share**2 * (3 - 2 * share), offset_m * 6 * share * (1 - share) / _SHIFT_M
        plans = torch.stack([x - left * heading.sin(), y + left * heading.cos(), heading + turn], dim=3)
        return Group(plans, modes, torch.stack([faster, left, turn], dim=3))

    def log_prob(self, group: Group) -> Tensor:
        """[samples, plans], up to a constant. The group must be this distribution's own."""
        moved = _of_modes(self._departure(self.means.detach()), group.modes)  # zero, but with a gradient
        return self.log_probs.gather(1, group.modes) - self._distance(group.departures - moved)

    def entropy(self) -> Tensor:
        """[samples], of the choice of a mode."""
        return -(self.log_probs.exp() * self.log_probs).sum(dim=1)

    def kl_divergence(self, reference: Prediction) -> Tensor:
        """[samples]. Modes are matched by their places, so a model that samples must have had the same noise."""
        log_ratios = self.log_probs - reference.logits.log_softmax(dim=1)
        distances = self._distance(self._departure(reference.trajectories))
        return (self.log_probs.exp() * (log_ratios + distances)).sum(dim=1)

    def _distance(self, departures: Tensor) -> Tensor:
        return (departures.square() * self.precision).sum(dim=(-2, -1)) / 2

    def _departure(self, base: Tensor) -> Tensor:
        strides, turn = _strides(base), angle_between(self.means[..., 2], base[..., 2])
        (dx, dy), course = (self.means - base)[..., :2].unbind(dim=-1), base[..., 2] + turn.detach() / 2
        ahead, left = dx * course.cos() + dy * course.sin(), dy * course.cos() - dx * course.sin()
        curvature = _moves(base)[..., 2] * strides / strides.square().clamp(min=_LEAST_STRIDE_M**2)
        faster = (_strides(self.means) - strides) / self.step_s
        return torch.stack([faster, left, turn - curvature * ahead], dim=-1)


def _of_modes(values: Tensor, modes: Tensor) -> Tensor:
    return values.take_along_dim(modes[..., None, None], dim=1)


def _moves(poses: Tensor) -> Tensor:
    """From the ego to the first pose, and from each to the next."""
    before = pad(poses, (0, 0, 1, 0))[..., :-1, :]
    return torch.cat([(poses - before)[..., :2], angle_between(poses[..., 2:], before[..., 2:])], dim=-1)


def _strides(poses: Tensor) -> Tensor:
    """Metres ahead in each move; negative in reverse."""
    (dx, dy, turn), heading = _moves(poses).unbind(dim=-1), poses[..., 2]
    course = (heading - turn / 2).detach()
    return dx * course.cos() + dy * course.sin()


def _along(poses: Tensor, distances_m: Tensor) -> Tensor:
    """The poses after some distances on the path of the forward moves, which goes straight on at its end."""
    strides = _strides(poses).clamp(min=0)
    ends, moves = strides.cumsum(dim=-1), _moves(poses) * (strides > 0)[..., None]
    into_m = distances_m[..., None] - (ends - strides)[..., None, :]
    shares = (into_m / strides.clamp(min=1e-3)[..., None, :]).clamp(0, 1)
    beyond_m, heading = (distances_m - ends[..., -1:]).clamp(min=0), poses[..., -1:, 2]
    onward = torch.stack([heading.cos(), heading.sin(), torch.zeros_like(heading)], dim=-1)
    return shares @ moves + beyond_m[..., None] * onward
