"""Writes a checkpoint's network as a .onnx or .pt2 file, which runs without planner on scenes of any size.

For model=lanegcn_devkit it also writes a .ckpt for nuplan-devkit, or a .pt of our own.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from planner.cli.options import InferenceOptions, open_keys
from planner.devkit.features import DevkitFeatures
from planner.support.errors import InputError
from planner.support.plugins import load_module
from planner.support.settings import option
from planner.support.validation import require

if TYPE_CHECKING:
    from planner.models.checkpoint import Trained

EXAMPLE = "planner export checkpoint=runs/first/checkpoints/best.pt to=model.onnx"


@dataclass(frozen=True, kw_only=True)
class Options:
    checkpoint: Path | None = option(None, "the checkpoint to read")
    to: Path | None = option(None, "the new file; its suffix, .onnx, .pt2, .ckpt or .pt, chooses the format")
    plugins: tuple[str, ...] = option((), "the files or modules that define your own model or features")
    accept_changed_code: bool = option(
        False, "use it though the code of your own model or features has changed"
    )
    planner: InferenceOptions = field(default_factory=InferenceOptions)
    features: dict[str, Any] = open_keys(
        "those of a .ckpt that were not the devkit's defaults", {"devkit": DevkitFeatures}
    )


def run(options: Options) -> int:
    if options.checkpoint is None or options.to is None:
        raise InputError(f"checkpoint, to: name both files, as in `{EXAMPLE}`.")
    path = options.to
    known = path.suffix in (".onnx", ".pt2", ".ckpt", ".pt")
    require(known, "to", path, "must end in .onnx, .pt2, .ckpt or .pt")
    require(not path.exists(), "to", path, "exists already; choose another name")
    from planner.models.checkpoint import load_trained
    from planner.models.export import export_model

    for source in options.plugins:
        load_module(source, "plugins")
    given = {key: value for key, value in options.features.items() if key != "name"}
    trained = load_trained(options.checkpoint, given)
    if not options.accept_changed_code:
        trained.require_same_code(options.checkpoint, "accept_changed_code")
    trained = trained.with_settings(options.planner.model)
    if path.suffix in (".onnx", ".pt2"):
        difference = export_model(trained.model, path)
        print(f"Wrote {path}. On generated scenes of other sizes it is within {difference:.1e} of the model.")
    else:
        _convert(trained, options.checkpoint, path)
        print(f"Wrote {path}.")
    return 0


def _convert(trained: "Trained", source: Path, path: Path) -> None:
    from planner.datasets.selection.splits import as_metadata
    from planner.devkit.checkpoint import save_for_devkit
    from planner.devkit.network import DevkitLaneGCN
    from planner.support.checkpoint_file import PROVENANCE, make_checkpoint, save_checkpoint

    if not isinstance(trained.model, DevkitLaneGCN):
        raise InputError(
            f"{source}: holds model={trained.description['name']}, and the devkit has only lanegcn_devkit. "
            "Any model can go to .onnx or .pt2."
        )
    if path.suffix == ".ckpt":
        save_for_devkit(trained.model, path)
    else:
        metadata = {
            "model": trained.description,
            "features": trained.model.features.settings(),
            **as_metadata(trained.training_logs),
            PROVENANCE: trained.provenance,
        }
        save_checkpoint(path, make_checkpoint(trained.model, metadata) | {"record": trained.record})
