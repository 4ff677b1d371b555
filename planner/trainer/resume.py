"""Whether a checkpoint may continue this run, and what would no longer be exact."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import zip_longest
from pathlib import Path
from typing import Any

from planner.support.checkpoint_file import Checkpoint, plain_metadata
from planner.support.errors import InputError, some_of
from planner.trainer.aggregation import flatten
from planner.trainer.checkpoints import CheckpointFolder
from planner.trainer.config import TrainerConfig
from planner.trainer.optimization import OWN_OPTIMIZER

log = logging.getLogger(__name__)

_SHOWN = 60  # characters of a value
_MATRICES_ONLY = "trainer.optimizer.matrices_only"
_HARMLESS = [
    f"trainer.{key}"
    for key in ("resume", "devices", "loader_workers", "checkpoint_every_steps", "max_time", "loggers")
]


def describe_run(config: TrainerConfig, seed: int, processes: int, samples: int | None) -> dict[str, Any]:
    """All that decides a run's course, under the names a user knows."""
    keys = {name.replace("/", "."): value for name, value in flatten(asdict(config), "trainer/").items()}
    return plain_metadata({**keys, "seed": seed, "processes": processes, "samples an epoch": samples})


def find_checkpoint(
    folder: CheckpointFolder, settings: Mapping[str, Any], metadata: Mapping[str, Any], frozen: Sequence[str]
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
    before = {_MATRICES_ONLY: False} | checkpoint["training"]["settings"]  # earlier releases lack the key
    changes = _changes(before, settings)
    if _MATRICES_ONLY in changes:
        raise InputError(
            f"{path}: {changes[_MATRICES_ONLY]}, so the optimiser's state no longer fits. "
            f"Resume with {_MATRICES_ONLY}={str(before[_MATRICES_ONLY]).lower()}, or choose another output_dir."
        )
    fixed = ["trainer.optimizer.name", OWN_OPTIMIZER]
    if checkpoint["training"]["position"]["metrics"]:  # until then, a mistyped monitor can be corrected
        fixed += ["trainer.monitor", "trainer.monitor_mode"]
    misfits = [changes[name] for name in fixed if name in changes]
    misfits += _changes(_binding(checkpoint["metadata"]), _binding(metadata)).values()
    if misfits:
        raise InputError(
            f"{path}: belongs to a different run: {some_of(misfits, 5)}. "
            "Resume with the same settings, or choose another output_dir."
        )
    # The optimiser's state is stored by position among the trained parameters.
    if switched := set(checkpoint["training"].get("frozen", frozen)) ^ set(frozen):
        raise InputError(
            f"{path}: requires_grad has changed for {some_of(sorted(switched), 5)}, so the optimiser's state "
            "no longer fits. Freeze the same parameters, or load the weights and choose another output_dir."
        )
    if "trainer.save_top_k" in changes and 0 <= folder.config.save_top_k < len(folder.ranked_files()):
        raise InputError(
            f"{folder.folder}: {changes['trainer.save_top_k']}, which would delete checkpoints. "
            "Resume with the earlier value, or first move away or delete the extra epoch=*.pt files."
        )

    log.info("Resuming from %s, at step %d.", path, checkpoint["step"])
    if change := changes.pop("processes", None):
        log.warning(
            "The process count changed (%s). Weights, optimiser and the place in the data are exact. "
            "Random draws inside the model, such as dropout, start anew, and unless trainer.batch_size "
            "makes up for it, so do the samples in a step and the length of the schedule.",
            change,
        )
    if notable := [text for name, text in changes.items() if name not in _HARMLESS and name in before]:
        log.warning("Settings changed since the checkpoint: %s.", "; ".join(notable))
    return found


def _binding(metadata: Mapping[str, Any]) -> dict[str, Any]:
    return flatten({key: value for key, value in metadata.items() if not key.startswith("_")})


def _changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, str]:
    return {
        name: "{} was {} and is now {}".format(name, *_where_they_differ(before.get(name), now.get(name)))
        for name in {**before, **now}
        if before.get(name) != now.get(name)
    }


def _where_they_differ(before: Any, now: Any) -> list[str]:
    texts = repr(before), repr(now)
    shared = next((at for at, (a, b) in enumerate(zip_longest(*texts)) if a != b), 0)
    start = 0 if shared < _SHOWN // 2 else shared - _SHOWN // 2
    end = start + _SHOWN
    return ["..." * (start > 0) + text[start:end] + "..." * (len(text) > end) for text in texts]
