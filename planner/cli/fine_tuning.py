"""The second stage of `planner train`, which is `planner reinforce` from its last checkpoint."""

from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING

from planner.cli import reinforce
from planner.cli.options import DataOptions, features_from
from planner.learning.settings import GRPO
from planner.runs.training import FINE_TUNED
from planner.support.errors import InputError
from planner.support.files import atomic_write
from planner.support.record import as_yaml
from planner.support.validation import require

if TYPE_CHECKING:
    from planner.cli.train import Options
    from planner.learning.imitation import TrainResult


def require_possible(options: "Options", output: Path) -> None:
    """Before the imitation, which may take hours."""
    from planner.cli.ranks import launched_ranks
    from planner.learning.fine_tuning import require_long_plans
    from planner.learning.ranks import all_see

    key, rounds = "fine_tuning.rounds", options.fine_tuning.rounds
    require(bool(options.first().optional_dataset()), key, rounds, "needs data.root")
    if options.features:
        require_long_plans(features_from(options.features), key, rounds)
    with launched_ranks(options.trainer) as group:
        require(all_see(group, output), key, rounds, "needs an output_dir that all ranks share")


def fine_tune(options: "Options", output: Path, trained: "TrainResult", spent_s: float) -> int:
    """It keeps the imitation's split, and starts from last.pt, as the validation logs choose best.pt."""
    from planner.cli.ranks import launched_ranks
    from planner.trainer.checkpoints import LAST

    with launched_ranks(options.trainer) as group:
        max_time = options.trainer.max_time and max(options.trainer.max_time - group.broadcast(spent_s), 1.0)
    stage, first, folder = options.fine_tuning, options.first(), output / FINE_TUNED
    logs, splitter = first.dataset().layout.keys(), folder / "splitter.yaml"
    sides = {"train": logs & trained.train_logs, "val": (logs & trained.val_logs) - set(trained.train_logs)}
    with atomic_write(splitter) as file:
        file.write(as_yaml({"log_splits": {side: sorted(names) for side, names in sides.items()}}))
    shared = {key.name: getattr(first, key.name) for key in fields(DataOptions)}
    shared |= {"output_dir": folder, "data": first.data | {"split": "train", "splitter": splitter}}
    request = reinforce.FineTuning(
        **shared,
        start_from=output / "checkpoints" / LAST,
        grpo=GRPO(**stage.describe()),
        accept_changed_code=options.accept_changed_code,
        closed_loop=options.closed_loop,
        trainer=replace(stage.trainer(options.trainer), max_time=max_time),
    )
    try:
        return reinforce.run(request)
    except InputError as error:
        afresh = f" To fine-tune afresh, move {folder} away." * (folder / "checkpoints" / LAST).exists()
        raise InputError(f"fine_tuning.rounds={stage.rounds}: {error}{afresh}") from error
