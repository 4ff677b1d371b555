"""An exponential moving average of the trained weights."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn

_WARM_UP_STEPS = 10


class WeightAverage:
    """Starts from the model's weights. Buffers are not averaged, and without a `decay` nothing is."""

    def __init__(self, model: nn.Module, decay: float | None) -> None:
        self.decay = decay
        self._weights = {
            name: weight for name, weight in model.named_parameters() if decay and weight.requires_grad
        }
        self._others = {name: weight.detach().clone() for name, weight in self._weights.items()}

    @torch.no_grad()
    def update(self, step: int) -> None:
        if self.decay:
            # A short memory at first, so that the random initial weights are soon forgotten.
            decay = min(self.decay, step / (step + _WARM_UP_STEPS))
            torch._foreach_lerp_(list(self._others.values()), list(self._weights.values()), 1 - decay)

    @torch.no_grad()
    def swap(self) -> None:
        """In place, since optimisers and compiled graphs hold on to the parameters."""
        for name, weight in self._weights.items():
            self._others[name], other = weight.detach().clone(), self._others[name]
            weight.copy_(other)

    @contextmanager
    def in_use(self) -> Iterator[Mapping[str, Tensor]]:
        """Puts the average into the model for the block, and gives the optimiser's weights."""
        self.swap()
        try:
            yield dict(self._others)
        finally:
            self.swap()
