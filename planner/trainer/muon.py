"""Muon (Jordan et al., 2024) for weight matrices, and AdamW for all else.

PyTorch's own Muon takes only matrices, cannot skip a step on the device, and is slow on a CPU.
"""

from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

_NARROWEST = 16  # a thinner matrix is an input or output layer, or a table
_QUINTIC = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5
_ADAM_RMS = 0.2  # updates get the usual size of AdamW's, so that both share a learning rate


class Muon(torch.optim.AdamW):
    found_inf: Tensor

    def __init__(self, parameters: ParamsT, momentum: float, **settings: Any) -> None:
        super().__init__(parameters, **settings)
        self.momentum = momentum

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        skipped = self.found_inf.bool()
        for group in self.param_groups:
            if group.get("muon", True):
                self._step_matrices(group, skipped)
        super().step()

    def _step_matrices(self, group: dict[str, Any], skipped: Tensor) -> None:
        for weight in group["params"]:
            if weight.dim() != 2 or min(weight.shape) < _NARROWEST:
                continue
            gradient, weight.grad = weight.grad, None  # hides it from AdamW
            state = self.state[weight]
            if not state:
                state.update(step=torch.zeros(()), average=torch.zeros_like(weight))
            average = state["average"].lerp(gradient, 1 - self.momentum)
            update = _orthogonal(gradient.lerp(average, self.momentum)) * _ADAM_RMS * max(weight.shape) ** 0.5
            moved = weight - group["lr"] * (update + group["weight_decay"] * weight)
            state["average"] = torch.where(skipped, state["average"], average)
            weight.copy_(torch.where(skipped, weight, moved))


def _orthogonal(matrix: Tensor) -> Tensor:
    """The same singular vectors with singular values near 1, by Newton-Schulz iteration."""
    if matrix.size(0) > matrix.size(1):
        return _orthogonal(matrix.T).T
    a, b, c = _QUINTIC
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
