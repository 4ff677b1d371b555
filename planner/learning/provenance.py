"""What a training's checkpoints say of how it was made, and whether it may go on with today's code."""

import hashlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from planner.cache.folder import CacheFolder
from planner.cache.reader import Cache
from planner.datasets.selection.index import map_digests
from planner.datasets.selection.select import Selection
from planner.datasets.selection.splits import Side, Split, unofficial
from planner.features.augmentation import own_classes
from planner.features.feature_set import stored_features
from planner.learning.samples import CachedSamples
from planner.models.checkpoint import builder_code, class_code
from planner.models.losses import Terms
from planner.models.model import Model
from planner.support.checkpoint_file import PROVENANCE, load_checkpoint
from planner.support.errors import InputError
from planner.support.fingerprint import fingerprint
from planner.support.hashing import short_hash
from planner.support.launcher import is_requeued
from planner.support.record import diff
from planner.trainer import Trainer, is_main_process
from planner.trainer.checkpoints import LAST, PREVIOUS

KEEPS_LOGS = "as_first_released"  # the key that stored checkpoints have for it
IS_OFFICIAL = "official_split"


def training_code(kind: type[Model], terms: Terms, samples: CachedSamples) -> dict[str, str]:
    """Fingerprints of the user's code that a training runs. That of their builders is recorded by the cache."""
    return {
        "model": class_code(kind),
        "features": class_code(type(samples.cache.features)),
        "losses": fingerprint({name: terms[name][1] for name in sorted(terms)}, with_ours=False),
        "augmentation": fingerprint(*own_classes(samples.augmentation) or (None,), with_ours=False),
        "reader": _reader_code(samples),
    }


def _reader_code(samples: CachedSamples) -> str:
    """That which filled their cache."""
    manifest = CacheFolder(samples.cache.path).read_manifest()
    readers = sorted({manifest.datasets.get(name, "") for name in samples.logs})
    return short_hash(
        [(manifest.code.get(one.partition(":")[0]), manifest.code.get(f"{one} settings")) for one in readers]
    )


def cached_inputs(*sides: CachedSamples) -> dict[str, str]:
    """The content of the logs and maps behind some samples."""
    sources = CacheFolder(sides[0].cache.path).read_manifest().sources
    return {"logs or maps": short_hash([sources[name] for side in sides for name in side.logs])}


def selected_inputs(selection: Selection) -> dict[str, str]:
    """The same for scenarios that are read as they are driven. Our own readers count by name."""
    dataset, entries = selection.dataset, [drive.entry for drive, _ in selection.by_drive()]
    maps = {
        name: one for name, one in map_digests(dataset, entries).items() if not isinstance(one, InputError)
    }
    reader = fingerprint(type(dataset), getattr(dataset, "vehicle", None), with_ours=False)
    return {
        "logs": short_hash(sorted({entry.digest for entry in entries})),
        "maps": short_hash(maps),
        "reader": short_hash(reader, dataset.settings_code()),
    }


def weights_digest(model: nn.Module) -> str:
    """The same in any file that holds these weights."""
    digest = hashlib.sha256()
    for value in model.state_dict().values():
        if isinstance(value, Tensor):
            digest.update(value.cpu().flatten().contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]


def unrecorded_builders(cache: Cache) -> dict[str, list[str]]:
    """The fingerprints of the user's builders, which a cache of version 1 lacks."""
    if any("arguments" not in builder for builder in cache.settings["extra"]):
        with suppress(InputError):  # they need not be imported to train on the cache
            return {"builders": builder_code(stored_features(cache.settings, cache.path, with_extra=True))}
    return {}


def resumed_metadata(runner: Trainer) -> dict[str, Any]:
    """That of the training which is being resumed, on rank 0."""
    if is_main_process() and (runner.config.resume or is_requeued()):
        for name in (LAST, PREVIOUS):
            with suppress(InputError):  # the trainer will say why
                return load_checkpoint(runner.output_dir / "checkpoints" / name)["metadata"]
    return {}


def named_logs(resumed: Mapping[str, Any]) -> list[str]:
    """The first release split logs in another way, so its trainings keep the logs that their checkpoints name."""
    keeps_logs = PROVENANCE not in resumed or resumed[PROVENANCE].get(KEEPS_LOGS)
    return resumed.get("training_logs", []) if keeps_logs else []


def split_as_begun(split: Split, resumed: Mapping[str, Any]) -> Split:
    """A training that began without nuPlan's official split goes on without it."""
    return unofficial(split) if resumed and not resumed.get(PROVENANCE, {}).get(IS_OFFICIAL) else split


def split_provenance(sides: Iterable[Side]) -> dict[str, bool]:
    return {IS_OFFICIAL: True} if any(side.by == "official" for side in sides) else {}


def require_same_code(resumed: Mapping[str, Any], code: Mapping[str, str], runner: Trainer) -> None:
    if changed := diff(resumed.get(PROVENANCE, {}), code, shared=True):
        raise InputError(
            f"output_dir={runner.output_dir}: the code of the {' and the '.join(changed)} has changed since this "
            "training began. Choose another output_dir, or go on with the new code by accept_changed_code=true."
        )
