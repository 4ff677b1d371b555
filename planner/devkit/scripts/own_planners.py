"""The command line's changes to a preset whose planners run as they are, as keys of `planner simulate`."""

import re
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from planner.devkit.planners.presets import (
    FILE_KEY,
    blaming,
    leaves,
    override,
    read_config,
    read_planners,
    resolved,
    typed,
)
from planner.devkit.scripts.arguments import Arguments, Options, Value
from planner.devkit.scripts.search_path import find_preset, shipped_preset
from planner.support.errors import InputError

_REFERENCE = re.compile(r"\$\{\s*(\w[\w.]*)\s*\}")


def own_planner_options(arguments: Arguments, path: Path) -> Options:
    """`${model}` becomes its preset's path. Any other reference is spelled out."""
    config, files = read_planners(path), {}
    in_files = _raw(config.planner, "planner")
    with blaming(path):
        for name in config.planner:
            given = arguments.take(f"planner.{name}.")
            override(config, {key: _unescaped(value) for key, value in given.items()})
        if "model" not in config and any(key.partition(".")[0] == "model" for key in _referred(config)):
            config.model = read_config(model := _model_preset(arguments))
            for key in (key for key, value in _raw(config.planner, "planner").items() if value == "${model}"):
                files[key + FILE_KEY] = model
                in_files |= _raw(config.model, key)
            override(config, arguments.take("model."))
        for key in _referred(config):
            is_inside = key.startswith(("model.", "planner.")) or key in config
            if not is_inside and (value := arguments.referred(key)) is not None:
                OmegaConf.update(config, key, typed(value))
    now = leaves({name: resolved(config, name, path) for name in config.planner}, "planner")
    return files | {key: value for key, value in now if key not in in_files or in_files[key] != value}


def _raw(node: DictConfig, key: str) -> dict[str, Any]:
    return dict(leaves(OmegaConf.to_container(node), key))


def _referred(config: DictConfig) -> list[str]:
    return _REFERENCE.findall(str(OmegaConf.to_container(config)))


def _unescaped(value: Value) -> Value:
    """Many scripts put a backslash before ${model}, even where no shell takes it away."""
    return value.replace("\\${", "${") if isinstance(value, str) else value


def _model_preset(arguments: Arguments) -> Path:
    name = arguments.get("model", str)
    if path := find_preset(arguments, "model", name) or shipped_preset("model", name):
        return path
    raise InputError(f"model={name}: no such preset on hydra.searchpath, or in an installed nuplan-devkit.")
