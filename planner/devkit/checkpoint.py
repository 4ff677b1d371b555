"""Between the weights of `DevkitLaneGCN` and nuplan-devkit's checkpoints."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from planner.datasets.selection.splits import as_metadata, from_metadata
from planner.devkit.features import DevkitFeatures
from planner.devkit.lightning_pickle import lightning_entry, lightning_weights
from planner.devkit.network import DevkitLaneGCN
from planner.devkit.scripts.arguments import read_table
from planner.devkit.scripts.recorded import RECORD
from planner.models.checkpoint import Trained
from planner.models.model import describe_model
from planner.support.checkpoint_file import save_checkpoint
from planner.support.errors import InputError, some_of
from planner.support.record import as_keys
from planner.support.settings import from_mapping
from planner.support.text import read_yaml

_PREFIX = "model."
_OURS = "planner"  # the key of what the devkit does not record, and passes over
_FUSION = "lane_net.fusion_net"
_NOT_STORED = ("history_s", "future_s", "lane_radius_m", "lane_pair_m", "actor_pair_m")

log = logging.getLogger(__name__)

# Applied in turn to each of our names.
_RENAMES = (
    (r"^(position_encoder|direction_encoder)\.2", r"\1.2.linear"),
    (r"^(position_encoder|direction_encoder)\.3", r"\1.2.norm"),
    (r"^(ego_encoder|agent_encoder)\.4", r"\1.4.linear"),
    (r"^(ego_encoder|agent_encoder)\.5", r"\1.4.norm"),
    (r"^position_encoder", "lane_net.input"),
    (r"^direction_encoder", "lane_net._seg"),
    (r"^(ego|agent)_encoder", r"\1_feature_extractor"),
    (r"^status_encoder\.0", "actor2lane_attention.lane_meta.linear"),
    (r"^status_encoder\.1", "actor2lane_attention.lane_meta.norm"),
    (r"^lane_convs\.(\d+)\.own", rf"{_FUSION}.center.\1"),
    (r"^lane_convs\.(\d+)\.norm", rf"{_FUSION}.group_norm.\1"),
    (r"^lane_convs\.(\d+)\.mix_norm", rf"{_FUSION}.linear_w_group_norm.\1.norm"),
    (r"^lane_convs\.(\d+)\.mix", rf"{_FUSION}.linear_w_group_norm.\1.linear"),
    (r"^(\w+_to_\w+\.\d+)\.norm", r"\1.dst_feature_norm"),
    (r"^(\w+)s_to_(\w+)s", r"\g<1>2\2_attention.attention_layers"),
    (r"\.source\.", ".src_encoder.0."),
    (r"\.destination\.", ".dst_encoder.0."),
    (r"\.offset\.", ".edge_dist_encoder.0."),
    (r"\.pair\.", ".edge_encoder.0."),
    (r"\.message\.", ".edge_encoder.2."),
    (r"\.out\.", ".output_linear."),
    (r"^head", "_mlp"),
)


def devkit_weights(model: DevkitLaneGCN, weights: Mapping[str, Tensor] | None = None) -> dict[str, Tensor]:
    """Views of the model's weights, or of tensors like them, under the devkit's names."""
    named = {}
    for name, tensor in (weights or model.state_dict()).items():
        if block := re.fullmatch(r"lane_convs\.(\d+)\.neighbours\.weight", name):
            for relation, part in enumerate(tensor.split(len(tensor), dim=1)):
                side, hops = ("pre", "suc")[relation % 2], relation // 2 + 1
                named[f"{_FUSION}.{side}{hops}.{block[1]}.weight"] = part
            continue
        for ours, theirs in _RENAMES:
            name = re.sub(ours, theirs, name)
        named[name] = tensor
    return named


def read_checkpoint(path: Path, features: Mapping[str, Any]) -> Trained | None:
    """None for a file that is not Lightning's. `features` override what is recorded of its training."""
    if (state := lightning_weights(path)) is None:
        return None
    ours = lightning_entry(path, _OURS)
    recorded = ours.get("features") or _features_beside(path)
    model, settings = model_from_weights(state, {**recorded, **features}, path)
    description = describe_model(DevkitLaneGCN, settings)
    provenance = {"drawn_split": bool(ours.get("drawn_split"))}
    return Trained(model.eval(), description, from_metadata(ours), model.features.settings(), provenance)


