"""Models by name, and the settings that a checkpoint carries to build one again."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from planner.features.catalog import stored_features
from planner.features.feature_set import FeatureSet
from planner.models.devkit import DevkitLaneGCN
from planner.models.devkit_checkpoint import imported
from planner.models.devkit_pickle import lightning_weights
from planner.models.lanegcn import LaneGCN
from planner.models.model import Model
from planner.support.errors import InputError, describe, did_you_mean, some_of
from planner.support.fingerprint import fingerprint
from planner.support.plugins import as_json, build, imported_subclass, is_plugin, load, typed_arguments
from planner.trainer.checkpoints import load_checkpoint, load_weights

PROVENANCE = "_provenance"  # the key in a checkpoint's metadata; a resumed run need not share it
MODELS: dict[str, type[Model]] = {"lanegcn": LaneGCN, "lanegcn_devkit": DevkitLaneGCN}


def model_class(model: str | type[Model]) -> type[Model]:
    """A built-in model by name, or the user's own as a class or as `file.py:Name`."""
    if isinstance(model, str) and not is_plugin(model) and model not in MODELS:
        known = ", ".join(MODELS)
        raise InputError(f"model={model}: must be {known} or file.py:Name.{did_you_mean(model, MODELS)}")
    kind = (MODELS.get(model) or load(model, "model")) if isinstance(model, str) else model
    if not (isinstance(kind, type) and issubclass(kind, Model)):
        raise InputError(f"model={model}: must be a subclass of planner.Model.")
    return kind


def describe_model(kind: type[Model], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Its name and every setting, defaults included, so that a later change of a default breaks nothing."""
    parameters = list(inspect.signature(kind).parameters.values())[1:]
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    name = next((name for name, built_in in MODELS.items() if built_in is kind), kind.__name__)
    return {
        "name": name,
        "settings": as_json(defaults | typed_arguments(kind, settings, "model"), f"model={name}"),
    }


def build_model(kind: type[Model], features: FeatureSet, settings: Mapping[str, Any]) -> Model:
    return build(kind, settings, "model", features)


@dataclass(frozen=True)
class Trained:
    """A model with its weights, and what its checkpoint says of it."""

    model: Model
    description: dict[str, Any]
    training_logs: Sequence[str]
    features: dict[str, Any]  # the settings as they were stored
    provenance: dict[str, Any] = field(default_factory=dict)  # see docs/formats.md
    model_code: str | None = None  # as it is loaded now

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
        if changed:
            raise InputError(
                f"{path}: the code of {some_of(changed)} has changed since it was trained. "
                f"Train it again, or if the change does no harm, add {key}=true."
            )


def builder_code(features: FeatureSet) -> list[str]:
    """What a cache of version 1 does not tell: it recorded the source of each class alone."""
    return [builder["code"] for builder in features.settings()["extra"]]


def model_code(kind: type[Model]) -> str:
    """Ours counts by name alone: every release gives a stored model the same meaning."""
    return fingerprint(kind, with_ours=False)


def load_trained(path: str | Path, devkit_features: Mapping[str, Any] | None = None) -> Trained:
    """Opens a checkpoint. It runs no code from the file: a user's own classes must be imported already.

    One of nuplan-devkit does not store its features; `devkit_features` are those that were not its defaults.
    """
    path = Path(path).expanduser()
    try:
        trained = _read(path, devkit_features or {})
    except InputError:
        raise
    except Exception as error:  # corrupt bytes and values of the wrong kind surface as many types
        cause = " ".join(describe(error).split())[:300]
        raise InputError(f"{path}: damaged, or its model cannot be built ({cause}).") from error
    if lost := [name for name, weight in trained.model.named_parameters() if weight.isnan().any()]:
        raise InputError(f"{path}: has weights that are NaN: {some_of(lost, 3)}.")
    return trained


def _read(path: Path, devkit_features: Mapping[str, Any]) -> Trained:
    if (state := lightning_weights(path)) is not None:
        network, sizes = imported(state, devkit_features, path)
        return Trained(network.eval(), describe_model(DevkitLaneGCN, sizes), [], network.features.settings())
    if devkit_features:
        raise InputError(f"{path}: carries its own features. Only a nuplan-devkit checkpoint's can be set.")
    checkpoint = load_checkpoint(path)
    try:
        metadata = dict(checkpoint["metadata"])
        description, feature_settings = dict(metadata["model"]), metadata["features"]
        name, settings = description["name"], dict(description["settings"])
        training_logs = [str(name) for name in metadata.get("training_logs", [])]
        provenance = dict(metadata.get(PROVENANCE, {}))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: a checkpoint, but not of a planning model ({error!r}).") from error
    kind = MODELS.get(name) or imported_subclass(Model, name, path)
    features = stored_features(feature_settings, path, with_extra=True)
    code = model_code(kind)  # before building it fills any memo
    try:
        model = build_model(kind, features, settings)
    except InputError as error:
        raise InputError(f"{path}: its model cannot be built. {error}") from error
    load_weights(model, checkpoint["model"], path)
    return Trained(model.eval(), description, training_logs, feature_settings, provenance, code)


def load_model(path: str | Path, accept_changed_code: bool = False) -> Model:
    """The trained model of a checkpoint, in evaluation mode. Its `features` say what it reads."""
    trained = load_trained(path)
    if not accept_changed_code:
        trained.require_same_code(path, "accept_changed_code")
    return trained.model
