"""A graph convolution with a matrix for each relation, which keeps nothing for each edge."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

_FLOATS_IN_CACHE = 2**18


class Slots(NamedTuple):
    """Slot `node * relations + relation` lists the nodes `members[offsets[slot]:offsets[slot + 1]]`."""

    members: Tensor
    offsets: Tensor

    @classmethod
    def of(cls, members: Tensor, slot: Tensor, count: int) -> "Slots":
        sizes = slot.new_zeros(count + 1).scatter_add_(0, slot + 1, torch.ones_like(slot))
        return cls(members.index_select(0, slot.int().argsort(stable=True)), sizes.cumsum(dim=0))


class Adjacency:
    """Edges, sorted once for all the layers that use them.

    The convolution and its gradient then both only read rows. They need no zeroed buffer and no atomic addition.
    """

    def __init__(self, edges: Tensor, relation: Tensor, nodes: int, relations: int) -> None:
        source, destination, count = edges[0], edges[1], nodes * relations
        self.source, self.slot, self.count = source, relation.add(destination, alpha=relations), count
        if torch.compiler.is_exporting():
            return
        self.incoming = self.outgoing = Slots.of(source, self.slot, count)
        if torch.is_grad_enabled():
            self.outgoing = Slots.of(destination, relation.add(source, alpha=relations), count)

    def convolve(self, nodes: Tensor, weight: Tensor) -> Tensor:
        """Applies a [width, relations * width] weight to the sums of each node's sources, relation by relation."""
        if torch.compiler.is_exporting():  # the file must run without our operators
            sums = nodes.new_zeros(self.count, nodes.size(1))
            sums.index_add_(0, self.slot, nodes.index_select(0, self.source))
            return sums.view(nodes.size(0), weight.size(1)) @ weight.T
        return _convolve(nodes, weight, *self.incoming, *self.outgoing)


def _slot_sums(
    nodes: Tensor, members: Tensor, offsets: Tensor, columns: int
) -> Iterator[tuple[slice, Tensor]]:
    """[nodes, columns], for a CPU in parts that stay in its cache."""
    nodes, count, relations = nodes.detach().contiguous(), len(nodes), columns // nodes.size(1)
    size = max(_FLOATS_IN_CACHE * torch.get_num_threads() // columns if nodes.is_cpu else count, 1)
    for start in range(0, count, size):
        part, own = offsets[start * relations : (start + size) * relations + 1], members
        if size < count:
            part, own = part - part[0], members[part[0] : part[-1]]
        sums = embedding_bag(own, nodes, part, mode="sum", include_last_offset=True)
        yield slice(start, start + size), sums.view(-1, columns)


@torch.library.custom_op("planner::convolve", mutates_args=())
def _convolve(
    nodes: Tensor, weight: Tensor, members: Tensor, offsets: Tensor, out_members: Tensor, out_offsets: Tensor
) -> Tensor:
    result = nodes.new_empty(nodes.shape)
    for rows, sums in _slot_sums(nodes, members, offsets, weight.size(1)):
        torch.mm(sums, weight.T, out=result[rows])
    return result


@torch.library.custom_op("planner::convolve_gradients", mutates_args=())
def _gradients(
    by_result: Tensor,
    nodes: Tensor,
    weight: Tensor,
    members: Tensor,
    offsets: Tensor,
    out_members: Tensor,
    out_offsets: Tensor,
) -> tuple[Tensor, Tensor]:
    """Both come from the gradient's sums along the reversed edges."""
    width = nodes.size(1)
    stacked = weight.view(width, -1, width).transpose(0, 1).flatten(0, 1)
    by_nodes = nodes.new_empty(nodes.shape)
    by_stacked = torch.zeros_like(stacked, dtype=torch.promote_types(weight.dtype, torch.float32))
    for rows, sums in _slot_sums(by_result, out_members, out_offsets, weight.size(1)):
        torch.mm(sums, stacked, out=by_nodes[rows])
        by_stacked += sums.T @ nodes[rows]
    return by_nodes, by_stacked.view(-1, width, width).transpose(0, 1).flatten(1).to(weight.dtype)


def _keep(ctx: Any, inputs: tuple[Tensor, ...], output: Any) -> None:
    ctx.save_for_backward(*inputs)


def _backward(ctx: Any, by_result: Tensor) -> tuple[Tensor | None, ...]:
    return *_gradients(by_result, *ctx.saved_tensors), None, None, None, None


def _second_backward(ctx: Any, of_nodes: Tensor, of_weight: Tensor) -> tuple[Tensor | None, ...]:
    """For a loss on gradients. Those are linear in each of their three inputs."""
    by_result, nodes, weight, *slots = ctx.saved_tensors
    forward = _convolve(of_nodes, weight, *slots) + _convolve(nodes, of_weight, *slots)
    return forward, *_gradients(by_result, of_nodes, of_weight, *slots), None, None, None, None


_convolve.register_fake(lambda nodes, *_: nodes.new_empty(nodes.shape))
_gradients.register_fake(
    lambda _, nodes, weight, *__: (nodes.new_empty(nodes.shape), torch.empty_like(weight))
)
_convolve.register_autograd(_backward, setup_context=_keep)
_gradients.register_autograd(_second_backward, setup_context=_keep)
