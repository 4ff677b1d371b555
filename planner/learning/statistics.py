"""Letting a model fit its statistics, such as the scales of its inputs, before it trains."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from planner.models.batch import SceneGraph
from planner.models.model import Model, defines
from planner.support.errors import InputError, some_of
from planner.support.randomness import separate_randomness
from planner.trainer import Samples
from planner.trainer.loading import to_device
from planner.trainer.sampling import draw_epoch, per_sample

_MOST_SAMPLES = 20_000


@dataclass(frozen=True)
class _Batches:
    """The first of an epoch, built anew for each pass over them."""

    samples: Samples
    size: int
    seed: int

    def __iter__(self) -> Iterator[SceneGraph]:
        indices, seeds = draw_epoch(
            len(self.samples), self.seed, 0, True, per_sample(self.samples, "weights")
        )
        indices, seeds = indices[:_MOST_SAMPLES], seeds[:_MOST_SAMPLES]
        for start in range(0, len(indices), self.size):
            some = slice(start, start + self.size)
            yield to_device(self.samples.batch(indices[some], seeds[some]), torch.device("cpu"))


def fit_statistics(model: Model, samples: Samples, batch_size: int, seed: int) -> None:
    """Every rank gets the same samples. What a checkpoint would not bring back is refused."""
    if not defines(type(model), "fit_statistics"):
        return
    before = _unsaved(model)
    with separate_randomness(seed), torch.no_grad():
        model.fit_statistics(_Batches(samples, batch_size, seed))
    if lost := sorted(name for name, value in _unsaved(model).items() if value != before.get(name)):
        raise InputError(
            f"model={type(model).__name__}: fit_statistics sets {some_of(lost, 3)}, which a checkpoint would "
            "not bring back. Make each with register_buffer in __init__, in its final shape."
        )
    if faulty := [name for name, value in model.named_buffers() if value.isnan().any()]:
        raise InputError(f"model={type(model).__name__}: fit_statistics leaves NaN in {some_of(faulty, 3)}.")


def _unsaved(model: Model) -> dict[str, str]:
    """By name, the shape of each tensor that a checkpoint has, and the numbers in every other attribute."""
    attributes: dict[str, Any] = dict(model.named_buffers(remove_duplicate=False))
    for prefix, layer in model.named_modules():
        own = vars(layer).keys() - vars(nn.Module()).keys()
        attributes |= {f"{prefix}.{name}".lstrip("."): vars(layer)[name] for name in own}
    shapes = {name: value.shape for name, value in model.state_dict().items() if isinstance(value, Tensor)}
    return {name: _numbers(value) for name, value in (attributes | shapes).items()}


def _numbers(value: Any) -> str:
    """As text, in which NaN equals itself. Parameters are saved wherever else they are listed."""
    leaves = [leaf for leaf in tree_leaves(value) if not isinstance(leaf, nn.Parameter | nn.Module)]
    return repr([leaf.tolist() if hasattr(leaf, "tolist") else leaf for leaf in leaves])
