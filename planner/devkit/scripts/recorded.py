"""How a devkit run was set up, from the config.yaml in its folder, as options of `planner simulate`."""

from pathlib import Path
from typing import Any

from planner.devkit.read_results import MODES, DevkitResult
from planner.devkit.scripts.arguments import Arguments, Options, refusal
from planner.devkit.scripts.search_path import read_preset
from planner.devkit.scripts.shared_keys import VECTOR_MODEL
from planner.devkit.scripts.simulation import simulation_of
from planner.support.errors import InputError

RECORD = Path("code", "hydra", "config.yaml")
_LOOP = ("mode", "controller", "lqr", "traffic")


class NotBuiltIn(InputError):
    """Repeating the run would take code that the user has not named."""


def recorded_options(result: DevkitResult, *, with_planner: bool) -> Options:
    """Those of the loop, and of the planner if it is wanted. Without a record, the devkit's defaults."""
    path = result.folder / RECORD
    config = read_preset(path) if path.is_file() else {}
    experiment = next(name for name, mode in MODES.items() if mode == result.mode)
    arguments = Arguments({"+simulation": experiment}, "simulation")
    try:
        _add_loop(arguments, config)
        if with_planner:
            _add_planner(arguments, config, result.planner, path)
        options = simulation_of(arguments, may_run_code=False).options
    except NotBuiltIn:
        raise
    except InputError as error:
        raise InputError(f"{path if config else result.path}: {error}") from error
    wanted = (*_LOOP, "planner") if with_planner else _LOOP
    return {key: value for key, value in options.items() if key.partition(".")[0] in wanted}


def _class_of(entry: Any) -> str:
    return str(entry.get("_target_", "")).rpartition(".")[2] if isinstance(entry, dict) else ""


def _add_loop(arguments: Arguments, config: dict[str, Any]) -> None:
    controller = config.get("ego_controller") or {}
    parts: dict[str, Any] = {
        "ego_controller": controller,
        "ego_controller/tracker": controller.get("tracker"),
        "observation": config.get("observation"),
    }
    for group, entry in parts.items():
        if name := _class_of(entry):
            if name not in arguments.table["preset_of_class"]:
                raise refusal(group, f"there is no {name} here")
            arguments.add_preset("", {group: arguments.table["preset_of_class"][name]})
            arguments.add_preset(group.replace("/", "."), entry)
    arguments.ignore("ego_controller.motion_model.vehicle")
    arguments.add_preset(
        "", {key: config[key] for key in ["simulation_history_buffer_duration"] if key in config}
    )


def _add_planner(arguments: Arguments, config: dict[str, Any], name: str, path: Path) -> None:
    entries = config.get("planner") or {}
    entry = next((entry for entry in entries.values() if _class_of(entry) == name), None)
    # Without a record, the name is all there is to go by.
    presets = [
        preset
        for preset, (_, target) in arguments.table["planners"].items()
        if (target == entry["_target_"] if entry else not config and target.endswith(f".{name}"))
    ]
    model = config.get("model") or {}
    if not presets or (presets == ["ml_planner"] and model.get("_target_") != VECTOR_MODEL):
        how = f"planner={path}" if config else "planner=, and its settings as planner.key="
        raise NotBuiltIn(f"{name} is not a built-in planner. To run its code, name it with {how}.")
    arguments.add_preset("", {"planner": presets[0], "model": "vector_model"})
    arguments.add_preset(f"planner.{presets[0]}", entry or {})
    arguments.add_preset("model", model)
