"""Whether a checkpoint may continue this run, and the record that its checkpoints then carry."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from planner.support.checkpoint_file import Checkpoint, plain_metadata
from planner.support.errors import InputError, some_of
from planner.support.record import Change, Record, as_keys, diff
from planner.trainer.aggregation import flatten
from planner.trainer.checkpoints import CheckpointFolder
from planner.trainer.config import TrainerConfig
from planner.trainer.job import Job
from planner.trainer.optimization import OWN_OPTIMIZER
from planner.trainer.schedule import NEEDS_LENGTH

log = logging.getLogger(__name__)


def _keys(names: str) -> set[str]:
    return {f"trainer.{name}" for name in names.split()}


_MATRICES_ONLY = "trainer.optimizer.matrices_only"
_STEP_SIZE = "the number of samples in a step"
_LENGTH = _keys("max_epochs max_steps")
_VALIDATING = _keys("val_check_interval val_every_epochs checkpoint_on min_improvement")
_MONITOR = _keys("monitor monitor_mode")
_SHAPING_NOTHING = {"processes", "samples an epoch"}.union(
    _keys("max_time early_stopping_patience max_nonfinite_steps resume accept_changed_settings"),
    _keys("loggers log_every_steps checkpoint_every_steps save_top_k save_weights_only limit_test_batches"),
    _keys(
        "accelerator compile cuda_graphs deterministic tf32 loader_workers max_batch_weight"
    ),  # but rounding
    _keys("devices batch_size accumulate_batches"),  # but by the size of a step
)


def describe_run(config: TrainerConfig, seed: int, processes: int, samples: int | None) -> dict[str, Any]:
    """All that decides a run's course, under the names a user knows."""
    keys = {name.replace("/", "."): value for name, value in flatten(asdict(config), "trainer/").items()}
    return plain_metadata({**keys, "seed": seed, "processes": processes, "samples an epoch": samples})


def record_of(job: Job, settings: Mapping[str, Any], resumed: Checkpoint | None) -> Record:
    """The task's record, with the trainer's keys, those of the command, and what changed on the way."""
    own = as_keys({"trainer": asdict(job.config), "seed": job.seed})
    keys = {**own, **job.task.record.settings, **as_keys(job.command.options if job.command else {})}
    changed = {}
    if resumed:
        before = _stored_record(resumed)
        changed, edits = dict(before.changed), diff(before.code, job.task.record.code, shared=True)
        changes = _changes(resumed, settings, job.config)
        for key, change in (changes | {f"code of the {part}": edits[part] for part in edits}).items():
            if key not in _LENGTH or job.config.schedule.name in NEEDS_LENGTH:
                changed[key] = [*changed.get(key, [change.before]), change.now]
    return replace(job.task.record, settings=plain_metadata(keys), changed=changed)


def find_checkpoint(
    folder: CheckpointFolder, job: Job, settings: Mapping[str, Any], frozen: Sequence[str]
) -> tuple[Path, Checkpoint] | None:
    """The checkpoint to continue from, checked against this run, or None to start afresh."""
    if not folder.config.resume:
        if folder.holds_a_run():
            raise InputError(
                f"{folder.folder} holds an earlier run's checkpoints. "
                "Set trainer.resume=true to continue it, or choose another output_dir."
            )
        return None
    if (found := folder.load_latest()) is None:
        log.warning("There is no checkpoint in %s, so training starts afresh.", folder.folder)
        return None

    path, checkpoint = found
    if "training" not in checkpoint:
        raise InputError(f"{path}: holds weights only, so the run cannot be resumed from it.")
    before, config = _stored_settings(checkpoint), job.config
    _require_same_run(path, checkpoint, job, settings)
    _require_within_limits(path, checkpoint["training"]["position"], config)
    # The optimiser's state is stored by position among the trained parameters.
    if switched := set(checkpoint["training"].get("frozen", frozen)) ^ set(frozen):
        raise InputError(
            f"{path}: requires_grad has changed for {some_of(sorted(switched), 5)}, so the optimiser's state "
            "no longer fits. Freeze the same parameters, or load the weights and choose another output_dir."
        )
    kept = diff(before, settings).get("trainer.save_top_k")
    if kept and 0 <= config.save_top_k < len(folder.ranked_files()):
        raise InputError(
            f"{folder.folder}: {kept}, which would delete checkpoints. "
            "Resume with the earlier value, or first move away or delete the extra epoch=*.pt files."
        )
    changes = _changes(checkpoint, settings, config)
    shaping = [str(change) for key, change in changes.items() if key not in _LENGTH]
    if shaping and not config.accept_changed_settings:
        raise InputError(
            f"{path}: was trained with other settings: {some_of(shaping, 5)}. Choose another output_dir, or "
            "go on under the new ones with trainer.accept_changed_settings=true."
        )
    if shaping and _has_reached_limit(checkpoint["training"]["position"], config):
        raise InputError(
            f"{path}: {shaping[0]}, but no step is left to take with that. Raise trainer.max_steps or "
            "trainer.max_epochs, or choose another output_dir."
        )

    log.info("Resuming from %s, at step %d.", path, checkpoint["step"])
    if changes:
        log.info("Changed since then: %s.", "; ".join(map(str, changes.values())))
    if change := diff(before, settings).get("processes"):
        log.info("The number of %s, so random draws in the model, such as dropout, start anew.", change)
    return found


