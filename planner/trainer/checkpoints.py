"""The folder that keeps the last and the best checkpoints of a training."""

import filecmp
import logging
import math
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from planner.support.checkpoint_file import (
    Checkpoint,
    DamagedCheckpoint,
    load_checkpoint,
    save_checkpoint,
    serialise,
)
from planner.support.errors import InputError
from planner.support.files import PARTIAL_SUFFIX, atomic_write
from planner.trainer.config import TrainerConfig

log = logging.getLogger(__name__)

LAST, PREVIOUS, BEST = "last.pt", "last-previous.pt", "best.pt"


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
            file.write(serialise(checkpoint))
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
