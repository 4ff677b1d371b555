"""Saving a model as a checkpoint, and building it again from one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch.nn.parameter import is_lazy

from planner.datasets.selection.splits import as_metadata, from_metadata
from planner.features.feature_set import FeatureSet, stored_features
from planner.models import CHECKPOINT_READERS, MODELS
from planner.models.model import Model, build_model, describe_model
from planner.models.policy import HoldsAPolicy, is_policy
from planner.support.checkpoint_file import (
    PROVENANCE,
    load_checkpoint,
    load_weights,
    make_checkpoint,
    save_checkpoint,
)
from planner.support.errors import InputError, describe, some_of
from planner.support.fingerprint import fingerprint
from planner.support.plugins import imported_subclass, typed_arguments
from planner.support.randomness import separate_randomness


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

    def with_settings(self, changes: Mapping[str, Any] | None) -> "Trained":
        """The same weights in a model that is built with some other settings, those of `planner.model`."""
        if not changes:
            return self
        kind, before = type(self.model), self.description["settings"]
        settings = before | typed_arguments(kind, changes, "planner.model")
        as_trained, model = (_untrained(kind, self.model.features, one) for one in (before, settings))
        keys, weights = ", ".join(f"planner.model.{name}" for name in changes), self.model.state_dict()
        initial = dict(as_trained.named_buffers())
        overwritten = [
            name
            for name, buffer in model.named_buffers()
            if name in weights and name in initial and not is_lazy(buffer) and not buffer.equal(initial[name])
        ]
        if overwritten:
            raise InputError(
                f"{keys}: would have no effect on {some_of(overwritten, 3)}, which the checkpoint stores. "
                "Register such a buffer with persistent=False."
            )
        load_weights(model, weights, keys)
        return replace(self, model=model.eval(), description=describe_model(kind, settings))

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


def _untrained(kind: type[Model], features: FeatureSet, settings: Mapping[str, Any]) -> Model:
    with separate_randomness(0):
        return build_model(kind, features, settings)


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


def load_model(
    path: str | Path, accept_changed_code: bool = False, *, settings: Mapping[str, Any] | None = None
) -> Model:
    """The trained model of a checkpoint, in evaluation mode. Its `features` say what it reads.

    `settings` replace some of those that it was built with, such as a sampler's steps.
    """
    return load_unchanged(path, accept_changed_code).with_settings(settings).model


def save_model(model: Model, path: str | Path, training_logs: Iterable[str] = ()) -> None:
    """Writes a checkpoint of the model's weights, and of the settings that it was built with.

    `training_logs` name the logs that it has learnt from, so that it is not scored on them. Those of a loaded
    model, or of one that it holds, are kept as well.
    """
    path, kind = Path(path).expanduser(), type(model)
    if not isinstance(model, Model):
        raise InputError(f"{path}: only a planner.Model can be saved, not a {kind.__name__}.")
    logs = {training_logs} if isinstance(training_logs, str) else set(training_logs)
    if wrong := [log for log in logs if not isinstance(log, str)]:
        raise InputError(f"training_logs: must be the names of logs, not a {type(wrong[0]).__name__}.")
    logs = {log.removesuffix(".db") for log in logs}  # as in a splitter file
    parts = [vars(part) for part in model.modules()]
    description = describe_model(kind, model._built_with)
    # Now, and not when the model is gone, is the time to learn that it would not load.
    load_weights(_untrained(kind, model.features, description["settings"]), model.state_dict(), path)
    metadata = {
        "model": description,
        "features": model.features.settings(),
        **as_metadata(logs.union(*(part.get("training_logs", ()) for part in parts))),
        PROVENANCE: {
            "model": class_code(kind),
            "features": class_code(type(model.features)),
            "drawn_split": any(part.get("drawn_split") for part in parts),
        },
    }
    save_checkpoint(path, make_checkpoint(model, metadata))
