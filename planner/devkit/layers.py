"""The devkit's layers, arranged for its very large graphs: little is computed or kept for each edge."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from planner.models.layers import LaneConv, sum_into


class SegmentConv(LaneConv):
    """LaneConv with the devkit's initial weights."""

    def __init__(self, width: int, relations: int) -> None:
        super().__init__(width, relations)
        nn.init.uniform_(self.neighbours.weight, -(width**-0.5), width**-0.5)


class SumAttention(nn.Module):
    """A destination receives the plain sum of a two-layer network over its pairs.

    That network's first layer is applied to each node, not to each pair, and its second after the sum, which
    leaves at most one matrix product for a pair where the devkit has four.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.source, self.destination = nn.Linear(width, width), nn.Linear(width, width)
        self.offset = nn.Linear(2, width)
        self.pair, self.message = nn.Linear(3 * width, width), nn.Linear(width, width)
        self.norm, self.out = nn.LayerNorm(width), nn.Linear(width, width)

    def forward(
        self, sources: Tensor, destinations: Tensor, source: Tensor, destination: Tensor, offsets: Tensor
    ) -> Tensor:
        """Pair i joins row `source[i]` to row `destination[i]`, and lies `offsets[i]` from the latter."""
        of_source, of_offset, of_destination = self.pair.weight.chunk(3, dim=1)
        own, ones = self.destination(destinations).relu_(), torch.ones_like(offsets[:, :1])
        encoder = torch.cat([self.offset.weight, self.offset.bias[:, None]], dim=1)
        total = PairSum.apply(
            linear(self.source(sources).relu_(), of_source),
            linear(own, of_destination, self.pair.bias),
            encoder.to(own.dtype),
            of_offset.to(own.dtype),
            torch.cat([offsets, ones], dim=1).to(own.dtype),
            source,
            destination,
        )
        # By way of the mean, as a sum over thousands of segments could overflow half precision.
        pair_counts = sum_into(ones, destination, destinations.size(0))
        mixed = self.norm(torch.addcmul(own, pair_counts, self.message(total / pair_counts.clamp(min=1))))
        return (destinations + self.out(mixed.relu_())).relu_()


class PairSum(torch.autograd.Function):
    """For each destination, the float32 sum over its pairs of

        relu(sources[source] + destinations[destination] + weight @ relu(encoder @ offset)),

    where an offset is x, y and 1. Autograd would keep two floats for each pair and channel; this keeps a byte.
    """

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
