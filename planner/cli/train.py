"""Trains a model on the cache. With data.root it first caches what is missing. It uses CUDA if there is a GPU."""

import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from planner.cli import INTERRUPTED
from planner.cli.cache import resolved_features, status_of
from planner.cli.fine_tuning import fine_tune, require_possible
from planner.cli.options import (
    FEATURES_HELP,
    CacheOptions,
    DataOptions,
    features_from,
    functions_from,
    open_keys,
)
from planner.cli.output import recorded, require_no_run, write_training_summary
from planner.features import AUGMENTATIONS, FEATURE_SETS
from planner.learning.sampling import Sampling
from planner.learning.settings import ClosedLoop, FineTuningStage, RolloutTraining
from planner.models import MODELS
from planner.support.plugins import load
from planner.support.settings import convert, option
from planner.support.signals import holding_stop_requests
from planner.support.validation import require
from planner.trainer import TrainerConfig

if TYPE_CHECKING:
    from planner.learning.imitation import TrainResult
    from planner.learning.task import Losses

EXAMPLE = "planner train cache.path=cache output_dir=runs/first trainer.max_epochs=10 trainer.batch_size=64"


@dataclass(frozen=True, kw_only=True)
class Options(DataOptions):
    cache: CacheOptions = field(default_factory=CacheOptions)
    features: dict[str, Any] = open_keys(f"if unset, the cache's own: {FEATURES_HELP}", FEATURE_SETS)
    model: dict[str, Any] = open_keys("the network, or your own as file.py:Name", MODELS)
    start_from: Path | None = option(None, "a checkpoint whose model and weights to begin with")
    accept_changed_code: bool = option(
        False, "resume, or start from a checkpoint, though your code or the generator of worlds changed"
    )
    loss: dict[str, Any] = open_keys("a term's weight; or your own, as file.py:name or [file.py:name,0.5]")
    metrics: tuple[str, ...] = option((), "validation metrics of your own, each as file.py:name")
    augmentation: dict[str, Any] = open_keys(
        "none, your own as file.py:Name, or several; if unset, the features' usual one", AUGMENTATIONS
    )
    sampling: Sampling = field(default_factory=Sampling)
    closed_loop: ClosedLoop = field(default_factory=ClosedLoop)
    rollouts: RolloutTraining = field(default_factory=RolloutTraining)
    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    fine_tuning: FineTuningStage = field(default_factory=FineTuningStage)


def run(options: Options) -> int:
    from planner.cli.ranks import joint_output
    from planner.trainer import is_main_process

    output, status, started = joint_output(options, options.trainer, "train"), 0, time.monotonic()
    if options.fine_tuning.rounds:
        require_possible(options, output)
    result = train_with(options, output)
    goes_on = options.fine_tuning.rounds and result.stopped_by not in ("signal", "max_time")
    if is_main_process():
        errors = ", ".join(
            f"{name} {result.metrics[name]:.3f}" for name in ("val/ade", "val/fde") if name in result.metrics
        )
        then = "Fine-tuning follows" if goes_on else f"The checkpoint to use is {result.checkpoint}"
        print(f"Trained for {result.steps:,} steps{errors and ': '}{errors}. {then}.")
        status = status_of(result.cache, output) if result.cache else 0
        status = INTERRUPTED if result.stopped_by == "signal" else status
    if not goes_on:
        return status
    return fine_tune(options, output, result, time.monotonic() - started) or status


@holding_stop_requests()
def train_with(options: Options, output: Path) -> "TrainResult":
    from planner.learning.imitation import train
    from planner.trainer import is_main_process

    require(not options.cache.overwrite, "cache.overwrite", "true", "only `planner cache` empties a cache")
    require_no_run(output)
    features = features_from(options.features) if options.features else None
    model_settings, variation = dict(options.model), dict(options.augmentation)
    model, augmentation = model_settings.pop("name", None), variation.pop("name", None) or "auto"
    dataset = options.several() or options.source()
    with recorded(output, options, write=is_main_process()):
        result = train(
            options.cache.path,
            output,
            dataset=dataset,
            features=features,
            scenario_filter=options.scenario_filter,
            split=options.split(),
            model=model,
            model_settings=model_settings,
            start_from=options.start_from,
            losses=_losses(options.loss),
            metrics=functions_from(options.metrics, "metrics"),
            augmentation=(augmentation, variation),
            sampling=options.sampling,
            closed_loop=options.closed_loop,
            rollouts=options.rollouts,
            trainer=options.trainer,
            workers=options.pool(),
            seed=options.seed,
            accept_changed_code=options.accept_changed_code,
        )
    if is_main_process():
        resolved = replace(
            options,
            features=resolved_features(options.features, result.settings["features"]),
            model=result.settings["model"]["settings"] | {"name": model or result.settings["model"]["name"]},
            loss=result.settings["losses"] | options.loss,
        )
        with recorded(output, resolved):
            write_training_summary(output, vars(result) | {"cache": result.cache and result.cache.summary()})
    return result


def _losses(values: dict[str, Any]) -> "Losses":
    losses: dict[str, Any] = {}
    for name, value in values.items():
        key = f"loss.{name}"
        if isinstance(value, list) or ":" in str(value):
            target, weight = convert(tuple[str, float], value if isinstance(value, list) else [value, 1], key)
            losses[name] = load(target, key), weight
        else:
            losses[name] = convert(float, value, key)
    return losses
