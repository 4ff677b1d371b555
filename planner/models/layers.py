"""Message passing over a batch graph. Every layer takes empty node and edge sets."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import torch
from torch import Tensor, nn

from planner.models.sparse import Adjacency

POSITION_SCALE_M = 10.0
_ALIGNMENT = 8  # elements; tensor cores want a matrix to start at a multiple of 16 bytes


def mlp(inputs: int, width: int, outputs: int | None = None) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, width),
        nn.LayerNorm(width),
        nn.ReLU(inplace=True),
        nn.Linear(width, outputs or width),
    )


def sum_into(messages: Tensor, destination: Tensor, count: int) -> Tensor:
    return messages.new_zeros(count, *messages.shape[1:]).index_add_(0, destination, messages)


def seen_from(vectors: Tensor, heading: Tensor) -> Tensor:
    """[..., 2] vectors in the frame whose x axis is the unit vector `heading`."""
    (x, y), (cos, sin) = vectors.unbind(-1), heading.unbind(-1)
    return torch.stack(_turned_back(x, y, cos, sin), dim=-1)


def _turned_back(x: Tensor, y: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    return torch.addcmul(cos * x, sin, y), torch.addcmul(cos * y, sin, x, value=-1)


@contextmanager
def weights_cast_together(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Autocast spends a kernel on each weight and bias of a linear layer, and another on its gradient.

    Within this block the layers read parts of one cast copy.
    """
    owned = []
    is_eager = not torch.compiler.is_compiling()  # the compiler fuses the casts itself
    if is_eager and torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
        linear = (module for module in model.modules() if type(module) is nn.Linear)
        owned = [(module, *named) for module in linear for named in module.named_parameters(recurse=False)]
        owned.sort(key=lambda each: each[2].numel() % _ALIGNMENT != 0)
        whole = torch.cat([weight.flatten() for _, _, weight in owned]).to(
            torch.get_autocast_dtype(device.type)
        )
        parts = whole.split([weight.numel() for _, _, weight in owned])
        for (module, name, weight), part in zip(owned, parts, strict=True):
            vars(module)[name] = part.view_as(weight)  # found before the parameter of that name
    try:
        yield
    finally:
        for module, name, _ in owned:
            del vars(module)[name]


class LaneConv(nn.Module):
    """LaneGCN's residual block: a linear map for a node itself, and one for each relation to its neighbours."""

    def __init__(self, width: int, relations: int) -> None:
        super().__init__()
        self.own = nn.Linear(width, width, bias=False)
        self.neighbours = nn.Linear(relations * width, width, bias=False)
        self.norm = nn.LayerNorm(width)
        self.mix = nn.Linear(width, width, bias=False)
        self.mix_norm = nn.LayerNorm(width)

    def forward(self, nodes: Tensor, links: Adjacency) -> Tensor:
        own = self.own(nodes)  # in the type that autocast has chosen
        mixed = own.add_(links.convolve(nodes.to(own.dtype), self.neighbours.weight.to(own.dtype)))
        return (nodes + self.mix_norm(self.mix(self.norm(mixed).relu_()))).relu_()


class PairEncoder(nn.Module):
    """Encodes how the source of each pair lies, seen from its destination. It serves all layers of a stage."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(7, width), nn.ReLU(inplace=True), nn.Linear(width, width))

    def forward(self, sources: Tensor, destinations: Tensor, pairs: Tensor) -> Tensor:
        """Poses are [nodes, 4]: x, y, and the heading's cosine and sine."""
        # A row for each quantity and a column for each pair: arithmetic is slow along an axis of two.
        x, y, cos, sin = sources.T.index_select(1, pairs[0]).unbind()
        own_x, own_y, own_cos, own_sin = destinations.T.index_select(1, pairs[1]).unbind()
        x, y = x - own_x, y - own_y
        offset = torch.stack(_turned_back(x, y, own_cos, own_sin))
        heading = _turned_back(cos, sin, own_cos, own_sin)
        near_field = torch.tanh(offset / 3)  # resolves the few metres that decide which lane it is
        distance = torch.addcmul(x * x, y, y).sqrt()
        inputs = torch.stack(
            [*(offset / POSITION_SCALE_M).unbind(), *near_field.unbind(), distance.log1p(), *heading]
        )
        first, _, second = cast(list[nn.Linear], list(self.encode))
        # With the weight laid out this way, its gradient is a product that BLAS takes seven times faster.
        return second(torch.addmm(first.bias, inputs.T, first.weight.T.contiguous()).relu_())


class PairAttention(nn.Module):
    """Each destination attends to its paired sources. Projections are made for each node, not for each pair."""

    columns: Tensor

    def __init__(self, source_width: int, width: int, heads: int) -> None:
        super().__init__()
        pair_width = min(source_width, width)
        self.head_width = pair_width // heads
        # Products with this sum over a head's columns, and spread over them, faster than a short axis allows.
        self.register_buffer(
            "columns", torch.eye(heads).repeat_interleave(self.head_width, 1), persistent=False
        )
        self.source_norm, self.destination_norm = nn.LayerNorm(source_width), nn.LayerNorm(width)
        self.query, self.message = nn.Linear(width, pair_width), nn.Linear(source_width, pair_width)
        self.out = nn.Linear(pair_width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 2 * width),
            nn.ReLU(inplace=True),
            nn.Linear(2 * width, width),
        )

    def forward(self, sources: Tensor, destinations: Tensor, pairs: Tensor, geometry: Tensor) -> Tensor:
        source, destination, count = pairs[0], pairs[1], destinations.size(0)
        messages = self.message(self.source_norm(sources)).index_select(0, source).add_(geometry).relu_()
        # The ego attends to thousands of nodes. A GPU would add them up, and their gradients, in 8 bits under bf16.
        queries = self.query(self.destination_norm(destinations)).float() * self.head_width**-0.5
        products = queries.index_select(0, destination) * messages
        scores = (products @ self.columns.T).to(products.dtype)
        weights = (_softmax(scores, destination, count) @ self.columns).to(products.dtype)
        gathered = sum_into(messages * weights, destination, count)
        destinations = destinations + self.out(gathered)
        return destinations + self.feed_forward(destinations)


def _softmax(scores: Tensor, group: Tensor, count: int) -> Tensor:
    """Over the rows of each group."""
    index = group[:, None].expand_as(scores)
    highest = scores.new_full((count, scores.size(1)), -torch.inf).scatter_reduce_(
        0, index, scores.detach(), "amax"
    )
    powers = (scores - highest.index_select(0, group)).exp()
    return powers / sum_into(powers, group, count).index_select(0, group)
