"""Trains a model on a feature cache, and tests one."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, is_dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from planner.cache.folder import CacheFolder
from planner.cache.reader import Cache
from planner.datasets.dataset import Dataset
from planner.datasets.filter import ScenarioFilter
from planner.datasets.splits import Split, SplitName, as_split, logs_of
from planner.features.catalog import augmentation_for, stored_features
from planner.features.feature_set import Augmentation, FeatureSet
from planner.models.checkpoint import build_model, describe_model, load_trained, model_class
from planner.models.losses import LOSSES, Term
from planner.models.model import Model
from planner.models.task import CachedSamples, PlanningTask
from planner.pipeline.cache import CacheResult, build_cache
from planner.pipeline.closed_loop import ClosedLoop, DrivingTest
from planner.pipeline.ranks import once
from planner.pipeline.rollouts import MixedSamples, Practice, RolloutTraining
from planner.pipeline.sampling import Sampling, filtered_rows, logs_among, some_rows, split_rows
from planner.support.errors import InputError, did_you_mean, some_of
from planner.support.settings import require
from planner.support.workers import Workers
from planner.trainer import Trainer, TrainerConfig, is_main_process
from planner.trainer.checkpoints import load_weights

Losses = Mapping[str, float | Term | tuple[Term, float]]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainResult:
    steps: int
    metrics: dict[str, float]  # the last validation, under names such as val/ade
    checkpoint: Path  # the best, or else the last
    stopped_by: str
    skipped_steps: int  # those with a non-finite loss or gradient
    train_logs: list[str]
    val_logs: list[str]
    settings: dict[str, Any]  # of the model and the features
    cache: CacheResult | None  # when a dataset was given


@dataclass(frozen=True)
class Evaluation:
    samples: int
    metrics: dict[str, float]  # under names such as test/ade
    cache: CacheResult | None


def train(
    cache_path: str | Path,
    output_dir: str | Path,
    *,
    dataset: Dataset | None = None,
    features: FeatureSet | None = None,
    scenario_filter: ScenarioFilter | None = None,
    splitter: str | Path | None = None,
    model: str | type[Model] | None = None,
    model_settings: Mapping[str, Any] | None = None,
    start_from: str | Path | None = None,
    losses: Losses | None = None,
    metrics: Mapping[str, Term] | None = None,
    augmentation: Augmentation | str | tuple[str, Mapping[str, Any]] = "auto",
    sampling: Sampling | None = None,
    closed_loop: ClosedLoop | None = None,
    rollouts: RolloutTraining | None = None,
    trainer: TrainerConfig | None = None,
    workers: Workers | None = None,
    seed: int = 0,
) -> TrainResult:
    """Trains on the cache at `cache_path`. With a dataset, it first builds what the cache lacks.

    `features` default to the cache's own, and `model` to that of `start_from`, a checkpoint whose weights to
    begin with, or else to LaneGCN. `losses` reweigh the model's terms by name, or add your own, with a weight
    or without. Those and `metrics` take a Prediction and a SceneGraph, and return a value for each sample.
    """
    sampling, closed_loop, workers = sampling or Sampling(), closed_loop or ClosedLoop(), workers or Workers()
    split = Split("all", None if splitter is None else Path(splitter))
    rollouts = rollouts or RolloutTraining()
    drives = {"closed_loop.scenarios": closed_loop.scenarios, "rollouts.at_steps": list(rollouts.at_steps)}
    for key, value in drives.items():
        require(dataset is not None or not value, key, value, "needs data.root")
    runner = _trainer(trainer, output_dir, seed, workers)
    start = None if start_from is None else load_trained(start_from)
    if start and model is None:
        model, model_settings = type(start.model), start.description["settings"] | dict(model_settings or {})
    kind = model_class(model or "lanegcn")
    description, terms = describe_model(kind, model_settings or {}), _loss_terms(kind, losses or {})
    features = features or (start.model.features if start else None)
    prepare = partial(_samples, cache_path, dataset, features, scenario_filter, split, seed)
    with runner.preparing() as team:
        cache, rows, built = once(team, workers, Path(cache_path).expanduser(), prepare)

    train_rows, val_rows = split_rows(cache.contents, rows, split.splitter, seed)
    train_rows = some_rows(train_rows, sampling.train_fraction, seed)
    val_rows = some_rows(val_rows, sampling.val_fraction, seed)
    train_logs, val_logs = logs_among(cache.contents, train_rows), logs_among(cache.contents, val_rows)
    for key, value in drives.items():
        apart = not (value and set(train_logs) & set(val_logs))
        require(apart, key, value, "needs training and validation in separate logs")
    drivable = replace(scenario_filter or ScenarioFilter(), expand_scenarios=False)
    in_train, in_val = (replace(drivable, log_names=tuple(logs)) for logs in (train_logs, val_logs))
    named = (augmentation, {}) if isinstance(augmentation, str) else augmentation
    varied = augmentation_for(cache.features, *named) if isinstance(named, tuple) else named
    sampling.warn_of_absent_types(cache.contents)
    weights = (
        sampling.draw_weights(cache.contents, train_rows),
        sampling.weights_in_loss(cache.contents, train_rows),
    )
    train_samples = CachedSamples(cache, train_rows, varied, *weights)
    val_samples = CachedSamples(
        cache, val_rows, loss_weights=sampling.weights_in_loss(cache.contents, val_rows)
    )

    # Only a model that drives builds samples itself, and so needs the user's own builders.
    model_features = stored_features(cache.settings, cache.path, with_extra=any(drives.values()))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = build_model(kind, model_features, description["settings"])
    if start:
        load_weights(network, start.model.state_dict(), Path(str(start_from)))
    metadata = {
        "model": description,
        "features": cache.settings,
        "training_logs": sorted({*train_logs, *(start.training_logs if start else ())}),
        "samples": {"train": train_samples.digest(), "val": val_samples.digest(), **asdict(sampling)},
        "losses": {name: weight for name, (weight, _) in terms.items()},
        "augmentation": asdict(varied) if is_dataclass(varied) else varied and type(varied).__name__,
    }
    driving_test = practice = None
    if dataset is not None and closed_loop.scenarios:
        metadata["closed_loop"] = asdict(closed_loop)
        if is_main_process():
            driving_test = DrivingTest(dataset, in_val, closed_loop, cache.features.lookback_s, seed)
    if dataset is not None and rollouts.at_steps:
        metadata["rollouts"] = asdict(rollouts)
        folder = runner.output_dir.absolute() / "rollouts"
        practice = Practice(rollouts, network, dataset, in_train, folder, workers, seed)
        train_samples = MixedSamples(**vars(train_samples), rounds=practice.rounds, share=rollouts.share)
    task = PlanningTask(network, terms, metrics, metadata, driving_test)
    fitted = runner.fit(task, train_samples, val_samples, hook=practice)
    if not fitted.interrupted and (missed := [step for step in rollouts.at_steps if step >= fitted.steps]):
        log.warning("Training ended before step %d of rollouts.at_steps.", missed[0])
    best = runner.output_dir / "checkpoints" / "best.pt"
    checkpoint = best if best.exists() else best.with_name("last.pt")
    return TrainResult(
        fitted.steps,
        fitted.metrics,
        checkpoint,
        fitted.stopped_by,
        fitted.skipped_steps,
        train_logs,
        val_logs,
        {"model": description, "features": cache.settings},
        built,
    )


def evaluate(
    checkpoint: str | Path,
    cache_path: str | Path,
    output_dir: str | Path,
    *,
    dataset: Dataset | None = None,
    scenario_filter: ScenarioFilter | None = None,
    split: Split | SplitName | None = None,
    metrics: Mapping[str, Term] | None = None,
    trainer: TrainerConfig | None = None,
    workers: Workers | None = None,
    seed: int = 0,
) -> Evaluation:
    """A checkpoint's open-loop errors on cached samples. With a dataset, it first builds what is missing."""
    trained, split, workers = load_trained(checkpoint), as_split(split), workers or Workers()
    runner = _trainer(trainer, output_dir, seed, workers)
    prepare = partial(_samples, cache_path, dataset, trained.model.features, scenario_filter, split, seed)
    with runner.preparing() as team:
        cache, rows, built = once(team, workers, Path(cache_path).expanduser(), prepare)
    if dataset is None:
        rows = rows[cache.contents.in_logs(logs_of(split, cache.contents.log_splits, seed))[rows]]
        require(len(rows) > 0, "data.split", split.name, "has no sample of the cache")
    if seen := set(logs_among(cache.contents, rows)) & set(trained.training_logs):
        log.warning("The model was trained on logs that it is tested on: %s.", some_of(sorted(seen), 3))
    task = PlanningTask(trained.model, _loss_terms(type(trained.model), {}), metrics)
    return Evaluation(len(rows), runner.test(task, CachedSamples(cache, rows)), built)


