"""What a training's checkpoints say of how it was made, and whether it may go on with today's code."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from planner.cache.reader import Cache
from planner.features.augmentation import own_classes
from planner.features.feature_set import stored_features
from planner.learning.samples import CachedSamples
from planner.models.checkpoint import builder_code, class_code
from planner.models.losses import Term
from planner.models.model import Model
from planner.support.checkpoint_file import PROVENANCE, load_checkpoint
from planner.support.errors import InputError
from planner.support.fingerprint import fingerprint
from planner.support.launcher import is_requeued
from planner.trainer import Trainer, is_main_process
from planner.trainer.checkpoints import LAST, PREVIOUS


def training_code(
    kind: type[Model], terms: Mapping[str, tuple[float, Term]], samples: CachedSamples
) -> dict[str, str]:
    """Fingerprints of the user's code that a training runs. That of their builders is recorded by the cache."""
    return {
        "model": class_code(kind),
        "features": class_code(type(samples.cache.features)),
        "losses": fingerprint({name: terms[name][1] for name in sorted(terms)}, with_ours=False),
        "augmentation": fingerprint(*own_classes(samples.augmentation) or (None,), with_ours=False),
    }


def unrecorded_builders(cache: Cache) -> dict[str, list[str]]:
    """The fingerprints of the user's builders, which a cache of version 1 lacks."""
    if any("arguments" not in builder for builder in cache.settings["extra"]):
        with suppress(InputError):  # they need not be imported to train on the cache
            return {"builders": builder_code(stored_features(cache.settings, cache.path, with_extra=True))}
    return {}


def resumed_provenance(runner: Trainer) -> dict[str, Any]:
    """That of the training which is being resumed, on rank 0, with the digests of its samples."""
    if is_main_process() and (runner.config.resume or is_requeued()):
        for name in (LAST, PREVIOUS):
            with suppress(InputError):  # the trainer will say why
                metadata = load_checkpoint(runner.output_dir / "checkpoints" / name)["metadata"]
                digests = [metadata.get("samples", {}).get(side) for side in ("train", "val")]
                return {**metadata.get(PROVENANCE, {"as_first_released": True}), "digests": digests}
    return {}


def require_same_code(resumed: Mapping[str, Any], code: Mapping[str, str], runner: Trainer) -> None:
    if changed := [part for part in code if resumed.get(part, code[part]) != code[part]]:
        raise InputError(
            f"output_dir={runner.output_dir}: the code of the {' and the '.join(changed)} has changed since this "
            "training began. Choose another output_dir, or go on with the new code by accept_changed_code=true."
        )
