"""Building a policy with its observer, anew or from a checkpoint."""

import inspect
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from planner.datasets.selection.splits import from_metadata
from planner.envs.action import ACTION_SIZE
from planner.envs.privileged import PRIVILEGED_SIZE
from planner.envs.self_play import EarlySelfPlayObserver, SelfPlayObserver
from planner.envs.views import Observer, shapes_of
from planner.models.policy import MLPPolicy, Policy, Shapes, is_policy
from planner.support.checkpoint_file import PROVENANCE, load_checkpoint, load_weights
from planner.support.errors import InputError, describe
from planner.support.fingerprint import fingerprint
from planner.support.plugins import as_json, build, imported_subclass, typed_arguments
from planner.support.record import diff
from planner.support.torch_threads import torch_threads

ROLLS_BACK = "_rolls_back"  # a key of the metadata; earlier policies lack it, and do
SEES_WAY = "_sees_way"  # another, which the first policies of self-play lack
SHIPPED = Path(__file__).with_name("policy.pt")
OBSERVERS: dict[str | None, type[Observer]] = {None: Observer, "self_play": SelfPlayObserver}


def build_policy(
    kind: type[Policy], settings: Mapping[str, Any], observer_kind: type[Observer], action_repeat: int
) -> Policy:
    """Its `description` has every setting, so that a later change of a default breaks nothing."""
    observer = build(observer_kind, {}, "env.observation")
    shapes, owner = shapes_of(observer), f"policy={kind.__name__}"
    policy = build(kind, settings, "policy", shapes, PRIVILEGED_SIZE)
    parameters = list(inspect.signature(kind).parameters.values())[2:]
    defaults = {one.name: one.default for one in parameters if one.default is not one.empty}
    policy.description = as_json(defaults | typed_arguments(kind, settings, "policy"), owner)
    if kind is not MLPPolicy:
        policy.description["name"] = kind.__name__
    policy.observer, policy.action_repeat = observer, action_repeat

    _check_outputs(policy.eval(), shapes, owner)
    return policy.train()


@torch.no_grad()
def _check_outputs(policy: Policy, shapes: Shapes, owner: str) -> None:
    """This also gives lazy layers their sizes."""
    blank = {name: torch.zeros(3, *shape) for name, shape in shapes.items()}
    outputs = policy(blank, torch.zeros(3, PRIVILEGED_SIZE))
    if not (isinstance(outputs, tuple | list) and len(outputs) == 2):
        raise InputError(f"{owner}: its `forward` must return the actions and the values.")
    for name, part, shape in (
        ("actions of `act`", policy.act(blank), (3, ACTION_SIZE)),
        ("actions of `forward`", outputs[0], (3, ACTION_SIZE)),
        ("values", outputs[1], (3,)),
    ):
        if not isinstance(part, torch.Tensor) or part.shape != shape:
            given = list(part.shape) if isinstance(part, torch.Tensor) else f"a {type(part).__name__}"
            raise InputError(
                f"{owner}: for 3 vehicles, the {name} must have the shape {list(shape)}, not {given}."
            )


def own_code(kind: type[Policy], observer_kind: type[Observer]) -> dict[str, str]:
    """Fingerprints of the user's code that a policy drives with. Take them before it has run."""
    own = {"policy": kind, "observation": observer_kind}
    return {
        key: fingerprint(one, with_ours=False)
        for key, one in own.items()
        if one not in (MLPPolicy, EarlySelfPlayObserver, *OBSERVERS.values())
    }


def policy_file(given: Path | str) -> Path:
    """`shipped` stands for the weights that ship, unless the user has something of that name."""
    path = Path(given).expanduser()
    return SHIPPED if path == Path("shipped") and not os.path.lexists(path) else path


def load_policy(path: Path, changed_code_key: str | None = None) -> Policy:
    """It runs no code from the file: a user's own classes must be imported already.

    With `changed_code_key`, it refuses classes whose code has changed, and names that setting as the way on.
    """
    checkpoint = load_checkpoint(path)
    if not is_policy(checkpoint):
        raise InputError(
            f"{path}: not a checkpoint of `planner reinforce`. For a model, use planner=ml. "
            "Among several planners, give each its own as planner.NAME.checkpoint."
        )
    try:
        metadata, stored = checkpoint["metadata"], checkpoint["model"].items()
        settings, env, provenance = (
            dict(metadata["policy"]),
            dict(metadata["env"]),
            dict(metadata[PROVENANCE]),
        )
        name, observer_name = settings.pop("name", None), env.get("observation")
        action_repeat, drawn_split = env["action_repeat"], provenance["drawn_split"]
        training_logs = from_metadata(metadata)
        weights = {key.removeprefix("policy."): value for key, value in stored if key.startswith("policy.")}
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: damaged, as its policy cannot be built ({describe(error)}).") from error

    kind = imported_subclass(Policy, name, path) if name else MLPPolicy
    observer_kind = OBSERVERS.get(observer_name) or imported_subclass(Observer, str(observer_name), path)
    if observer_kind is SelfPlayObserver and SEES_WAY not in metadata:
        observer_kind = EarlySelfPlayObserver
    code = own_code(kind, observer_kind)
    if changed_code_key and (changed := diff(provenance, code, shared=True)):
        raise InputError(
            f"{path}: the code of its {' and its '.join(changed)} has changed since it was trained. "
            f"Train it again, or if the change does no harm, add {changed_code_key}=true."
        )
    try:
        with torch.random.fork_rng(devices=[]), torch_threads(1):
            policy = build_policy(kind, settings, observer_kind, action_repeat)
    except InputError as error:
        raise InputError(f"{path}: its policy cannot be built. {error}") from error
    load_weights(policy, weights, path)
    policy.training_logs, policy.drawn_split = training_logs, drawn_split
    policy.rolls_back = metadata.get(ROLLS_BACK, True)
    return policy.eval()
