"""The command line's changes to a preset whose planners run as they are, as keys of `planner simulate`."""

import re
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from planner.devkit.planners.presets import (
    blaming,
    leaves,
    override,
    read_config,
    read_planners,
    resolved,
    typed,
)
from planner.devkit.scripts.arguments import Arguments, Options, Value
from planner.devkit.scripts.search_path import find_preset, in_devkit
from planner.support.errors import InputError

_REFERENCE = re.compile(r"\$\{\s*(\w[\w.]*)\s*\}")


def own_planner_options(arguments: Arguments, path: Path) -> Options:
    """What the preset takes from elsewhere, such as `${model}`, is spelled out key by key."""
    config = read_planners(path)
    in_file = dict(leaves(OmegaConf.to_container(config.planner), "planner"))
    with blaming(path):
        for name in config.planner:
            given = arguments.take(f"planner.{name}.")
            override(config, {key: _unescaped(value) for key, value in given.items()})
        _add_referred(arguments, config)
    now = leaves({name: resolved(config, name, path) for name in config.planner}, "planner")
    return {key: value for key, value in now if key not in in_file or in_file[key] != value}


def _unescaped(value: Value) -> Value:
    """Many scripts put a backslash before ${model}, even where no shell takes it away."""
    return value.replace("\\${", "${") if isinstance(value, str) else value


def _add_referred(arguments: Arguments, config: DictConfig) -> None:
    def referred() -> list[str]:
        return _REFERENCE.findall(str(OmegaConf.to_container(config)))

    if "model" not in config and any(key.partition(".")[0] == "model" for key in referred()):
        config.model = read_config(_model_preset(arguments))
        override(config, arguments.take("model."))
    for key in referred():
        value: Any = (
            None if key.startswith(("model.", "planner.")) or key in config else arguments.referred(key)
        )
        if value is not None:
            OmegaConf.update(config, key, typed(value))


def _model_preset(arguments: Arguments) -> Path:
    name = arguments.get("model", str)
    if path := find_preset(arguments, "model", name) or in_devkit("model", name):
        return path
    raise InputError(f"model={name}: no such preset on hydra.searchpath, or in an installed nuplan-devkit.")