def _require_same_run(path: Path, checkpoint: Checkpoint, job: Job, settings: Mapping[str, Any]) -> None:
    """These cannot change even on request."""
    changes = diff(_stored_settings(checkpoint), settings)
    if change := changes.get(_MATRICES_ONLY):
        raise InputError(
            f"{path}: {change}, so the optimiser's state no longer fits. "
            f"Resume with {_MATRICES_ONLY}={str(change.before).lower()}, or choose another output_dir."
        )
    fixed = ["trainer.optimizer.name", OWN_OPTIMIZER]
    if checkpoint["training"]["position"]["metrics"]:  # until then, a mistyped monitor can be corrected
        fixed += sorted(_MONITOR)
    misfits = [changes[name] for name in fixed if name in changes]
    misfits += diff(_binding(checkpoint["metadata"]), _binding(plain_metadata(job.task.metadata))).values()
    if misfits:
        raise InputError(
            f"{path}: belongs to a different run: {some_of(map(str, misfits), 5)}. "
            "Resume with the same settings, or choose another output_dir."
        )
    if edited := diff(_stored_record(checkpoint).inputs, job.task.record.inputs, shared=True):
        raise InputError(
            f"{path}: its inputs have changed since this training began: {', '.join(edited)}. "
            "Put them back as they were, or choose another output_dir."
        )


def _require_within_limits(path: Path, position: Mapping[str, Any], config: TrainerConfig) -> None:
    """Else the weights would pass for those of a shorter training."""
    for key, limit, reached in (
        ("max_steps", config.max_steps, position["step"]),
        ("max_epochs", config.epoch_limit, position["epoch"] + 1),
    ):
        if limit and reached > limit:
            raise InputError(
                f"{path}: is already past trainer.{key}={limit}, at {reached}. "
                "Raise the limit, or choose another output_dir."
            )


def _has_reached_limit(position: Mapping[str, Any], config: TrainerConfig) -> bool:
    epochs = position["epoch"] + position["epoch_done"]
    return position["step"] == config.max_steps or epochs == config.epoch_limit


def _changes(checkpoint: Checkpoint, settings: Mapping[str, Any], config: TrainerConfig) -> dict[str, Change]:
    """In the run's length, and in what shapes the weights."""
    before, now = (
        {
            **keys,
            _STEP_SIZE: keys["trainer.batch_size"] * keys["trainer.accumulate_batches"] * keys["processes"],
        }
        for keys in (_stored_settings(checkpoint), settings)
    )
    validations_steer = config.schedule.name == "plateau" or config.early_stopping_patience
    free = _SHAPING_NOTHING | _MONITOR | (set() if validations_steer else _VALIDATING)
    return {key: change for key, change in diff(before, now, shared=True).items() if key not in free}


def _stored_settings(checkpoint: Checkpoint) -> dict[str, Any]:
    added = {_MATRICES_ONLY: False, "trainer.ema": None}  # earlier releases lack these keys
    return added | checkpoint["training"]["settings"]


def _stored_record(checkpoint: Checkpoint) -> Record:
    return Record.stored(checkpoint.get("record")) or Record()


def _binding(metadata: Mapping[str, Any]) -> dict[str, Any]:
    return flatten({key: value for key, value in metadata.items() if not key.startswith("_")})
