"""One process runs a network on its device, for workers that simulate and encode on the cores."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import call
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from planner.features.batching import edge_ends
from planner.features.feature_set import FeatureSet
from planner.models.batch import SceneGraph
from planner.models.model import Model, Prediction, predict
from planner.support.processes import RemoteFailure
from planner.support.randomness import separate_randomness, without_noise
from planner.support.serving import ServedWorkers, ask

_TWO_TEAMS_FROM = 128  # scenarios; a smaller batch takes a GPU no less time for being halved


class _Request(NamedTuple):
    model: str
    arrays: dict[str, Any]
    forecasts: bool  # whether it wants the other actors' futures too
    seed: int | None  # for a model that draws noise


@dataclass(frozen=True)
class ServedModel:
    """In a worker, stands in for the model that a ModelServer holds under `name`."""

    features: FeatureSet
    name: str = ""
    ask: Callable[[Any], Any] = ask

    def predict(self, graph: SceneGraph, forecasts: bool, seed: int | None = None) -> Prediction:
        reply = self.ask(
            _Request(self.name, {key: _plain(value) for key, value in graph.items()}, forecasts, seed)
        )
        if isinstance(reply, RemoteFailure):
            raise reply.exception()
        trajectories, logits, *futures = map(torch.from_numpy, reply)
        return Prediction(trajectories, logits, futures[0] if futures else None)


@dataclass(frozen=True)
class ModelServer:
    """Answers the requests for one model in one batch, unless its features join samples in a way of their own."""

    models: Mapping[str, Model]
    call: Callable[..., Any] = call  # may limit the time of a batch

    def workers(self, count: int, lockstep: int) -> ServedWorkers:
        return ServedWorkers(count, serve=self, teams=1 if count * lockstep < _TWO_TEAMS_FROM else 2)

    def __call__(self, requests: list[_Request]) -> list[Any]:
        batches: dict[object, list[int]] = {}
        for index, request in enumerate(requests):
            is_graph = type(self.models[request.model].features).batch is FeatureSet.batch
            batches.setdefault(request.model if is_graph and request.seed is None else index, []).append(
                index
            )
        replies: dict[int, Any] = {}
        for indices in batches.values():
            replies.update(zip(indices, self._replies([requests[i] for i in indices]), strict=True))
        return [replies[index] for index in range(len(requests))]

    def _replies(self, requests: list[_Request]) -> list[Any]:
        try:
            return self.call(_predict_together, self.models[requests[0].model], requests)
        except Exception as error:
            if len(requests) == 1:
                return [RemoteFailure.of(error, "In the process that runs the network")]
        # Out here, the memory of a batch that was too large is free again.
        return [self._replies([request])[0] for request in requests]


def predict_from(seed: int | None, model: Model, graph: SceneGraph) -> Prediction:
    """Without a seed, a model that draws noise raises DrewNoise."""
    if seed is None:
        return without_noise(predict, model, graph)
    with separate_randomness(seed):
        return predict(model, graph)


@torch.inference_mode()
def _predict_together(model: Model, requests: list[_Request]) -> list[tuple[np.ndarray, ...]]:
    device = next(model.parameters()).device
    parts = [
        {key: torch.as_tensor(array, device=device) for key, array in request.arrays.items()}
        for request in requests
    ]
    prediction = predict_from(
        requests[0].seed, model, SceneGraph(**(parts[0] if len(parts) == 1 else _joined(parts)))
    )

    def by_request(values: Tensor, like: str) -> list[np.ndarray]:
        counts = [len(part[like]) for part in parts] if len(parts) > 1 else [len(values)]
        return [some.numpy() for some in values.cpu().split(counts)]

    columns = [by_request(prediction.trajectories, "target"), by_request(prediction.logits, "target")]
    futures = prediction.likeliest_futures if "actor_track" in parts[0] else None
    if futures is not None and any(request.forecasts for request in requests):
        columns.append(by_request(futures, "actor_position"))
    replies = zip(requests, zip(*columns, strict=True), strict=True)
    return [reply if request.forecasts else reply[:2] for request, reply in replies]


def _joined(parts: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    """Batches that are each one graph, as the batch that `collate` makes of all their samples."""

    def starts(key: str) -> list[int]:
        return np.cumsum([0, *(len(part[key]) for part in parts[:-1])]).tolist()

    joined = {}
    for key in parts[0]:
        values, (stem, _, ending) = [part[key] for part in parts], key.rpartition("_")
        is_given = f"{key}_batch" in parts[0]  # by the features, whatever its name
        has_nodes = stem in ("actor", "lane") and f"{stem}_position" in parts[0]
        if ends := edge_ends(key):
            shifts = np.array([starts(f"{end}_position") for end in ends]).T[..., None]
            joined[key] = _shifted(values, torch.as_tensor(shifts, device=values[0].device), dim=1)
        elif ending == "ptr" and has_nodes and not is_given:
            values[1:] = [offsets[1:] for offsets in values[1:]]
            joined[key] = _shifted(values, starts(f"{stem}_position"))
        elif ending == "batch" and (has_nodes or stem in parts[0]) and not is_given:
            joined[key] = _shifted(values, starts("target"))
        else:
            joined[key] = torch.cat(values)
    return joined


def _shifted(indices: list[Tensor], shifts: Any, dim: int = 0) -> Tensor:
    joined = torch.cat(indices, dim)
    for some, shift in zip(joined.split([one.size(dim) for one in indices], dim), shifts, strict=True):
        some += shift
    return joined


def _plain(value: Tensor) -> Any:
    """An array is sent without a copy."""
    try:
        return value.numpy()
    except TypeError:  # bfloat16, or sparse
        return value
