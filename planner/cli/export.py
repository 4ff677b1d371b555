"""Converts a checkpoint of model=lanegcn_devkit: to a .ckpt for nuplan-devkit, or to a .pt of our own.

A .pt keeps the feature settings that the devkit's files lack, so they need to be given only once.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from planner.cli.options import open_keys
from planner.devkit.checkpoint import save_for_devkit
from planner.devkit.features import DevkitFeatures
from planner.devkit.network import DevkitLaneGCN
from planner.models.checkpoint import PROVENANCE, load_trained
from planner.support.checkpoint_file import make_checkpoint, save_checkpoint
from planner.support.errors import InputError
from planner.support.settings import option
from planner.support.validation import require

EXAMPLE = "planner export checkpoint=runs/first/checkpoints/best.pt to=vector_model.ckpt"


@dataclass(frozen=True, kw_only=True)
class Options:
    checkpoint: Path | None = option(None, "the checkpoint to read")
    to: Path | None = option(None, "the new file; its suffix, .ckpt or .pt, chooses the format")
    features: dict[str, Any] = open_keys(
        "those of a .ckpt that were not the devkit's defaults", {"devkit": DevkitFeatures}
    )


def run(options: Options) -> int:
    if options.checkpoint is None or options.to is None:
        raise InputError(f"checkpoint, to: name both files, as in `{EXAMPLE}`.")
    path = options.to
    require(path.suffix in (".ckpt", ".pt"), "to", path, "must end in .ckpt or .pt")
    require(not path.exists(), "to", path, "exists already; choose another name")
    given = {key: value for key, value in options.features.items() if key != "name"}
    trained = load_trained(options.checkpoint, given)
    if not isinstance(trained.model, DevkitLaneGCN):
        name = trained.description["name"]
        raise InputError(f"{options.checkpoint}: holds model={name}, and the devkit has only lanegcn_devkit.")
    if path.suffix == ".ckpt":
        save_for_devkit(trained.model, path)
    else:
        metadata = {
            "model": trained.description,
            "features": trained.model.features.settings(),
            "training_logs": trained.training_logs,
            PROVENANCE: trained.provenance,
        }
        save_checkpoint(path, make_checkpoint(trained.model, metadata))
    print(f"Wrote {path}.")
    return 0
