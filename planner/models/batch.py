"""Samples as PyTorch Geometric graphs. A batch is one graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from planner.features.builders import EXTRA
from planner.features.batching import Sample
from planner.scene.ragged import offsets_of, owners

_NODE_SETS = ("actor", "lane")


class SceneGraph(Data):
    """The arrays of some samples as tensors, joined as PyTorch Geometric joins graphs.

    `actor_batch` and `lane_batch` give each node's sample; `actor_ptr` and `lane_ptr` each sample's first node.
    """

    @property
    def num_nodes(self) -> int:
        return self.actor_position.size(0) + self.lane_position.size(0)

    @property
    def num_graphs(self) -> int:
        return self.target.size(0)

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
            arrays[name] = np.concatenate(parts)
            arrays[f"{name}_batch"] = owners(offsets_of(list(map(len, parts))))
        else:
            arrays[key] = np.concatenate(parts)
    return SceneGraph(**{key: torch.from_numpy(array) for key, array in arrays.items()})


def mark_counts(graph: SceneGraph) -> bool:
    """Has the compiler take the counts of samples, nodes and edges as variables.

    Returns whether they are all 2 or more. For a count of 0 or 1, it would want to compile anew.
    """
    counted = [
        (value, graph.__cat_dim__(key, value))
        for key, value in graph.items()
        if isinstance(value, Tensor) and value.dim()
    ]
    for value, axis in counted:
        torch._dynamo.maybe_mark_dynamic(value, axis)
    return all(value.size(axis) > 1 for value, axis in counted)
