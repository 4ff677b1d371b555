"""Samples as PyTorch Geometric graphs. A batch is one graph."""

from collections.abc import Callable, Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from planner.features.feature_set import EXTRA, Sample
from planner.scene.ragged import offsets_of, owners

_NODE_SETS = ("actor", "lane")
_ALIGNMENT = 64

_Layout = dict[str, tuple[slice, torch.dtype, torch.Size]]


class SceneGraph(Data):
    """The arrays of some samples as tensors, joined as PyTorch Geometric joins graphs.

    `actor_batch` and `lane_batch` give each node's sample; `actor_ptr` and `lane_ptr` each sample's first node.
    """

    @property
    def num_nodes(self) -> int:
        return len(self.actor_position) + len(self.lane_position)

    @property
    def num_graphs(self) -> int:
        return len(self.target)

    def __cat_dim__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> int:
        return 1 if _ends(key) else 0

    def __inc__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        return torch.tensor([[len(self[f"{end}_position"])] for end in _ends(key)]) if _ends(key) else 0


def _ends(key: str) -> tuple[str, ...]:
    """The node sets that an edge index runs from and to; nothing for any other array."""
    ends = tuple(key.split("_to_"))
    return ends if len(ends) == 2 and set(ends) <= set(_NODE_SETS) else ()


def collate(samples: Sequence[Sample]) -> SceneGraph:
    """What `Batch.from_data_list` gives with `follow_batch`, without a tensor for every array of every sample."""
    arrays = {}
    for nodes in _NODE_SETS:
        arrays[f"{nodes}_ptr"] = offsets_of([len(sample[f"{nodes}_position"]) for sample in samples])
        arrays[f"{nodes}_batch"] = owners(arrays[f"{nodes}_ptr"])
    for key in samples[0]:
        parts = [sample[key] for sample in samples]
        if ends := _ends(key):
            shifts = np.stack([arrays[f"{end}_ptr"] for end in ends])
            starts = offsets_of([part.shape[1] for part in parts]).tolist()
            arrays[key] = np.empty((2, starts[-1]), np.int64)
            for i, part in enumerate(parts):
                np.add(part, shifts[:, i, None], out=arrays[key][:, starts[i] : starts[i + 1]])
        elif key.startswith(EXTRA):
            name = key.removeprefix(EXTRA)
            arrays[name], arrays[f"{name}_batch"] = (
                np.concatenate(parts),
                owners(offsets_of(list(map(len, parts)))),
            )
        else:
            arrays[key] = np.concatenate(parts)
    return SceneGraph(**{key: torch.from_numpy(array) for key, array in arrays.items()})


def _packed(graph: SceneGraph) -> tuple[Callable[..., SceneGraph], tuple]:
    """Sends a graph to another process in one block of shared memory.

    PyTorch would make a block for each tensor, which takes a loader worker longer than building the batch.
    """
    layout: _Layout = {}
    others, size = {}, 0
    for key, value in graph.items():
        if isinstance(value, Tensor) and value.is_cpu and not value.requires_grad:
            layout[key] = slice(size, size + value.nbytes), value.dtype, value.shape
            size += value.nbytes + -value.nbytes % _ALIGNMENT
        else:
            others[key] = value
    block = torch.empty(size, dtype=torch.uint8).share_memory_()
    for key, view in _views(block, layout).items():
        view.copy_(graph[key])
    return _unpacked, (block, layout, others)


def _unpacked(block: Tensor, layout: _Layout, others: dict[str, Any]) -> SceneGraph:
    return SceneGraph(**_views(block, layout), **others)


def _views(block: Tensor, layout: _Layout) -> dict[str, Tensor]:
    """Each with a storage of its own, or `torch.save` and `torch.compile` would take them for aliases."""
    memory = block.numpy()
    return {
        key: torch.frombuffer(memory[span], dtype=dtype).view(shape)
        if shape.numel()
        else torch.empty(shape, dtype=dtype)
        for key, (span, dtype, shape) in layout.items()
    }


ForkingPickler.register(SceneGraph, _packed)
