"""The format of a checkpoint, which the trainer writes and a planner reads."""

import io
import json
import zipfile
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from planner.support.errors import InputError, some_of
from planner.support.files import atomic_write, check_version

FORMAT = "planner.checkpoint"
VERSION = 1
PROVENANCE = "_provenance"  # a key of the metadata that a resumed run need not share

Checkpoint = dict[str, Any]


class DamagedCheckpoint(InputError):
    """The file is cut short or corrupt, as opposed to whole but unsuitable."""


def load_checkpoint(path: str | Path) -> Checkpoint:
    """Read a checkpoint onto the CPU, without running any code from it.

    It holds `model` (the weights), `metadata`, `step`, `epoch` and `metrics`. Raises InputError if
    the file is missing, damaged, of another kind, or from a newer release.
    """
    path = Path(path).expanduser()
    try:
        data = io.BytesIO(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from error
    try:
        with zipfile.ZipFile(data) as archive:  # torch.load does not look at the checksums
            if archive.testzip():
                raise zipfile.BadZipFile("a checksum is wrong")
    except Exception as error:  # corrupt bytes surface as many types
        raise DamagedCheckpoint(f"{path}: damaged, or not a checkpoint ({error}).") from error
    data.seek(0)
    try:
        checkpoint = torch.load(data, map_location="cpu", weights_only=True)
    except Exception as error:
        raise DamagedCheckpoint(
            f"{path}: damaged, or not a planner checkpoint (it does not load as tensors and plain values)."
        ) from error
    if not isinstance(checkpoint, dict) or checkpoint.get("format") != FORMAT:
        raise InputError(f"{path}: a PyTorch file, but not a planner checkpoint.")
    check_version(path, checkpoint.get("version"), VERSION)
    if missing := {"model", "metadata", "step", "epoch", "metrics"} - checkpoint.keys():
        raise InputError(f"{path}: the checkpoint lacks {some_of(sorted(missing))}.")
    return checkpoint


def make_checkpoint(
    model: nn.Module,
    metadata: Mapping[str, Any],
    step: int = 0,
    epoch: int = 0,
    metrics: Mapping[str, float] | None = None,
) -> Checkpoint:
    """A checkpoint without training state."""
    return {
        "format": FORMAT,
        "version": VERSION,
        "model": model.state_dict(),
        "metadata": plain_metadata(metadata),
        "step": step,
        "epoch": epoch,
        "metrics": dict(metrics or {}),
    }


def plain_metadata(metadata: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return json.loads(json.dumps(dict(metadata)))
    except (TypeError, ValueError) as error:
        raise InputError(f"Task.metadata must hold only JSON values ({error}).") from error


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    with atomic_write(path) as file:
        file.write(serialise(checkpoint))


def serialise(checkpoint: Checkpoint) -> memoryview:
    # In memory first: writing to a full disk, torch.save raises an error that names neither file nor cause.
    data = io.BytesIO()
    torch.save(checkpoint, data)
    return data.getbuffer()


def lazy_weights(model: nn.Module) -> list[str]:
    """Those of lazy layers that have not been called yet, and so have no shape."""
    return [name for name, value in chain(model.named_parameters(), model.named_buffers()) if is_lazy(value)]


def load_weights(model: nn.Module, weights: Mapping[str, Any], path: Path | str) -> None:
    """Load all of the weights, or none of them and say what does not fit."""
    own = model.state_dict()
    faults = [f"{name} is missing" for name in own if name not in weights]
    faults += [f"{name} is not in the model" for name in weights if name not in own]
    faults += [
        f"{name} has shape {tuple(weights[name].shape)}, not {tuple(value.shape)}"
        for name, value in own.items()
        if isinstance(weights.get(name), torch.Tensor)
        and not is_lazy(value)
        and weights[name].shape != value.shape
    ]
    if faults:
        raise InputError(f"{path}: the weights do not fit the model: {some_of(faults, 5)}.")
    model.load_state_dict(weights)