def _features_beside(path: Path) -> dict[str, Any]:
    """What the weights do not tell, if they still lie in the folder of the devkit's training."""
    record = path.absolute().parent.parent / RECORD
    config = read_yaml(record) if record.is_file() else None
    keys = as_keys(config) if isinstance(config, dict) else {}
    return {ours: keys[theirs] for ours, theirs in _devkit_keys().items() if theirs in keys}


def _devkit_keys() -> dict[str, str]:
    """For each setting of the features that weights do not tell."""
    renamed = read_table("common")["renamed"]
    return {name: key for name in _NOT_STORED for key in renamed if renamed[key] == f"features.{name}"}


def model_from_weights(
    state: Mapping[str, Tensor], features: Mapping[str, Any], path: Path
) -> tuple[DevkitLaneGCN, dict[str, int]]:
    """The model of a checkpoint's `state_dict`, and its settings. Sizes are read off the weights."""
    given = {name.removeprefix(_PREFIX): tensor for name, tensor in state.items()}

    def count(pattern: str) -> int:
        return sum(bool(re.fullmatch(pattern, name)) for name in given)

    try:
        (width, ego_inputs) = given["ego_feature_extractor.0.weight"].shape
        (outputs, _) = given["_mlp.4.weight"].shape
        hops, blocks = count(rf"{_FUSION}\.pre\d+\.0\.weight"), count(rf"{_FUSION}\.center\.\d+\.weight")
        layers = count(r"actor2actor_attention\.attention_layers\.\d+\.output_linear\.bias")
    except (KeyError, ValueError) as error:
        raise InputError(
            f"{path}: a checkpoint, but not of nuplan-devkit's vector model; it holds {some_of(given, 3)}."
        ) from error
    settings = {"width": width, "lane_blocks": blocks, "attention_layers": layers}
    sizes = {"history_poses": ego_inputs // 3 - 1, "future_poses": outputs // 3, "lane_hops": hops}
    try:
        with torch.device("meta"):  # nothing is allocated until the shapes are known to fit
            model = DevkitLaneGCN(
                from_mapping(DevkitFeatures, sizes | dict(features), "features."), **settings
            )
    except InputError as error:
        raise InputError(f"{path}: its model cannot be built. {error}") from error
    wanted, found = (
        {name: tuple(t.shape) for name, t in side.items()} for side in (devkit_weights(model), given)
    )
    if faults := [
        f"{name} is {found.get(name, 'missing')}, not {wanted.get(name, 'absent')}"
        for name in wanted | found
        if wanted.get(name) != found.get(name)
    ]:
        raise InputError(
            f"{path}: the weights do not fit the vector model and its features: {some_of(faults, 3)}."
        )
    for name, view in devkit_weights(model.to_empty(device="cpu")).items():
        view.copy_(given[name])
    return model, settings


def save_for_devkit(model: DevkitLaneGCN, path: Path) -> None:
    """A file that the devkit's `ml_planner` loads. It holds only tensors and plain values."""
    weights = {_PREFIX + name: view.contiguous().clone() for name, view in devkit_weights(model).items()}
    arguments = {"objectives": [], "metrics": [], "batch_size": 1}  # which its Lightning module requires
    bookkeeping = {"epoch": 0, "global_step": 0, "pytorch-lightning_version": "1.3.8"}
    features, usual = model.features.settings(), DevkitFeatures().settings()
    ours = as_metadata(vars(model).get("training_logs", ())) | {
        "drawn_split": vars(model).get("drawn_split"),
        "features": {name: features[name] for name in _NOT_STORED},
    }
    save_checkpoint(path, bookkeeping | {"state_dict": weights, "hyper_parameters": arguments, _OURS: ours})
    if keys := [
        f"{key}={features[name]}" for name, key in _devkit_keys().items() if features[name] != usual[name]
    ]:
        log.warning("nuplan-devkit reads no settings from %s, so give it %s.", path, " ".join(keys))
