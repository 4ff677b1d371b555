"""Building a trained model again from its checkpoint."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from planner.datasets.selection.splits import from_metadata
from planner.features.feature_set import FeatureSet, stored_features
from planner.models import CHECKPOINT_READERS, MODELS
from planner.models.model import Model, build_model
from planner.models.policy import HoldsAPolicy, is_policy
from planner.support.checkpoint_file import PROVENANCE, load_checkpoint, load_weights
from planner.support.errors import InputError, describe, some_of
from planner.support.fingerprint import fingerprint
from planner.support.plugins import imported_subclass


@dataclass(frozen=True)
class Trained:
    """A model with its weights, and what its checkpoint says of it."""

    model: Model
    description: dict[str, Any]
    training_logs: Sequence[str]  # as `with_groups` gives them; empty if they are not known
    features: dict[str, Any]  # the settings as they were stored
    provenance: dict[str, Any] = field(default_factory=dict)  # see docs/formats.md
    model_code: str | None = None  # as it is loaded now
    record: dict[str, Any] | None = None  # of its training, as it was stored

    def __post_init__(self) -> None:
        # The model carries these into whatever planner holds it.
        vars(self.model).update(
            training_logs=self.training_logs, drawn_split=self.provenance.get("drawn_split")
        )

    def require_same_code(self, path: str | Path, key: str) -> None:
        """Refuses weights whose features or network are now computed by other code of the user's."""
        now = self.model.features.settings(like=self.features)["extra"]
        changed = [
            one["name"] for one, other in zip(self.features["extra"], now, strict=True) if one != other
        ]
        if not changed and self.provenance.get("builders", code := builder_code(self.model.features)) != code:
            changed = [one["name"] for one in now]
        if self.provenance.get("model", self.model_code) != self.model_code:
            changed.append(self.description["name"])
        if self.provenance.get("features", now_code := class_code(type(self.model.features))) != now_code:
            changed.append(self.model.features.name)
        if changed:
            raise InputError(
                f"{path}: the code of {some_of(changed)} has changed since it was trained. "
                f"Train it again, or if the change does no harm, add {key}=true."
            )


def builder_code(features: FeatureSet) -> list[str]:
    """What a cache of version 1 does not tell: it recorded the source of each class alone."""
    return [builder["code"] for builder in features.settings()["extra"]]


def class_code(kind: type) -> str:
    """Ours counts by name alone: every release gives a stored model the same meaning."""
    return fingerprint(kind, with_ours=False)


def load_trained(path: str | Path, feature_settings: Mapping[str, Any] | None = None) -> Trained:
    """Opens a checkpoint. It runs no code from the file: a user's own classes must be imported already.

    `feature_settings` are for another program's checkpoint, which does not store them.
    """
    path = Path(path).expanduser()
    try:
        trained = _read(path, feature_settings or {})
    except InputError:
        raise
    except Exception as error:  # corrupt bytes and values of the wrong kind surface as many types
        cause = " ".join(describe(error).split())[:300]
        raise InputError(f"{path}: damaged, or its model cannot be built ({cause}).") from error
    if lost := [name for name, weight in trained.model.named_parameters() if weight.isnan().any()]:
        raise InputError(f"{path}: has weights that are NaN: {some_of(lost, 3)}.")
    return trained


def _read(path: Path, feature_settings: Mapping[str, Any]) -> Trained:
    for program in CHECKPOINT_READERS:
        if trained := CHECKPOINT_READERS[program](path, feature_settings):
            return trained
    if feature_settings:
        raise InputError(f"{path}: carries its own features, so they cannot be set.")

    checkpoint = load_checkpoint(path)
    if is_policy(checkpoint):
        raise HoldsAPolicy(
            f"{path}: holds a policy of `planner reinforce`, which only planner=policy drives."
        )
    try:
        metadata = dict(checkpoint["metadata"])
        description, stored = dict(metadata["model"]), metadata["features"]
        name, settings = description["name"], dict(description["settings"])
        training_logs = from_metadata(metadata)
        provenance = dict(metadata.get(PROVENANCE, {}))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: a checkpoint, but not of a planning model ({error!r}).") from error
    kind = MODELS[name] if name in MODELS else imported_subclass(Model, name, path)
    features = stored_features(stored, path, with_extra=True)
    code = class_code(kind)  # before building it fills any memo
    try:
        model = build_model(kind, features, settings)
    except InputError as error:
        raise InputError(f"{path}: its model cannot be built. {error}") from error
    load_weights(model, checkpoint["model"], path)
    return Trained(
        model.eval(), description, training_logs, stored, provenance, code, checkpoint.get("record")
    )


def load_unchanged(path: str | Path, accept_changed_code: bool) -> Trained:
    trained = load_trained(path)
    if not accept_changed_code:
        trained.require_same_code(path, "accept_changed_code")
    return trained


def load_model(path: str | Path, accept_changed_code: bool = False) -> Model:
    """The trained model of a checkpoint, in evaluation mode. Its `features` say what it reads."""
    return load_unchanged(path, accept_changed_code).model
