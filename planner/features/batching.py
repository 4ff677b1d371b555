"""The two ways to join samples into a batch: as one graph, or padded."""

from collections.abc import Mapping, Sequence

import numpy as np

from planner.scene.ragged import offsets_of, owners

Sample = dict[str, np.ndarray]
_NODE_SETS = ("actor", "lane")


def edge_ends(key: str) -> tuple[str, ...]:
    """The node sets that an index such as `lane_to_actor` runs from and to; nothing for any other array."""
    ends = tuple(key.split("_to_"))
    return ends if len(ends) == 2 and set(ends) <= set(_NODE_SETS) else ()


def join_graphs(samples: Sequence[Sample]) -> Sample:
    """Joins each array along its first axis, but [2, edges] indexes along their second, as PyTorch Geometric does."""
    arrays: Sample = {}
    for nodes in _NODE_SETS:
        if f"{nodes}_position" in samples[0]:
            arrays |= node_index(nodes, offsets_of([len(sample[f"{nodes}_position"]) for sample in samples]))
    for key in samples[0]:
        parts = [sample[key] for sample in samples]
        if ends := edge_ends(key):
            shifts = np.stack([arrays[f"{end}_ptr"] for end in ends])
            starts = offsets_of([part.shape[1] for part in parts]).tolist()
            arrays[key] = np.empty((2, starts[-1]), np.int64)
            for i, part in enumerate(parts):
                np.add(part, shifts[:, i, None], out=arrays[key][:, starts[i] : starts[i + 1]])
        else:
            arrays[key] = np.concatenate(parts)
    return arrays


def join_padded(samples: Sequence[Sample], padded: tuple[str, ...]) -> Sample:
    """Arrays whose names start with one of `padded` become [samples, most rows, ...], with at least one row."""
    parts = {key: [sample[key] for sample in samples] for key in samples[0]}
    joined = {key: (np.concatenate(some), offsets_of(list(map(len, some)))) for key, some in parts.items()}
    return padded_arrays(joined, padded)


def padded_arrays(joined: Mapping[str, tuple[np.ndarray, np.ndarray]], padded: tuple[str, ...]) -> Sample:
    """The same from joined arrays, each with the offsets of its samples' rows."""
    arrays = {}
    for key, (rows, offsets) in joined.items():
        arrays[key] = rows
        if key.startswith(padded):
            counts = np.diff(offsets)
            is_filled = np.arange(max(1, counts.max())) < counts[:, None]
            arrays[key] = np.zeros(is_filled.shape + rows.shape[1:], rows.dtype)
            arrays[key][is_filled] = rows
    # Flattened, padded actors are those of a graph, and so the same losses serve both.
    samples, actors = arrays["actor_position"].shape[:2]
    return arrays | node_index("actor", actors * np.arange(samples + 1))


def row_owners(samples: Sequence[Sample], key: str) -> np.ndarray:
    """The sample of each row of an array that is joined along its first axis."""
    return owners(offsets_of([len(sample[key]) for sample in samples]))


def node_index(nodes: str, offsets: np.ndarray) -> Sample:
    return {f"{nodes}_ptr": offsets, f"{nodes}_batch": owners(offsets)}