def _trainer(config: TrainerConfig | None, output_dir: str | Path, seed: int, workers: Workers) -> Trainer:
    config = config or TrainerConfig()
    return Trainer(config, output_dir, seed, executor=workers.executor, ray_address=workers.ray_address)


def _samples(
    path: str | Path,
    dataset: Dataset | None,
    features: FeatureSet | None,
    wanted: ScenarioFilter | None,
    split: Split,
    seed: int,
    workers: Workers,
) -> tuple[Cache, np.ndarray, CacheResult | None]:
    folder = CacheFolder(Path(path).expanduser())
    if dataset is None:
        cache = Cache(path)
        if features is not None:
            folder.require_features(cache.settings, features.settings())
        return cache, filtered_rows(cache.contents, wanted, split.splitter, seed), None
    if features is None and folder.has_manifest():
        features = stored_features(folder.read_manifest().features, folder.path, with_extra=True)
    built = build_cache(
        dataset,
        path,
        features=features,
        scenario_filter=wanted,
        split=split,
        seed=seed,
        workers=workers,
        recheck=False,
    )
    cache = Cache(path)
    return cache, built.rows_in(cache), built


def _loss_terms(kind: type[Model], losses: Losses) -> dict[str, tuple[float, Term]]:
    terms = {}
    for name, given in {**kind.loss_weights, **losses}.items():
        if isinstance(given, int | float) and name not in LOSSES:
            raise InputError(
                f"loss.{name}: the built-in terms are {', '.join(LOSSES)}.{did_you_mean(name, LOSSES)}"
            )
        term, weight = (
            given if isinstance(given, tuple) else (given, 1.0) if callable(given) else (LOSSES[name], given)
        )
        require(np.isfinite(weight), f"loss.{name}", weight, "must be a finite weight")
        if weight:
            terms[name] = float(weight), term
    require(bool(terms), "loss", dict(losses), "leaves no term to train on")
    return terms
