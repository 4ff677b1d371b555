"""Open-loop errors of a prediction, measured in validation."""

import torch
from torch import Tensor
from torchmetrics import Metric

from planner.models.batch import SceneGraph
from planner.models.losses import angle_between, masked_mean
from planner.models.model import Prediction

ERRORS = ("ade", "fde", "ahe", "fhe", "miss_rate", "min_ade")
BASELINE = "constant_velocity_ade"
WHOLE = "whole_"  # before a name: over the samples whose target has every pose
DEVKIT_ERRORS = (
    "avg_displacement_error",
    "final_displacement_error",
    "avg_heading_error",
    "final_heading_error",
)
_MISS_M = 16.0  # nuPlan's threshold at 8 s


class MaskedMean(Metric):
    """torchmetrics' own mean either drops NaN or, told not to, ignores the weights."""

    total: Tensor
    count: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("total", torch.zeros((), dtype=torch.float64), "sum")
        self.add_state("count", torch.zeros((), dtype=torch.int64), "sum")

    def update(self, values: Tensor, counted: Tensor) -> None:
        self.total += torch.where(counted, values.double(), 0).sum()
        self.count += counted.sum()

    def compute(self) -> Tensor:
        return self.total / self.count


def errors(prediction: Prediction, graph: SceneGraph, step_s: float) -> dict[str, Tensor]:
    """A value for each sample, of the likeliest mode. "Final" is the last pose that the target has."""
    valid, target, plan = graph.target_valid, graph.target, prediction.likeliest
    last = (valid.sum(dim=1, keepdim=True) - 1).clamp(min=0)
    distance = (plan[..., :2] - target[..., :2]).norm(dim=-1)
    turn = angle_between(plan[..., 2], target[..., 2]).abs()
    by_mode = (prediction.trajectories[..., :2] - target[:, None, :, :2]).norm(dim=-1)
    measured = {
        "ade": masked_mean(distance, valid),
        "fde": distance.gather(1, last)[:, 0],
        "ahe": masked_mean(turn, valid),
        "fhe": turn.gather(1, last)[:, 0],
        "miss_rate": (~(torch.where(valid, distance, 0).amax(dim=1) <= _MISS_M)).float(),
        "min_ade": masked_mean(by_mode, valid[:, None]).amin(dim=1),
    }
    if "actor_history" in graph:
        times = torch.arange(1, target.size(1) + 1, device=target.device) * step_s
        coasting = graph.actor_history[graph.actor_ptr[:-1], -1, None, 4:] * times[:, None]
        measured[BASELINE] = masked_mean((coasting - target[..., :2]).norm(dim=-1), valid)
    if "lane_status" in graph:  # the devkit's features; it counts a heading error above pi as negative
        signed = angle_between((plan[..., 2] - target[..., 2]).abs(), torch.zeros_like(turn))
        devkit = measured["ade"], measured["fde"], masked_mean(signed, valid), signed.gather(1, last)[:, 0]
        measured |= dict(zip(DEVKIT_ERRORS, devkit, strict=True))
    return measured
