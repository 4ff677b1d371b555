"""The sum over pairs in the devkit's attention. For each destination it is the float32 sum of

    relu(sources[source] + destinations[destination] + weight @ relu(encoder @ offset)),

where an offset is x, y and 1. Autograd would keep two floats for each pair and channel; these keep a byte.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from planner.support.kernels import kernel, leaf


def pair_sum(
    sources: Tensor,
    destinations: Tensor,
    encoder: Tensor,
    weight: Tensor,
    offsets: Tensor,
    source: Tensor,
    destination: Tensor,
) -> Tensor:
    walk = sources.is_cpu and sources.dtype == torch.float32 and not torch.compiler.is_compiling()
    function = WalkedSum if walk else DenseSum
    return function.apply(sources, destinations, encoder, weight, offsets, source, destination)


class DenseSum(torch.autograd.Function):
    """All pairs at once, for a GPU or the compiler."""

    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        sources, destinations, encoder, weight, offsets, source, destination = inputs
        pairs = sources.index_select(0, source)
        pairs += destinations.index_select(0, destination)
        pairs.addmm_(linear(offsets, encoder).relu_(), weight.T).relu_()
        ctx.save_for_backward(encoder, weight, offsets, source, destination, pairs.bool())
        ctx.sources = sources.size(0)
        return torch.zeros_like(destinations, dtype=torch.float32).index_add_(0, destination, pairs.float())

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        encoder, weight, offsets, source, destination, active = ctx.saved_tensors
        (by_total,) = gradients
        by_pairs = by_total.index_select(0, destination).mul_(active)
        by_sources = by_total.new_zeros(ctx.sources, weight.size(0)).index_add_(0, source, by_pairs)
        by_destinations = torch.zeros_like(by_total).index_add_(0, destination, by_pairs)
        encoded, by_pairs = linear(offsets, encoder).relu_(), by_pairs.to(weight.dtype)
        by_encoder = (by_pairs @ weight).mul_(encoded.sign()).T @ offsets
        return by_sources, by_destinations, by_encoder, by_pairs.T @ encoded, None, None, None


class WalkedSum(torch.autograd.Function):
    """Pair after pair, with no matrix product.

    While the same units of the encoder are on, `weight @ relu(encoder @ offset)` is a linear map of the offset.
    Pairs follow their lanes, so about one unit switches from a pair to the next, and the map is only amended.
    """

    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        sources, destinations, encoder, weight, offsets, source, destination = inputs
        total = destinations.new_zeros(destinations.shape)
        active = source.new_empty(source.size(0), weight.size(0), dtype=torch.bool)
        _walk(*_arrays(sources, destinations, encoder.T, weight.T, *inputs[4:], total, active))
        ctx.save_for_backward(encoder, weight, offsets, source, destination, active)
        ctx.sources = sources.size(0)
        return total

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        encoder, weight, *pairs = ctx.saved_tensors
        (by_total,) = gradients
        by_nodes = by_total.new_zeros(ctx.sources, weight.size(0)), by_total.new_zeros(by_total.shape)
        moments = torch.from_numpy(_walk_gradients(*_arrays(by_total, encoder.T, *pairs, *by_nodes))).float()
        by_encoder, by_weight = (moments * weight.T[:, None]).sum(2), (moments * encoder[..., None]).sum(1).T
        return *by_nodes, by_encoder, by_weight, None, None, None


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


@leaf
def _switch(encoder: np.ndarray, x: float, y: float, on: np.ndarray, change: np.ndarray) -> None:
    """Sets which units are `on` at an offset. `change` is 1 for those that come on, and -1 for those that go off."""
    for unit in range(len(on)):
        now = not encoder[0, unit] * x + encoder[1, unit] * y + encoder[2, unit] <= 0
        change[unit], on[unit] = now - on[unit], now


@kernel
def _walk(
    sources: np.ndarray,
    destinations: np.ndarray,
    encoder: np.ndarray,
    weight: np.ndarray,
    offsets: np.ndarray,
    source: np.ndarray,
    destination: np.ndarray,
    total: np.ndarray,
    active: np.ndarray,
) -> None:
    """Fills `total` and `active`. `encoder` and `weight` are transposed."""
    units, width = weight.shape
    on, change = np.zeros(units, np.int8), np.zeros(units, np.int8)
    slopes = np.zeros((3, width))  # float64, so that amending it does not drift
    for pair in range(len(source)):
        x, y, i, j = offsets[pair, 0], offsets[pair, 1], source[pair], destination[pair]
        _switch(encoder, x, y, on, change)
        for unit in range(units):
            for axis in range(3 if change[unit] else 0):
                share = np.float64(encoder[axis, unit]) * change[unit]
                for channel in range(width):
                    slopes[axis, channel] += share * weight[unit, channel]
        for channel in range(width):
            value = np.float32(slopes[0, channel] * x + slopes[1, channel] * y + slopes[2, channel])
            value += sources[i, channel] + destinations[j, channel]
            active[pair, channel] = value > 0
            total[j, channel] += np.float32(0) if value <= 0 else value


@kernel
def _walk_gradients(
    by_total: np.ndarray,
    encoder: np.ndarray,
    offsets: np.ndarray,
    source: np.ndarray,
    destination: np.ndarray,
    active: np.ndarray,
    by_sources: np.ndarray,
    by_destinations: np.ndarray,
) -> np.ndarray:
    """Fills the last two, and returns [units, 3, width]: offset times gradient, over the pairs where a unit is on.

    Each is a running sum's value where the unit goes off, less its value where the unit came on.
    """
    units, width = encoder.shape[1], by_total.shape[1]
    on, change, gradient = np.zeros(units, np.int8), np.zeros(units, np.int8), np.zeros(width, np.float32)
    running, moments = np.zeros((3, width)), np.zeros((units, 3, width))
    for pair in range(len(source)):
        _switch(encoder, offsets[pair, 0], offsets[pair, 1], on, change)
        for unit in range(units):
            if change[unit]:
                _add(moments[unit], running, -float(change[unit]))
        i, j = source[pair], destination[pair]
        for channel in range(width):
            gradient[channel] = by_total[j, channel] * active[pair, channel]
            by_sources[i, channel] += gradient[channel]
            by_destinations[j, channel] += gradient[channel]
        for axis in range(3):
            factor = np.float64(offsets[pair, axis])
            for channel in range(width):
                running[axis, channel] += factor * gradient[channel]
    for unit in range(units):
        _add(moments[unit], running, float(on[unit]))
    return moments


@leaf
def _add(total: np.ndarray, values: np.ndarray, factor: float) -> None:
    for row in range(len(total)):
        for column in range(total.shape[1]):
            total[row, column] += factor * values[row, column]
