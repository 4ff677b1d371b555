"""Trains a model to imitate the logged drives of a feature cache."""

import logging
from collections.abc import Mapping
from contextlib import closing, nullcontext
from dataclasses import asdict, dataclass, field, replace
from functools import partial, reduce
from operator import add
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from planner.cache.build import CacheResult
from planner.cache.reader import Cache
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.splits import (
    Split,
    SplitName,
    as_metadata,
    as_split,
    inherited_logs,
    with_groups,
)
from planner.features.augmentation import (
    Augmentation,
    AugmentationChoice,
    chosen_augmentation,
    describe_augmentation,
    own_classes,
)
from planner.features.feature_set import FeatureSet, require_feature_set, stored_features
from planner.learning.closed_loop import ClosedLoopValidation, ScenarioSource
from planner.learning.compiled_losses import typical_batches
from planner.learning.dagger.rounds import DAgger, teacher_of
from planner.learning.dagger.stored import AtState
from planner.learning.generated_worlds import GeneratedWorlds, generator_code
from planner.learning.mixed_samples import MixedSamples
from planner.learning.mixture import Datasets
from planner.learning.provenance import (
    KEEPS_LOGS,
    cached_inputs,
    named_logs,
    require_same_code,
    resumed_metadata,
    split_as_begun,
    split_provenance,
    training_code,
    unrecorded_builders,
    weights_digest,
)
from planner.learning.ranks import make_trainer, once
from planner.learning.samples import CachedSamples, DatasetOrKind, Selected
from planner.learning.sampling import Sampling
from planner.learning.settings import ClosedLoop, RolloutTraining
from planner.learning.statistics import fit_statistics
from planner.learning.task import Losses, PlanningTask, loss_terms
from planner.learning.training_data import Part, Requests, requests_for, samples_of, select_all, split_all
from planner.models.checkpoint import Trained, builder_code, load_unchanged
from planner.models.losses import Term, Terms
from planner.models.model import Model, build_model, defines, describe_model, model_class, predict
from planner.support.checkpoint_file import PROVENANCE, lazy_weights, load_weights
from planner.support.errors import InputError
from planner.support.record import Record, as_keys
from planner.support.validation import require
from planner.support.workers import Workers
from planner.trainer import Trainer, TrainerConfig
from planner.trainer.checkpoints import BEST, LAST
from planner.trainer.loading import to_device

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
    fingerprints: dict[str, Any]  # of your own code and of the samples
    samples_per_s: float | None = field(default=None, compare=False)  # as in FitResult
    loader_wait: float | None = field(default=None, compare=False)


