"""A batch of samples as tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from planner.features.batching import Sample, edge_ends, join_graphs, row_owners
from planner.features.builders import EXTRA
from planner.features.feature_set import FeatureSet
from planner.support.errors import InputError
from planner.support.geometric import Data

LABELS = "target", "target_valid", "actor_future", "actor_future_valid"  # what a model lacks when it drives


class SceneGraph(Data):
    """The arrays of some samples as tensors. By default they are joined as PyTorch Geometric joins graphs.

    `actor_batch` and `lane_batch` give each node's sample; `actor_ptr` and `lane_ptr` each sample's first node.
    """

    @property
    def num_nodes(self) -> int:
        return sum(self[key].size(0) for key in ("actor_position", "lane_position") if key in self)

    @property
    def num_graphs(self) -> int:
        return self.target.size(0)

    def __cat_dim__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> int:
        return 1 if edge_ends(key) else 0

    def __inc__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        return (
            torch.tensor([[len(self[f"{end}_position"])] for end in edge_ends(key)]) if edge_ends(key) else 0
        )


def collate(samples: Sequence[Sample], features: FeatureSet | None = None) -> SceneGraph:
    """One batch, joined as `features` join their samples. Without them, as one graph."""
    extras = [key for key in samples[0] if key.startswith(EXTRA)]
    own = (
        [{key: sample[key] for key in sample if key not in extras} for sample in samples]
        if extras
        else samples
    )
    arrays = dict(_batch_of(own, features) if features else join_graphs(own))
    for key in extras:
        if (name := key.removeprefix(EXTRA)) in arrays:
            raise InputError(
                f"features.extra: the features already have an array {name}. Give yours another name."
            )
        arrays |= {
            name: np.concatenate([one[key] for one in samples]),
            f"{name}_batch": row_owners(samples, key),
        }
    return SceneGraph(**{key: torch.as_tensor(array) for key, array in arrays.items()})


def _batch_of(samples: Sequence[Sample], features: FeatureSet) -> Mapping[str, Any]:
    arrays = features.batch(samples)
    if not (
        isinstance(arrays, Mapping)
        and all(isinstance(value, np.ndarray | Tensor) for value in arrays.values())
    ):
        raise InputError(f"features={features.name}: `batch` must return arrays or tensors by name.")
    targets = {key: np.concatenate([sample[key] for sample in samples]) for key in ("target", "target_valid")}
    return {**arrays, **targets}
