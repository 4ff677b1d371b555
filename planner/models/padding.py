"""Batches of one fixed shape, for the compiler. Extra samples take up the rows that a batch lacks."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from planner.features.batching import edge_ends
from planner.models.batch import SceneGraph

Shapes = dict[str, tuple[int, ...]]

_DEVIATIONS = 3  # a batch that is larger still is too rare to pay for in every step
_SLACK = 0.01
_SAMPLES_FOR_EACH_EXTRA = 16


def shapes_of(graph: SceneGraph) -> Shapes:
    return {key: tuple(value.shape) for key, value in graph.items() if isinstance(value, Tensor)}


class Padding:
    """Room for nearly all batches that are like some examples.

    The extra samples share the extra rows evenly, and their edges join only their own nodes. Their values are
    copies of real rows, because a NaN that zeros led to would reach the gradient even with a weight of 0. Their
    integers are 0, which is a valid index. An axis that the features pad themselves grows by more zeros.
    """

    def __init__(self, examples: Sequence[Shapes]) -> None:
        samples = np.array([example["target"][0] for example in examples])
        self.samples = int(samples.max()) + 1 + int(samples.max()) // (_SAMPLES_FOR_EACH_EXTRA + 1)
        self.shapes: Shapes = {}
        for key in examples[0]:
            lengths = np.array([example[key] for example in examples]).T
            # Arrays of equal length stay so, as room depends on nothing but the lengths.
            self.shapes[key] = tuple(
                self.samples + _room(seen - samples) if axis == _row_axis(key) else _inner_room(seen)
                for axis, seen in enumerate(lengths)
            )
        for key in self.shapes.keys() & {"actor_ptr", "lane_ptr"}:
            self.shapes[key] = (self.samples + 1,)
        self._actors_each = _actors_each(self.shapes)
        if self._actors_each:
            self.shapes["actor_batch"] = (self.samples * self._actors_each,)

    def for_few(self, graph: SceneGraph) -> "Padding":
        """Room of the same kind for a small batch, with twice its rows."""
        twice = {
            key: tuple(
                2 * length if axis == _row_axis(key) else max(length, room)
                for axis, (length, room) in enumerate(zip(shape, self.shapes[key], strict=True))
            )
            for key, shape in shapes_of(graph).items()
        }
        return Padding([twice])

    def fits(self, graph: SceneGraph) -> bool:
        """Whether each array has room for its rows, and for one more for each extra sample."""
        shapes, extra = shapes_of(graph), self.samples - graph.num_graphs
        return (
            extra > 0
            and shapes.keys() == self.shapes.keys()
            and all(
                length + (extra if axis == _row_axis(key) else 0) <= room
                for key, shape in shapes.items()
                for axis, (length, room) in enumerate(zip(shape, self.shapes[key], strict=True))
            )
        )

    def __call__(self, graph: SceneGraph) -> SceneGraph:
        """A batch that fits, with its own samples and rows first. It reads nothing back from the device."""
        samples, device = graph.num_graphs, graph.target.device
        extra = self.samples - samples

        @cache
        def count_to(stop: int) -> Tensor:
            return torch.arange(stop, device=device)

        @cache
        def repeated(rows: int, room: int) -> Tensor:
            return count_to(room) % rows

        def share(key: str) -> tuple[int, int]:
            """The first extra row of an array, and how many an extra sample has. The last has the rest too."""
            rows = graph[key].size(0)
            return rows, (self.shapes[key][0] - rows) // extra

        def ends(nodes: str, count: int) -> Tensor:
            (first, each), edge = share(f"{nodes}_position"), count_to(count)
            return (edge // extra % each + first).add(edge % extra, alpha=each)

        def padded(key: str, value: Tensor) -> Tensor:
            shape = self.shapes[key]
            if self._actors_each and key == "actor_ptr":
                return count_to(shape[0]) * self._actors_each
            if self._actors_each and key == "actor_batch":
                return count_to(shape[0]) // self._actors_each
            if sets := edge_ends(key):
                tails = {nodes: ends(nodes, shape[1] - value.size(1)) for nodes in sets}
                return torch.cat([value, torch.stack([tails[nodes] for nodes in sets])], dim=1)
            if key in ("actor_ptr", "lane_ptr"):
                rows = key.replace("_ptr", "_batch")
                first, each = share(rows)
                starts = torch.arange(first + each, first + extra * each, each, device=device)
                return pad(torch.cat([value, starts]), (0, 1), value=self.shapes[rows][0])
            if key.endswith("_batch") and value.dim() == 1 and not value.is_floating_point():
                first, each = share(key)
                owners = (count_to(shape[0] - first) // each).clamp(max=extra - 1) + samples
                return torch.cat([value, owners.to(value.dtype)])
            if value.numel() and value.dim() and (value.is_floating_point() or value.dtype == torch.bool):
                value = value.index_select(0, repeated(value.size(0), shape[0]))
            return _with_zeros(value, shape)

        return SceneGraph(**{key: padded(key, graph[key]) for key in self.shapes})


def _row_axis(key: str) -> int:
    return 1 if edge_ends(key) else 0


def _room(lengths: np.ndarray) -> int:
    lengths = np.maximum(lengths, 0)
    return int(np.ceil((1 + _SLACK) * lengths.mean() + _DEVIATIONS * lengths.std()))


def _inner_room(lengths: np.ndarray) -> int:
    return int(lengths.max()) + int(np.ceil(lengths.std()))


def _actors_each(shapes: Shapes) -> int:
    """Where actors are [samples, actors, ...] and not the nodes of one graph, how many each sample has."""
    shape = shapes.get("actor_position", ())
    return shape[1] if len(shape) == 3 and "actor_batch" in shapes else 0


def _with_zeros(value: Tensor, shape: tuple[int, ...]) -> Tensor:
    lacking = [room - length for room, length in zip(shape, value.shape, strict=True)]
    return pad(value, [each for count in reversed(lacking) for each in (0, count)]) if any(lacking) else value