def train(
    cache_path: str | Path,
    output_dir: str | Path,
    *,
    dataset: DatasetOrKind | Datasets = None,
    features: FeatureSet | None = None,
    scenario_filter: ScenarioFilter | None = None,
    split: Split | SplitName | None = None,
    model: str | type[Model] | None = None,
    model_settings: Mapping[str, Any] | None = None,
    start_from: str | Path | None = None,
    losses: Losses | None = None,
    metrics: Mapping[str, Term] | None = None,
    augmentation: AugmentationChoice = "auto",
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
    begin with, or else to RouteGCN. `losses` reweigh the model's terms by name, or add your own, with a weight
    or without. Those and `metrics` take a Prediction and a SceneGraph, and return a value for each sample.

    It learns from the training logs alone, unless `split` names others. In place of a dataset, its class
    chooses among the samples of a cache that holds several. To train on several, map a name to each dataset or
    `DataSource`; validation then also reports each under its name.
    """
    path = Path(cache_path).expanduser().absolute()
    requests = requests_for(dataset, path, scenario_filter, as_split(split), seed)
    regime = _Regime(
        augmentation, sampling or Sampling(), closed_loop or ClosedLoop(), rollouts or RolloutTraining()
    )
    regime.require_for_driving(all(request.dataset for request in requests.values()), "needs data.root")
    workers = workers or Workers()
    runner = make_trainer(trainer, output_dir, seed, workers)

    model = model and model_class(model)  # its file may define the class that `start_from` needs
    start = None if start_from is None else load_unchanged(start_from, accept_changed_code)
    sources = [
        source for source in (start and start.model, teacher_of(regime.rollouts)) if source is not None
    ]
    require_feature_set(features)
    features = features or (start.model.features if start else None)
    with runner.preparing() as group:
        resumed = group.broadcast(resumed_metadata(runner))
        choice = _choose_model(model, model_settings or {}, losses or {}, start, resumed)
        requests = {
            name: replace(one, split=split_as_begun(one.split, resumed)) for name, one in requests.items()
        }
        selected = once(group, workers, path, partial(select_all, requests, features))
        data = _split_samples(selected, requests, regime, sources, named_logs(resumed))
        if regime.sampling.generated_share:
            worlds = GeneratedWorlds.beside(data.train.cache, regime.sampling, group, workers)
            is_unseen = set(data.val.logs).isdisjoint(worlds.samples.logs)
            cause = "these worlds are in `data` too, which validates on them. Choose another data.seed"
            require(is_unseen, "sampling.generated_share", regime.sampling.generated_share, cause)
            data = data._replace(worlds=worlds, learnt=sorted({*data.learnt, *worlds.samples.logs}))

    code = training_code(choice.kind, choice.terms, data.train) | generator_code(
        regime.sampling.generated_share
    )
    if not accept_changed_code:
        require_same_code(resumed, code, runner)
    network = _initial_network(choice, data.train, regime, seed)
    if start:
        load_weights(network, start.model.state_dict(), Path(str(start_from)))
    elif not resumed:  # stored weights go with the statistics that they were trained under
        fit_statistics(network, data.train, runner.config.batch_size, seed)
    metadata = _metadata(choice, data, regime, code)
    if named_logs(resumed):
        _describe_as_begun(metadata, resumed, data.train.cache)
    task = PlanningTask(network, choice.terms, metrics, metadata, list(filter(None, requests)))
    task.record = _record(metadata, data, regime, code, start)
    return _fit(runner, task, data, regime, workers, seed)


@dataclass(frozen=True)
class _Regime:
    """How the samples are varied and drawn, and whether the model drives while it trains."""

    augmentation: AugmentationChoice
    sampling: Sampling
    closed_loop: ClosedLoop
    rollouts: RolloutTraining

    @property
    def drives(self) -> bool:
        return bool(self.closed_loop.scenarios or self.rollouts.at_steps)

    def require_for_driving(self, condition: bool, cause: str) -> None:
        require(
            condition or not self.closed_loop.scenarios,
            "closed_loop.scenarios",
            self.closed_loop.scenarios,
            cause,
        )
        require(
            condition or not self.rollouts.at_steps, "rollouts.at_steps", list(self.rollouts.at_steps), cause
        )


class _ModelChoice(NamedTuple):
    kind: type[Model]
    description: dict[str, Any]
    terms: Terms


class _Data(NamedTuple):
    parts: dict[str, Part]
    train: CachedSamples
    val: CachedSamples
    learnt: list[str]  # every log that the model will have been trained on
    provenance: dict[str, Any]
    built: CacheResult | None
    worlds: GeneratedWorlds | None = None


def _choose_model(
    model: str | type[Model] | None,
    settings: Mapping[str, Any],
    losses: Losses,
    start: Trained | None,
    resumed: Mapping[str, Any],
) -> _ModelChoice:
    if start and model is None:
        model, settings = type(start.model), start.description["settings"] | dict(settings)
    began_with = resumed.get("model", {}).get("name")  # perhaps an earlier release's default
    kind = model_class(model or ("lanegcn" if began_with == "lanegcn" else "routegcn"))
    choice = _ModelChoice(kind, describe_model(kind, settings), loss_terms(kind, losses))
    own = [f"{kind.__name__}.loss"] if defines(kind, "loss") else []
    weights = [f"{name} {weight:g}" for name, (weight, _) in choice.terms.items()]
    log.info("Losses: %s.", ", ".join(own + weights))
    return choice


def _split_samples(
    selected: dict[str, Selected],
    requests: Requests,
    regime: _Regime,
    sources: list[Any],
    named: list[str],
) -> _Data:
    """`sources` are the networks whose knowledge the model takes over."""
    cache = next(iter(selected.values())).cache
    learnt = {name for source in sources for name in inherited_logs(source.training_logs)}
    parts = split_all(requests, selected, regime.sampling, learnt, named)
    train, val = samples_of(cache, parts, regime.sampling)
    train = replace(train, augmentation=_augmentation(regime, cache))
    val = replace(val, are_measured=True)
    regime.require_for_driving(
        set(train.logs).isdisjoint(val.logs), "needs training and validation in separate logs"
    )
    is_drawn = any(part.is_drawn for part in parts.values()) or any(source.drawn_split for source in sources)
    sides = (side for one in selected.values() for side in one.sides.values())
    built = [one.built for one in selected.values() if one.built]
    return _Data(
        parts,
        train,
        val,
        sorted(learnt | with_groups(train.logs, cache.contents.groups, cache.contents.marks)),
        {"drawn_split": is_drawn} | split_provenance(sides) | unrecorded_builders(cache),
        reduce(add, built) if built else None,
    )


def _augmentation(regime: _Regime, cache: Cache) -> Augmentation | None:
    """Also makes the cache ready to run the user's builders on varied scenes."""
    chosen = chosen_augmentation(regime.augmentation, cache.features.usual_augmentation)
    if regime.rollouts.at_steps and cache.needs_builders(AtState):
        cache.use_builders(cache.with_builders())
    if own_classes(chosen) and not cache.contents.has_whole_maps:
        raise InputError(
            f"cache.path={cache.path}: an earlier release built it, without the whole map that an augmentation of "
            "your own may read. Replace it with `planner cache cache.overwrite=true`."
        )
    if chosen and cache.needs_builders(chosen):
        try:
            features = cache.with_builders(chosen)
        except InputError as error:
            raise InputError(f"{error} Or train with augmentation=none.") from error
        cache.use_builders(features)
    return chosen


def _initial_network(choice: _ModelChoice, samples: CachedSamples, regime: _Regime, seed: int) -> Model:
    # Only a model that drives builds samples itself, and so needs the user's own builders.
    features = stored_features(samples.cache.settings, samples.cache.path, with_extra=regime.drives)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = build_model(choice.kind, features, choice.description["settings"])
        if lazy_weights(model):  # their layers learn their sizes from a first batch
            first = np.arange(min(len(samples), 2))
            batch = to_device(samples.batch(first, first), torch.device("cpu"))
            with torch.no_grad():
                predict(model, batch)
                type(model).loss(model, batch)
        return model


def _metadata(choice: _ModelChoice, data: _Data, regime: _Regime, code: dict[str, str]) -> dict[str, Any]:
    """What checkpoints record. A training resumes only if all but its provenance is the same."""
    return {
        "model": choice.description,
        "features": data.train.cache.settings,
        **as_metadata(data.learnt),
        "samples": {"train": data.train.digest(), "val": data.val.digest(), **regime.sampling.describe()},
        **(
            {"datasets": {name: part.request.weight for name, part in data.parts.items()}}
            if "" not in data.parts
            else {}
        ),
        "losses": {name: weight for name, (weight, _) in choice.terms.items()},
        "augmentation": describe_augmentation(data.train.augmentation),
        PROVENANCE: code | data.provenance,
        **({"closed_loop": asdict(regime.closed_loop)} if regime.closed_loop.scenarios else {}),
        **({"rollouts": regime.rollouts.describe()} if regime.rollouts.at_steps else {}),
    }


def _describe_as_begun(metadata: dict[str, Any], resumed: Mapping[str, Any], cache: Cache) -> None:
    """The same logs may give other samples now, and a cache that was built again records more of its builders."""
    metadata["samples"] |= {side: resumed["samples"][side] for side in ("train", "val")}
    if cache.features.extra:
        metadata["features"] = cache.features.settings(like=resumed["features"])
        metadata[PROVENANCE]["builders"] = builder_code(cache.features)
    metadata[PROVENANCE][KEEPS_LOGS] = True


def _record(
    metadata: Mapping[str, Any], data: _Data, regime: _Regime, code: dict[str, str], start: Trained | None
) -> Record:
    """With the defaults of the model, the features and the losses, which a command's options leave open."""
    settings = {
        "model": metadata["model"]["settings"] | {"name": metadata["model"]["name"]},
        "features": {key: value for key, value in metadata["features"].items() if key != "extra"},
        "loss": metadata["losses"],
        "sampling": regime.sampling.describe(),
    }
    inputs = cached_inputs(data.train, data.val) | {"samples": data.train.digest()}
    return Record(as_keys(settings), code, inputs | {"start_from": start and weights_digest(start.model)})


def _scenario_sources(data: _Data, side: Literal["train", "val"]) -> list[ScenarioSource]:
    """Scenarios like the samples, in the logs of one side."""
    sources = []
    for name, part in data.parts.items():
        request, logs = part.request, data.train.cache.contents.logs_among(getattr(part, side))
        if request.dataset and logs:
            wanted = request.scenario_filter or ScenarioFilter()
            among = replace(wanted, expand_scenarios=False, log_names=tuple(logs))
            sources.append(ScenarioSource(request.dataset, among, name, request.weight, request.name))
    return sources


def _fit(
    runner: Trainer, task: PlanningTask, data: _Data, regime: _Regime, workers: Workers, seed: int
) -> TrainResult:
    if regime.closed_loop.scenarios:
        sources = _scenario_sources(data, "val")
        task.closed_loop = ClosedLoopValidation(task.model, sources, regime.closed_loop, workers, seed)
    samples, dagger = MixedSamples(**vars(data.train)), None
    if data.worlds:
        generated, share = data.worlds.varied_like(data.train), regime.sampling.generated_share
        samples = replace(samples, generated=generated, generated_share=share)
    task.typical_batches = partial(typical_batches, samples, runner.config)
    if regime.rollouts.at_steps:
        sources, folder = _scenario_sources(data, "train"), runner.output_dir.absolute() / "rollouts"
        if data.worlds:
            source = data.worlds.source
            sources.append(source._replace(weight=source.weight * sum(one.weight for one in sources)))
        dagger = DAgger(regime.rollouts, task.model, samples.cache, sources, folder, workers, seed)
        samples = replace(samples, rounds=dagger.rounds, reached_share=regime.rollouts.share)
    with closing(task.closed_loop) if task.closed_loop else nullcontext():
        fitted = runner.fit(task, samples, data.val, hook=dagger)
    if not fitted.interrupted and (
        missed := [step for step in regime.rollouts.at_steps if step >= fitted.steps]
    ):
        log.warning("Training ended before step %d of rollouts.at_steps.", missed[0])
    best = runner.output_dir / "checkpoints" / BEST
    return TrainResult(
        steps=fitted.steps,
        metrics=fitted.metrics,
        checkpoint=best if best.exists() else best.with_name(LAST),
        stopped_by=fitted.stopped_by,
        skipped_steps=fitted.skipped_steps,
        train_logs=data.train.logs,
        val_logs=data.val.logs,
        settings={key: task.metadata[key] for key in ("model", "features", "losses")},
        cache=data.built,
        fingerprints=task.metadata[PROVENANCE] | {"samples": data.train.digest()},
        samples_per_s=fitted.samples_per_s,
        loader_wait=fitted.loader_wait,
    )
