"""The scripts' output folder: what later scripts look for there, and what others left there and must not lose."""

from pathlib import Path

from planner.devkit.read_results import AGGREGATES, METRICS, RUNNER_REPORT, written_here
from planner.devkit.scripts.shared_keys import Translation
from planner.runs.run import MANIFEST, Run
from planner.support.errors import InputError, some_of

BEST_MODEL = Path("best_model", "best.ckpt")


def require_own_folder(translation: Translation) -> None:
    command, options = translation.command, translation.options
    folder: Path = options["output_dir"]
    results = [
        *folder.glob(RUNNER_REPORT),
        *folder.glob(f"{AGGREGATES}/*.parquet"),
        *folder.glob(f"{METRICS}/*.parquet"),
    ]
    taken = [path for path in results if not written_here(path)]
    if command == "simulate":
        taken += [*folder.glob("simulation_log/"), *folder.glob("*.nuboard")]
        if results and not taken:
            _require_same_mode(folder, options["mode"])
    elif command == "train" and not any(folder.glob("checkpoints/*.pt")):
        saved = [*folder.glob("best_model/*.ckpt"), *folder.glob("checkpoints/*.ckpt")]
        continues = options.get("start_from") in saved  # as resume_training does, beside the old files
        taken += [path for path in saved if not continues or path == folder / BEST_MODEL]
    if taken:
        names = some_of(sorted(path.relative_to(folder) for path in taken), 3)
        raise InputError(
            f"output_dir={folder}: holds results that this script did not write ({names}). "
            "Choose another output_dir or experiment_uid."
        )


def _require_same_mode(folder: Path, mode: str) -> None:
    """The devkit's files have room for one mode, and are written anew from the runs in their folder."""
    runs = [*folder.glob(MANIFEST), *folder.glob(f"*/*/{MANIFEST}")]
    if not runs or any(Run.open(manifest.parent).challenge != mode for manifest in runs):
        raise InputError(
            f"output_dir={folder}: holds the results of another simulation. "
            "Choose another output_dir or experiment_uid."
        )


def export_best_model(output: Path) -> None:
    """Scripts that simulate after training look for the checkpoint in best_model/."""
    from planner.devkit.checkpoint import save_for_devkit
    from planner.devkit.network import DevkitLaneGCN
    from planner.models.checkpoint import load_model
    from planner.trainer import is_main_process

    best = output / "checkpoints" / "best.pt"
    if is_main_process() and best.exists() and isinstance(model := load_model(best), DevkitLaneGCN):
        save_for_devkit(model, output / BEST_MODEL)
