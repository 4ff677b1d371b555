"""Trains a model on a feature cache, and tests one."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, is_dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from planner.cache.reader import Cache
from planner.datasets.dataset import Dataset
from planner.datasets.filter import ScenarioFilter
from planner.datasets.splits import Split, SplitName, as_split
from planner.features.catalog import augmentation_for, stored_features
from planner.features.feature_set import Augmentation, FeatureSet
from planner.models.checkpoint import (
    PROVENANCE,
    build_model,
    builder_code,
    describe_model,
    load_trained,
    model_class,
)
from planner.models.losses import LOSSES, Term
from planner.models.model import Model
from planner.models.task import CachedSamples, PlanningTask
from planner.pipeline.cache import CacheResult
from planner.pipeline.closed_loop import ClosedLoop, DrivingTest
from planner.pipeline.provenance import provenance_so_far, require_same_code, training_code
from planner.pipeline.ranks import once
from planner.pipeline.rollouts import MixedSamples, Practice, RolloutTraining
from planner.pipeline.run import DRAWN_SPLIT
from planner.pipeline.samples import Source, samples_to_test, samples_to_train
from planner.pipeline.sampling import Sampling, logs_among, some_rows
from planner.pipeline.training_split import TrainingSplit, first_release_splits, split_rows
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
    settings: dict[str, Any]  # of the model, the features and the losses
    cache: CacheResult | None  # when a dataset was given


@dataclass(frozen=True)
class Evaluation:
    samples: int
    metrics: dict[str, float]  # under names such as test/ade
    cache: CacheResult | None
    training_logs: list[str]  # those that it was both trained and tested on
    drawn_split: bool  # whether a draw chose its training logs


def train(
    cache_path: str | Path,
    output_dir: str | Path,
    *,
    dataset: Source = None,
    features: FeatureSet | None = None,
    scenario_filter: ScenarioFilter | None = None,
    split: Split | SplitName | None = None,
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
    accept_changed_code: bool = False,
) -> TrainResult:
    """Trains on the cache at `cache_path`. With a dataset, it first builds what the cache lacks.

    `features` default to the cache's own, and `model` to that of `start_from`, a checkpoint whose weights to
    begin with, or else to LaneGCN. `losses` reweigh the model's terms by name, or add your own, with a weight
    or without. Those and `metrics` take a Prediction and a SceneGraph, and return a value for each sample.

    It learns from the training logs alone, unless `split` names another side. In place of a dataset, its class
    chooses among the samples of a cache that holds several.
    """
    sampling, closed_loop, workers = sampling or Sampling(), closed_loop or ClosedLoop(), workers or Workers()
    split = as_split(split) if splitter is None else replace(as_split(split), splitter=Path(splitter))
    source, dataset = dataset, dataset if isinstance(dataset, Dataset) else None
    rollouts = rollouts or RolloutTraining()
    drives = {"closed_loop.scenarios": closed_loop.scenarios, "rollouts.at_steps": list(rollouts.at_steps)}
    for key, value in drives.items():
        require(dataset is not None or not value, key, value, "needs data.root")
    runner = _trainer(trainer, output_dir, seed, workers)
    start = None if start_from is None else load_trained(start_from)
    if start and not accept_changed_code:
        start.require_same_code(str(start_from), "accept_changed_code")
    if start and model is None:
        model, model_settings = type(start.model), start.description["settings"] | dict(model_settings or {})
    kind = model_class(model or "lanegcn")
    description, terms = describe_model(kind, model_settings or {}), _loss_terms(kind, losses or {})
    features = features or (start.model.features if start else None)
    path = Path(cache_path).expanduser().absolute()
    prepare = partial(samples_to_train, path, source, features, scenario_filter, split, seed)
    with runner.preparing() as team:
        so_far, code = (
            team.from_main(provenance_so_far(runner)) or {},
            training_code(kind, terms, augmentation),
        )
        if not accept_changed_code:
            require_same_code(so_far, code, runner)
        cache, rows, sides, built = once(team, workers, path, prepare)
    log.info("Losses: %s.", ", ".join(f"{name} {weight:g}" for name, (weight, _) in terms.items()))

    as_begun = so_far.get("as_first_released", False)  # it keeps that release's split and augmentation
    learnt = start.training_logs if start else ()
    if as_begun:

        def digests(found: TrainingSplit) -> list[str]:
            sides = (found.train, sampling.train_fraction), (found.val, sampling.val_fraction)
            return [
                CachedSamples(cache, some_rows(side, share, seed)).digest()
                for side, share in sides
                if len(side)
            ]

        splits = first_release_splits(cache.contents, rows, split, seed)
        train_rows, val_rows, is_drawn = next(
            (s for s in splits if digests(s) == so_far["digests"]), splits[0]
        )
    else:
        named = (scenario_filter and scenario_filter.log_names) or ()
        span_s = cache.features.lookback_s + cache.features.future_s
        train_rows, val_rows, is_drawn = split_rows(
            cache.contents, rows, sides, split, [name.removesuffix(".db") for name in named], learnt, span_s
        )
    is_drawn |= bool(start and start.provenance.get("drawn_split"))
    train_rows = some_rows(train_rows, sampling.train_fraction, seed)
    val_rows = some_rows(val_rows, sampling.val_fraction, seed)
    train_logs, val_logs = logs_among(cache.contents, train_rows), logs_among(cache.contents, val_rows)
    for key, value in drives.items():
        apart = not (value and set(train_logs) & set(val_logs))
        require(apart, key, value, "needs training and validation in separate logs")
    drivable = replace(scenario_filter or ScenarioFilter(), expand_scenarios=False)
    in_train, in_val = (replace(drivable, log_names=tuple(logs)) for logs in (train_logs, val_logs))
    varied = _augmentation(augmentation, cache, rollouts, as_begun)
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
    provenance: dict[str, Any] = {**code, "drawn_split": is_drawn, "as_first_released": as_begun}
    if any("arguments" not in builder for builder in cache.settings["extra"]):
        with suppress(InputError):  # they need not be imported to train on the cache
            provenance["builders"] = builder_code(
                stored_features(cache.settings, cache.path, with_extra=True)
            )
    metadata = {
        "model": description,
        "features": cache.settings,
        "training_logs": sorted({*train_logs, *learnt}),
        "samples": {"train": train_samples.digest(), "val": val_samples.digest(), **asdict(sampling)},
        "losses": {name: weight for name, (weight, _) in terms.items()},
        "augmentation": asdict(varied) if is_dataclass(varied) else varied and type(varied).__name__,
        PROVENANCE: provenance,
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
        {key: metadata[key] for key in ("model", "features", "losses")},
        built,
    )


def evaluate(
    checkpoint: str | Path,
    cache_path: str | Path,
    output_dir: str | Path,
    *,
    dataset: Source = None,
    scenario_filter: ScenarioFilter | None = None,
    split: Split | SplitName | None = None,
    metrics: Mapping[str, Term] | None = None,
    trainer: TrainerConfig | None = None,
    workers: Workers | None = None,
    seed: int = 0,
    accept_changed_code: bool = False,
) -> Evaluation:
    """A checkpoint's open-loop errors on cached samples. With a dataset, it first builds what is missing.

    Logs that the model was trained on are left out, unless `split` is "all" or "train".
    """
    trained, workers, path = (
        load_trained(checkpoint),
        workers or Workers(),
        Path(cache_path).expanduser().absolute(),
    )
    if not accept_changed_code:
        trained.require_same_code(checkpoint, "accept_changed_code")
    runner = _trainer(trainer, output_dir, seed, workers)
    prepare = partial(samples_to_test, path, dataset, trained, scenario_filter, as_split(split), seed)
    with runner.preparing() as team:
        cache, rows, _, built = once(team, workers, path, prepare)
    if seen := sorted(set(logs_among(cache.contents, rows)) & set(trained.training_logs)):
        log.warning("The model was trained on logs that it is tested on: %s.", some_of(seen, 3))
    if drawn_split := bool(trained.provenance.get("drawn_split")):
        log.warning("%s.", DRAWN_SPLIT)
    task = PlanningTask(trained.model, _loss_terms(type(trained.model), {}), metrics)
    return Evaluation(len(rows), runner.test(task, CachedSamples(cache, rows)), built, seen, drawn_split)


def _trainer(config: TrainerConfig | None, output_dir: str | Path, seed: int, workers: Workers) -> Trainer:
    config = config or TrainerConfig()
    return Trainer(config, output_dir, seed, executor=workers.executor, ray_address=workers.ray_address)


def _augmentation(
    given: Augmentation | str | tuple[str, Mapping[str, Any]],
    cache: Cache,
    rollouts: RolloutTraining,
    as_begun: bool,
) -> Augmentation | None:
    """The arrays of the user's builders are cached as built, so they cannot follow a scene that is varied."""
    named = (given, {}) if isinstance(given, str) else given
    varied = augmentation_for(cache.features, *named) if isinstance(named, tuple) else named
    fixed = some_of(extra["name"] for extra in cache.settings["extra"] if not extra.get("ignores_ego"))
    if not fixed or as_begun:
        return varied
    cause = (
        f"would move the ego but not the arrays of {fixed}. "
        "If those do not depend on it, set `ignores_ego = True` in the class"
    )
    require(not rollouts.at_steps, "rollouts.at_steps", list(rollouts.at_steps), cause)
    if named == ("auto", {}):
        log.info("Training without augmentation, which %s.", cause)
        return None
    require(
        varied is None, "augmentation", named[0] if isinstance(named, tuple) else type(named).__name__, cause
    )
    return None


def _loss_terms(kind: type[Model], losses: Losses) -> dict[str, tuple[float, Term]]:
    terms: dict[str, tuple[float, Term]] = {}
    for name, given in [*kind.loss_weights.items(), *losses.items()]:
        known = LOSSES | {name: term for name, (_, term) in terms.items()}
        if isinstance(given, int | float) and name not in known:
            raise InputError(f"loss.{name}: the terms are {', '.join(known)}.{did_you_mean(name, known)}")
        term, weight = (
            given if isinstance(given, tuple) else (given, 1.0) if callable(given) else (known[name], given)
        )
        require(np.isfinite(weight), f"loss.{name}", weight, "must be a finite weight")
        terms[name] = float(weight), term
    terms = {name: (weight, term) for name, (weight, term) in terms.items() if weight}
    require(bool(terms), "loss", dict(losses), "leaves no term to train on")
    return terms
