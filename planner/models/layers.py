"""Message passing over a batch graph. Every layer takes empty node and edge sets."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from torch_geometric.utils import softmax

POSITION_SCALE_M = 10.0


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
    return torch.stack([cos * x + sin * y, cos * y - sin * x], dim=-1)


class LaneConv(nn.Module):
    """LaneGCN's residual block: a linear map for a node itself, and one for each relation to its neighbours."""

    def __init__(self, width: int, relations: int) -> None:
        super().__init__()
        self.relations = relations
        self.own = nn.Linear(width, width, bias=False)
        self.neighbours = nn.Linear(relations * width, width, bias=False)
        self.norm = nn.LayerNorm(width)
        self.mix = nn.Linear(width, width, bias=False)
        self.mix_norm = nn.LayerNorm(width)

    def forward(self, nodes: Tensor, edges: Tensor, relation: Tensor) -> Tensor:
        # One matrix product makes each node's message for every relation, and the edges pick theirs.
        width = nodes.size(1)
        by_relation = self.neighbours.weight.view(width, self.relations, width).transpose(0, 1).flatten(0, 1)
        offered = linear(nodes, by_relation).view(-1, width)
        messages = offered.index_select(0, edges[0] * self.relations + relation)
        mixed = self.own(nodes).index_add_(0, edges[1], messages)
        return (nodes + self.mix_norm(self.mix(self.norm(mixed).relu()))).relu()


class PairEncoder(nn.Module):
    """Encodes how the source of each pair lies, seen from its destination. It serves all layers of a stage."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(7, width), nn.ReLU(inplace=True), nn.Linear(width, width))

    def forward(self, sources: Tensor, destinations: Tensor, pairs: Tensor) -> Tensor:
        """Poses are [nodes, 4]: x, y, and the heading's cosine and sine."""
        source, destination = sources.index_select(0, pairs[0]), destinations.index_select(0, pairs[1])
        offset = seen_from(source[:, :2] - destination[:, :2], destination[:, 2:])
        distance = offset.norm(dim=1, keepdim=True)
        heading = seen_from(source[:, 2:], destination[:, 2:])
        near_field = torch.tanh(offset / 3)  # resolves the few metres that decide which lane it is
        return self.encode(
            torch.cat([offset / POSITION_SCALE_M, near_field, distance.log1p(), heading], dim=1)
        )


class PairAttention(nn.Module):
    """Each destination attends to its paired sources. Projections are made for each node, not for each pair."""

    def __init__(self, source_width: int, width: int, heads: int) -> None:
        super().__init__()
        pair_width = min(source_width, width)
        self.heads, self.head_width = heads, pair_width // heads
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
        shape = len(geometry), self.heads, self.head_width
        messages = (
            (self.message(self.source_norm(sources)).index_select(0, pairs[0]) + geometry).relu().view(shape)
        )
        # The ego hears thousands of nodes. A GPU would add them up, and their gradients, in 8 bits under bf16.
        queries = self.query(self.destination_norm(destinations)).float().index_select(0, pairs[1])
        scores = (queries.view(shape) * messages).sum(dim=2) * self.head_width**-0.5
        weights = softmax(scores, pairs[1], num_nodes=destinations.size(0))
        heard = sum_into((messages * weights[..., None]).flatten(1), pairs[1], destinations.size(0))
        destinations = destinations + self.out(heard)
        return destinations + self.feed_forward(destinations)
