"""A model's random draws as named tensors, which an exported file takes as inputs."""

from collections import Counter
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_NAMES = {torch.randn: "noise", torch.randn_like: "noise", torch.rand: "uniform", torch.rand_like: "uniform"}


class Noise(TorchFunctionMode):
    """Answers each draw from `draws`, and adds those that it lacks: `noise`, `noise_1` and on, or `uniform`."""

    def __init__(self, draws: dict[str, Tensor]) -> None:
        super().__init__()
        self.draws, self._counts = draws, Counter[str]()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in _NAMES:
            return func(*args, **(kwargs or {}))
        kind = _NAMES[func]
        name = f"{kind}_{self._counts[kind]}".removesuffix("_0")
        self._counts[kind] += 1
        if name not in self.draws:
            self.draws[name] = func(*args, **(kwargs or {}))
        return self.draws[name].clone()  # the model may change it in place
