"""From the datasets of a training to the samples that it draws, and those that it validates on."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from planner.cache.contents import Contents
from planner.cache.folder import CacheFolder
from planner.cache.reader import Cache
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.splits import Split, learnt_logs, with_groups
from planner.features.feature_set import FeatureSet
from planner.learning.first_release import recover_split
from planner.learning.mixture import Datasets, about, checked_sources
from planner.learning.samples import CachedSamples, DatasetOrKind, SampleRequest, Selected
from planner.learning.sampling import Sampling
from planner.learning.training_split import TrainingSplit, split_rows
from planner.support.errors import InputError, some_of
from planner.support.workers import Workers

Requests = dict[str, SampleRequest]  # by the dataset's name, which is empty for one that is alone

log = logging.getLogger(__name__)


def requests_for(
    datasets: DatasetOrKind | Datasets, path: Path, wanted: ScenarioFilter | None, split: Split, seed: int
) -> Requests:
    if not isinstance(datasets, Mapping):
        return {"": SampleRequest(path, datasets, wanted, split, seed)}
    requests = {}
    for name, source in checked_sources(datasets).items():
        own = (
            source.split
            if isinstance(source.split, Split)
            else replace(split, name=source.split or split.name)
        )
        requests[name] = SampleRequest(
            path, source.dataset, source.scenario_filter or wanted, own, seed, source.weight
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
    resumed: Mapping[str, Any],
) -> dict[str, Part]:
    """`learnt` are the logs that the model has been trained on before."""
    contents = next(iter(selected.values())).cache.contents
    logs = {name: set(contents.logs_among(one.rows)) for name, one in selected.items()}
    for one, other in combinations(logs, 2):
        if both := sorted(logs[one] & logs[other]):
            raise InputError(
                f"data.{one} and data.{other}: both select {some_of(both, 3)}. Keep each log in one."
            )
    splits: dict[str, TrainingSplit] = {}
    for name, request in requests.items():
        with about(name):
            if resumed.get("as_first_released"):
                splits[name] = recover_split(selected[name], request, sampling, resumed["digests"])
            else:
                splits[name] = split_rows(selected[name], request, learnt, name)
    trained = (log for split in splits.values() for log in contents.logs_among(split.train))
    groups = with_groups(trained, contents.groups) & set(contents.groups.values())
    parts = {}
    for name, (train, val, is_drawn) in splits.items():
        with about(name):
            request, val = requests[name], _apart_from(groups, contents, train, val)
        parts[name] = Part(
            request, *sampling.subsets(train, val, request.seed), is_drawn and request.weight > 0
        )
    return parts


def _apart_from(groups: set[str], contents: Contents, train: np.ndarray, val: np.ndarray) -> np.ndarray:
    """Datasets are split one by one, so one may hold out a window of a drive that another trains on."""
    overlapping = learnt_logs(groups, contents.groups) - set(contents.logs_among(train))
    if (is_seen := contents.in_logs(overlapping)[val]).all():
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
    contents, used = cache.contents, [part for part in parts.values() if part.request.weight]
    sampling.warn_of_absent_types(contents)
    train, chances = (
        np.concatenate([part.train for part in used]),
        [sampling.draw_weights(contents, part.train) for part in used],
    )
    weights = chances[0]
    if len(used) > 1:
        within = [
            np.ones(len(part.train)) if own is None else own for part, own in zip(used, chances, strict=True)
        ]
        weights = np.concatenate(
            [part.request.weight * own / (own.sum() or 1) for part, own in zip(used, within, strict=True)]
        )
    val = np.concatenate([part.val for part in parts.values()])
    datasets = np.arange(len(parts)).repeat([len(part.val) for part in parts.values()])
    return (
        CachedSamples(cache, train, None, weights, sampling.weights_in_loss(contents, train)),
        CachedSamples(
            cache, val, None, None, sampling.weights_in_loss(contents, val), None if "" in parts else datasets
        ),
    )
