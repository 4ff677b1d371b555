"""What a training's checkpoints say of how it was made, and whether it may go on with today's code."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from planner.models.checkpoint import PROVENANCE, model_code
from planner.models.losses import Term
from planner.models.model import Model
from planner.support.errors import InputError
from planner.support.fingerprint import fingerprint
from planner.support.launcher import is_requeued
from planner.trainer import Trainer, is_main_process
from planner.trainer.checkpoints import LAST, PREVIOUS, load_checkpoint


def training_code(
    kind: type[Model], terms: Mapping[str, tuple[float, Term]], augmentation: object
) -> dict[str, str]:
    """Fingerprints of the user's code that a training runs. The cache vouches for that of the features."""
    is_own = not type(augmentation).__module__.startswith(("planner.", "builtins"))
    return {
        "model": model_code(kind),
        "losses": fingerprint({name: terms[name][1] for name in sorted(terms)}, with_ours=False),
        "augmentation": fingerprint(type(augmentation) if is_own else None, with_ours=False),
    }


def provenance_so_far(runner: Trainer) -> dict[str, Any] | None:
    """That of the training which is being resumed, on rank 0. The first release recorded none."""
    if is_main_process() and (runner.config.resume or is_requeued()):
        for name in (LAST, PREVIOUS):
            with suppress(InputError):  # the trainer will say why
                metadata = load_checkpoint(runner.output_dir / "checkpoints" / name)["metadata"]
                provenance = metadata.get(PROVENANCE, {"as_first_released": True})
                return {
                    **provenance,
                    "digests": [metadata.get("samples", {}).get(side) for side in ("train", "val")],
                }
    return None


def require_same_code(so_far: Mapping[str, Any], code: Mapping[str, str], runner: Trainer) -> None:
    if changed := [part for part in code if so_far.get(part, code[part]) != code[part]]:
        raise InputError(
            f"output_dir={runner.output_dir}: the code of the {' and the '.join(changed)} has changed since this "
            "training began. Choose another output_dir, or go on with the new code by accept_changed_code=true."
        )
