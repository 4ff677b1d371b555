"""Measures a checkpoint's open-loop errors on cached samples, as `planner test` does."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from planner.cache.build import CacheResult
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.splits import (
    UNKNOWN_TRAINING_LOGS,
    Split,
    SplitName,
    as_split,
    knows_all_logs,
    learnt_logs,
)
from planner.learning.provenance import cached_inputs
from planner.learning.ranks import make_trainer, once
from planner.learning.samples import CachedSamples, DatasetOrKind, SampleRequest
from planner.learning.task import PlanningTask, loss_terms
from planner.models.checkpoint import load_unchanged
from planner.models.losses import Term
from planner.runs.run import DRAWN_SPLIT
from planner.support.errors import some_of
from planner.support.fingerprint import fingerprint
from planner.support.hashing import file_digest
from planner.support.record import Record, as_keys, running_command
from planner.support.workers import Workers
from planner.trainer import TrainerConfig

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    samples: int
    metrics: dict[str, float]  # under names such as test/ade
    cache: CacheResult | None
    training_logs: list[str]  # those that it was both trained and tested on
    drawn_split: bool  # whether a draw chose its training logs
    record: Record
    training: dict[str, Any] | None  # the checkpoint's own record


def evaluate(
    checkpoint: str | Path,
    cache_path: str | Path,
    output_dir: str | Path,
    *,
    dataset: DatasetOrKind = None,
    scenario_filter: ScenarioFilter | None = None,
    split: Split | SplitName | None = None,
    model_settings: Mapping[str, Any] | None = None,
    metrics: Mapping[str, Term] | None = None,
    trainer: TrainerConfig | None = None,
    workers: Workers | None = None,
    seed: int = 0,
    accept_changed_code: bool = False,
) -> Evaluation:
    """A checkpoint's open-loop errors on cached samples. With a dataset, it first builds what is missing.

    Logs that the model was trained on are left out, unless `split` is "all" or "train". `model_settings`
    replace some of those that it was trained with.
    """
    trained = load_unchanged(checkpoint, accept_changed_code).with_settings(model_settings)
    workers = workers or Workers()
    digest = file_digest(Path(checkpoint).expanduser())
    request = SampleRequest(
        Path(cache_path).expanduser().absolute(), dataset, scenario_filter, as_split(split), seed
    )
    runner = make_trainer(trainer, output_dir, seed, workers)
    with runner.preparing() as group:
        cache, rows, _, built = once(group, workers, request.path, partial(request.for_testing, trained))
    learnt = learnt_logs(trained.training_logs, cache.contents.groups, cache.contents.marks)
    if not knows_all_logs(trained.training_logs):
        log.warning(UNKNOWN_TRAINING_LOGS, checkpoint)
    if seen := sorted(learnt.intersection(cache.contents.logs_among(rows))):
        log.warning("The model was trained on logs that it is tested on: %s.", some_of(seen, 3))
    if drawn_split := bool(trained.provenance.get("drawn_split")):
        log.warning("%s.", DRAWN_SPLIT)
    task = PlanningTask(trained.model, loss_terms(type(trained.model), {}), metrics)
    samples, command = CachedSamples(cache, rows, are_measured=True), running_command()
    inputs = cached_inputs(samples) | {"samples": samples.digest(), "checkpoint": digest}
    keys = as_keys(
        command.options if command else {"seed": seed, "planner": {"model": dict(model_settings or {})}}
    )
    record = Record(keys, {"metrics": fingerprint(metrics, with_ours=False)}, inputs)
    return Evaluation(len(rows), runner.test(task, samples), built, seen, drawn_split, record, trained.record)
