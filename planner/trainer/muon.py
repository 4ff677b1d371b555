"""Muon (Jordan et al., 2024) for weight matrices, and AdamW for all else.

PyTorch's own Muon takes only matrices, treats them one by one, cannot skip a step on the device, and is slow on a CPU.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT
from torch.optim.sgd import sgd

Shape = tuple[int, int]

_NARROWEST = 16  # a thinner matrix is an input or output layer, or a table
_QUINTIC = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5
_ADAM_RMS = 0.2  # updates get the usual size of AdamW's, so that both share a learning rate
_PADDING_SHARE = 0.1  # of the arithmetic, spent on zeros to have fewer and larger products


class Muon(torch.optim.AdamW):
    found_inf: Tensor
    dtype: torch.dtype | None = None  # of the Newton-Schulz iteration, if not the weights'

    def __init__(self, parameters: ParamsT, momentum: float, **settings: Any) -> None:
        super().__init__(parameters, **settings)
        self.momentum = momentum
        self._matrices = [list(filter(_is_matrix, group["params"])) for group in self.param_groups]
        self._stacks = {
            index: _Stacks(weights)
            for index, (group, weights) in enumerate(zip(self.param_groups, self._matrices, strict=True))
            if weights and group.get("muon", True)
        }

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for index, stacks in self._stacks.items():
            self._step_matrices(self._matrices[index], self.param_groups[index], stacks)
        super().step()

    def _step_matrices(self, weights: list[Any], group: dict[str, Any], stacks: "_Stacks") -> None:
        gradients = [weight.grad for weight in weights]
        for weight in weights:
            weight.grad = None  # hides it from AdamW
            if not self.state[weight]:
                self.state[weight].update(step=torch.zeros(()), average=torch.zeros_like(weight))
        averages = [self.state[weight]["average"] for weight in weights]

        self._descend(averages, torch._foreach_sub(averages, gradients), 1 - self.momentum, 0.0)
        updates = list(torch._foreach_lerp(gradients, averages, self.momentum))
        stacks.orthogonalise(updates, self.dtype)
        torch._foreach_mul_(updates, [_ADAM_RMS * max(weight.shape) ** 0.5 for weight in weights])
        self._descend(weights, updates, group["lr"], group["weight_decay"])

    def _descend(self, values: list[Tensor], slopes: Sequence[Tensor], lr: float, decay: float) -> None:
        """`value -= lr * (slope + decay * value)`, in one kernel that does nothing in a skipped step."""
        plain: dict[str, Any] = {"momentum": 0.0, "dampening": 0.0, "nesterov": False, "maximize": False}
        sgd(
            values, list(slopes), [], fused=True, found_inf=self.found_inf, lr=lr, weight_decay=decay, **plain
        )


def _is_matrix(weight: Tensor) -> bool:
    return weight.dim() == 2 and min(weight.shape) >= _NARROWEST


class _Stacks:
    """A place for each matrix in a few [matrices, rows, columns] stacks. Zeros around one change nothing."""

    def __init__(self, matrices: Sequence[Tensor]) -> None:
        shapes = [(min(matrix.shape), max(matrix.shape)) for matrix in matrices]
        padded = _padded_shapes(Counter(shapes))
        counts = Counter(padded[shape] for shape in shapes)
        lengths = [count * rows * columns for (rows, columns), count in counts.items()]
        self.buffer = matrices[0].new_empty(sum(lengths))
        self.stacks = {
            shape: part.view(-1, *shape)
            for shape, part in zip(counts, self.buffer.split(lengths), strict=True)
        }
        free = {shape: iter(stack) for shape, stack in self.stacks.items()}
        corners = [next(free[padded[shape]])[: shape[0], : shape[1]] for shape in shapes]
        self.places = [
            corner if corner.shape == matrix.shape else corner.T
            for corner, matrix in zip(corners, matrices, strict=True)
        ]

    def orthogonalise(self, matrices: list[Tensor], dtype: torch.dtype | None) -> None:
        """In place: the same singular vectors with singular values near 1, by Newton-Schulz iteration."""
        self.buffer.zero_()
        _copy(self.places, matrices)
        for stack in self.stacks.values():
            stack.copy_(_newton_schulz(stack, dtype or stack.dtype))
        _copy(matrices, self.places)


def _newton_schulz(stack: Tensor, dtype: torch.dtype) -> Tensor:
    a, b, c = _QUINTIC
    matrices = (stack / torch.linalg.vector_norm(stack, dim=(1, 2), keepdim=True).clamp_(min=1e-12)).to(dtype)
    for _ in range(_ITERATIONS):
        gram = torch.bmm(matrices, matrices.mT)
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=a)
    return matrices


def _copy(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """One kernel copies all that are laid out alike, but a single other would make it one for each."""
    alike = []
    for target, source in zip(targets, sources, strict=True):
        if target.stride() == source.stride():
            alike.append((target, source))
        else:
            target.copy_(source)
    if alike:
        torch._foreach_copy_([target for target, _ in alike], [source for _, source in alike])


def _padded_shapes(counts: Counter[Shape]) -> dict[Shape, Shape]:
    """Merges the two stacks that it costs least to merge, for as long as the padding stays within its share."""

    def merged(padded: dict[Shape, Shape], one: Shape, other: Shape) -> dict[Shape, Shape]:
        both = max(one[0], other[0]), max(one[1], other[1])
        return {shape: both if now in (one, other) else now for shape, now in padded.items()}

    def cost(padded: dict[Shape, Shape]) -> int:
        return sum(
            counts[shape] * rows**2 * (2 * columns + rows) for shape, (rows, columns) in padded.items()
        )

    padded = {shape: shape for shape in counts}
    limit = (1 + _PADDING_SHARE) * cost(padded)
    while pairs := list(combinations(sorted(set(padded.values())), 2)):
        cheapest = min((merged(padded, *pair) for pair in pairs), key=cost)
        if cost(cheapest) > limit:
            break
        padded = cheapest
    return padded
