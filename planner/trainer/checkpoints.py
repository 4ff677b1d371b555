"""The checkpoint format, and the folder that keeps the last and the best ones."""

import filecmp
import io
import json
import logging
import math
import os
import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from planner.support.errors import InputError, some_of
from planner.support.files import PARTIAL_SUFFIX, atomic_write, check_version
from planner.trainer.config import TrainerConfig

log = logging.getLogger(__name__)

FORMAT = "planner.checkpoint"
VERSION = 1
LAST, PREVIOUS, BEST = "last.pt", "last-previous.pt", "best.pt"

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
        file.write(_serialise(checkpoint))


def _serialise(checkpoint: Checkpoint) -> memoryview:
    # In memory first: writing to a full disk, torch.save raises an error that names neither file nor cause.
    data = io.BytesIO()
    torch.save(checkpoint, data)
    return data.getbuffer()


def load_weights(model: nn.Module, weights: Mapping[str, Any], path: Path) -> None:
    """Load all of the weights, or none of them and say what does not fit."""
    own = model.state_dict()
    faults = [f"{name} is missing" for name in own if name not in weights]
    faults += [f"{name} is not in the model" for name in weights if name not in own]
    faults += [
        f"{name} has shape {tuple(weights[name].shape)}, not {tuple(value.shape)}"
        for name, value in own.items()
        if isinstance(weights.get(name), torch.Tensor) and weights[name].shape != value.shape
    ]
    if faults:
        raise InputError(f"{path}: the weights do not fit the model: {some_of(faults, 5)}.")
    model.load_state_dict(weights)


class CheckpointFolder:
    """`last.pt`, the one before it, the top k and `best.pt`. Only rank 0 touches it."""

    def __init__(self, folder: Path, config: TrainerConfig) -> None:
        self.folder, self.config = folder, config
        self.ranked: dict[str, tuple[float, int]] = {}  # by file name: (badness, step), the least is best
        self._last_step: int | None = None

    def holds_a_run(self) -> bool:
        return any(self.folder.glob("*.pt"))

    def ranked_files(self) -> list[Path]:
        return list(self.folder.glob("epoch=*-step=*.pt"))

    def load_latest(self) -> tuple[Path, Checkpoint] | None:
        """The newest checkpoint that can be resumed, or None if nothing has been saved."""
        faults = []
        for path in (self.folder / LAST, self.folder / PREVIOUS):
            if not path.exists():
                continue
            try:
                checkpoint = load_checkpoint(path)
            except DamagedCheckpoint as error:
                faults.append(str(error))
                continue
            if path.name == LAST:
                self._last_step = checkpoint["step"]
            else:
                fault = faults[0] if faults else f"{self.folder / LAST} is missing."
                log.warning("%s Falling back to %s, from step %d.", fault, PREVIOUS, checkpoint["step"])
            return path, checkpoint
        if self.holds_a_run():
            cause = " ".join(faults) or f"{self.folder / LAST} is missing."
            raise InputError(
                f"Cannot resume. {cause} Copy a whole checkpoint to {LAST}, or change output_dir."
            )
        return None

    def recover(self, ranked: Mapping[str, tuple[float, int]]) -> None:
        """Rank the files that are really there: a kill can leave the folder ahead of `last.pt`."""
        for partial in self.folder.glob(f".*{PARTIAL_SUFFIX}"):
            partial.unlink()
        for path in self.ranked_files():
            try:
                self.ranked[path.name] = ranked.get(path.name) or self._rank(load_checkpoint(path))
            except InputError as error:
                log.warning("%s It is left out of the top k.", error)
        best, published = self._best(), self.folder / BEST
        if best and not (published.exists() and filecmp.cmp(self.folder / best, published, shallow=False)):
            self._publish_best()
        self._prune()

    def save_last(self, checkpoint: Checkpoint) -> None:
        last = self.folder / LAST
        with atomic_write(last) as file:
            file.write(_serialise(checkpoint))
            file.flush()
            if self._last_step not in (None, checkpoint["step"]):
                _duplicate(last, self.folder / PREVIOUS)
        self._last_step = checkpoint["step"]

    def offer(self, checkpoint: Checkpoint) -> None:
        """Keep a validated checkpoint if it is among the best."""
        name = f"epoch={checkpoint['epoch']}-step={checkpoint['step']}.pt"
        contenders = self.ranked | {name: self._rank(checkpoint)}
        if name not in self._top(contenders) and name not in self.ranked:
            return
        if self.config.save_weights_only:
            checkpoint = {key: value for key, value in checkpoint.items() if key != "training"}
        save_checkpoint(self.folder / name, checkpoint)
        best_before, self.ranked = self._best(), contenders
        if name in (best_before, self._best()):
            self._publish_best()
        self._prune()

    def _rank(self, checkpoint: Checkpoint) -> tuple[float, int]:
        value = checkpoint["metrics"].get(self.config.monitor, math.nan)
        return badness(value, self.config), checkpoint["step"]

    def _top(self, ranked: Mapping[str, tuple[float, int]]) -> list[str]:
        names = sorted(ranked, key=ranked.__getitem__)
        return names if self.config.save_top_k < 0 else names[: self.config.save_top_k]

    def _best(self) -> str | None:
        return next((name for name in self._top(self.ranked) if self.ranked[name][0] < math.inf), None)

    def _publish_best(self) -> None:
        if best := self._best():
            _copy(self.folder / best, self.folder / BEST)

    def _prune(self) -> None:
        for name in self.ranked.keys() - self._top(self.ranked):
            (self.folder / name).unlink(missing_ok=True)
            del self.ranked[name]


def badness(value: float, config: TrainerConfig) -> float:
    """The monitored value, turned so that less is better. NaN is the worst."""
    if math.isnan(value):
        return math.inf
    return value if config.monitor_mode == "min" else -value


def _copy(source: Path, target: Path) -> None:
    with source.open("rb") as original, atomic_write(target) as file:
        shutil.copyfileobj(original, file)


def _duplicate(source: Path, target: Path) -> None:
    """Give a file that is about to be replaced a second name, by a hard link where there are any."""
    link = target.with_name(f".{target.name}{PARTIAL_SUFFIX}")
    try:
        os.link(source, link)
    except FileNotFoundError:
        return
    except OSError:
        _copy(source, target)
    else:
        link.replace(target)  # replacing `source` syncs the folder
        link.unlink(missing_ok=True)  # renaming does nothing if both already name one file
