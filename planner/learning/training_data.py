"""From the datasets of a training to the samples that it draws, and those that it validates on."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from planner.cache.contents import Contents
from planner.cache.folder import CacheFolder
from planner.cache.reader import Cache
from planner.datasets.marks import copies_among
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.splits import Split, learnt_logs
from planner.features.feature_set import FeatureSet
from planner.learning.mixture import Datasets, about, checked_sources, name_in_cache
from planner.learning.samples import CachedSamples, DatasetOrKind, SampleRequest, Selected
from planner.learning.sampling import Sampling
from planner.learning.training_split import TrainingSplit, split_as_named, split_rows
from planner.support.errors import InputError, some_of
from planner.support.workers import Workers

Requests = dict[str, SampleRequest]  # by the dataset's name, which is empty for one that is alone

log = logging.getLogger(__name__)


def requests_for(
    datasets: DatasetOrKind | Datasets, path: Path, wanted: ScenarioFilter | None, split: Split, seed: int
) -> Requests:
    if not isinstance(datasets, Mapping):
        return {"": SampleRequest(path, datasets, wanted, split, seed)}
    requests, sources = {}, checked_sources(datasets)
    for name, source in sources.items():
        own = (
            source.split
            if isinstance(source.split, Split)
            else replace(split, name=source.split or split.name)
        )
        requests[name] = SampleRequest(
            path,
            source.dataset,
            source.scenario_filter or wanted,
            own,
            seed,
            source.weight,
            name_in_cache(name, sources),
        )
    return requests


def select_all(requests: Requests, features: FeatureSet | None, workers: Workers) -> dict[str, Selected]:
    """They share one cache, which is opened once all have added to it."""
    built, selected = {}, {}
    for name, request in requests.items():
        with about(name):
            built[name] = request.build(features, workers)
    cache = Cache(request.path)
    if features is not None:
        CacheFolder(cache.path).require_features(cache.settings, features.settings(like=cache.settings))
    for name, request in requests.items():
        with about(name):
            selected[name] = request.for_training(cache, built[name])
    return selected


class Part(NamedTuple):
    """One dataset's rows of the cache."""

    request: SampleRequest
    train: np.ndarray
    val: np.ndarray
    is_drawn: bool


def split_all(
    requests: Requests,
    selected: Mapping[str, Selected],
    sampling: Sampling,
    learnt: Collection[str],
    named: Collection[str],
) -> dict[str, Part]:
    """`learnt` are the logs that the model has been trained on before. If any are `named`, they alone train."""
    contents = next(iter(selected.values())).cache.contents
    originals = {log: same[0] for same in copies_among(contents.marks) for log in same}
    logs = {
        name: {originals.get(log, log) for log in contents.logs_among(one.rows)}
        for name, one in selected.items()
    }
    for one, other in combinations(logs, 2):
        if both := sorted(logs[one] & logs[other]):
            raise InputError(
                f"data.{one} and data.{other}: both select {some_of(both, 3)}, or a copy. Keep each log in one."
            )
    splits: dict[str, TrainingSplit] = {}
    for name, request in requests.items():
        with about(name):
            if named:
                splits[name] = split_as_named(selected[name], named)
            else:
                splits[name] = split_rows(selected[name], request, learnt, name)
    trained = {log for split in splits.values() for log in contents.logs_among(split.train)}
    # Datasets are split one by one, so one may validate on a window of a drive that another trains on.
    overlapping = contents.in_logs(learnt_logs(trained, contents.groups, contents.marks) - trained)
    parts = {}
    for name, (train, val, is_drawn) in splits.items():
        with about(name):
            val = _unseen(val, overlapping[val])
        parts[name] = Part(requests[name], *sampling.subsets(train, val, requests[name].seed), is_drawn)
    return parts


def _unseen(val: np.ndarray, is_seen: np.ndarray) -> np.ndarray:
    if is_seen.all():
        raise InputError("every validation log overlaps a training log. Select others too.")
    if is_seen.any():
        log.info(
            f"{int(is_seen.sum()):,} validation samples are left out, as their logs overlap training logs."
        )
    return val[~is_seen]


def samples_of(
    cache: Cache, parts: Mapping[str, Part], sampling: Sampling
) -> tuple[CachedSamples, CachedSamples]:
    """For training, as yet without augmentation, and for validation."""
    contents = cache.contents
    sampling.warn_of_absent_types(contents)
    used = [part for part in parts.values() if part.request.weight]
    train = used[0].train if len(used) == 1 else np.concatenate([part.train for part in used])
    weights = (
        sampling.draw_weights(contents, train)
        if len(used) == 1
        else np.concatenate([_chances(contents, part, sampling) for part in used])
    )
    val = np.concatenate([part.val for part in parts.values()])
    datasets = np.arange(len(parts)).repeat([len(part.val) for part in parts.values()])
    return (
        CachedSamples(cache, train, None, weights, sampling.weights_in_loss(contents, train)),
        CachedSamples(
            cache, val, None, None, sampling.weights_in_loss(contents, val), None if "" in parts else datasets
        ),
    )


def _chances(contents: Contents, part: Part, sampling: Sampling) -> np.ndarray:
    """Of drawing each sample. Together they come to the dataset's weight."""
    by_type = sampling.draw_weights(contents, part.train)
    chances = np.ones(len(part.train)) if by_type is None else by_type
    return chances * (part.request.weight / (chances.sum() or 1))
