"""run_simulation.py's arguments as those of `planner simulate`."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from planner.devkit.read_results import MODES
from planner.devkit.scripts.arguments import DOCS, Arguments, Options, Value, is_unset
from planner.devkit.scripts.project import read_project
from planner.devkit.scripts.search_path import find_preset, package_folder, read_preset, shipped_preset
from planner.devkit.scripts.shared_keys import Translation, common_options, finished, is_vector_model
from planner.support.errors import InputError, did_you_mean
from planner.support.gpus import local_gpus
from planner.support.settings import convert
from planner.support.validation import require
from planner.support.workers import usable_cores


def translate_simulation(typed: Mapping[str, Value]) -> Translation:
    arguments = Arguments(typed, "simulation")
    read_project(arguments)
    return simulation_of(arguments, may_run_code=True)


def simulation_of(arguments: Arguments, *, may_run_code: bool) -> Translation:
    experiment = _experiment(arguments)
    is_open = MODES[experiment] == "open_loop"
    presets = arguments.names("planner") or ("log_future_planner" if is_open else "simple_planner",)
    planners = [name for preset in presets for name in _planners(arguments, preset, may_run_code)]
    options: Options = {"planner": ",".join(map(str, planners)), "mode": MODES[experiment]}
    if files := [path for path in planners if isinstance(path, Path)]:
        from planner.devkit.scripts.own_planners import own_planner_options

        options |= {
            key: value for path in files for key, value in own_planner_options(arguments, path).items()
        }
    _ignore_idle_keys(arguments, planners, experiment)
    if "ml" in planners:
        _check_ml_planner(arguments)
    options |= common_options(arguments, uses_model="ml" in planners, simulates=True)
    options |= _workers_for_gpus(arguments, options) if files else {}
    if is_open:
        options["mode"] = "open_loop"
    _check_loop(arguments, experiment, is_open)
    return finished(arguments, "simulate", _with_model_keys(arguments, options))


def _experiment(arguments: Arguments) -> str:
    """`+simulation`, or the one that the controller and the observation amount to."""
    if (experiment := arguments.get("simulation", str | None)) is not None:
        arguments.require_among("+simulation", experiment, MODES)
        return str(experiment)
    controller, observation = arguments.get("ego_controller"), arguments.get("observation")
    if not (controller and observation):
        raise InputError(
            f"+simulation: choose one of {', '.join(MODES)}, or give ego_controller and observation."
        )
    closed = "reactive" if observation == "idm_agents_observation" else "nonreactive"
    mode = "open_loop" if controller == "log_play_back_controller" else closed
    experiment = arguments.given["simulation"] = next(name for name, ours in MODES.items() if ours == mode)
    arguments.notes.append(f"Without +simulation, the metrics and weights are those of {experiment}.")
    return str(experiment)


def _check_ml_planner(arguments: Arguments) -> None:
    config = arguments.get(key := "planner.ml_planner.model_config", str | None)
    config = config and config.removeprefix("\\")  # many scripts write the reference as \${model}
    require(config in (None, arguments.get("model")), key, config, "cannot be honoured; only ${model} can")
    if is_unset(arguments.given.get(key := "planner.ml_planner.checkpoint_path")):
        raise InputError(f"{key}: name the checkpoint to drive with.")


def _ignore_idle_keys(arguments: Arguments, planners: list[str | Path], experiment: str) -> None:
    """Those of a planner, a model, a tracker or a kind of traffic that takes no part."""
    for preset, (ours, _) in arguments.table["planners"].items():
        if ours not in planners:
            arguments.ignore(f"planner.{preset}.*")
    if "ml" not in planners:
        arguments.ignore("model", "model.*")
    if MODES[experiment] == "open_loop" or arguments.get("ego_controller") == "perfect_tracking_controller":
        arguments.ignore("ego_controller.*", "ego_controller/*")
    observation = arguments.get("observation")
    if not (observation == "idm_agents_observation" if observation else MODES[experiment] == "reactive"):
        arguments.ignore("observation.*")


def _planners(arguments: Arguments, preset: str, may_run_code: bool) -> list[str | Path]:
    """Our names for a preset's planners, which may give known classes new settings. Or its file, if we lack one."""
    known = arguments.table["planners"]
    path = find_preset(arguments, "planner", preset)
    if path is None and preset not in known:
        raise InputError(
            f"planner={preset}: neither one of {', '.join(known)}, nor a file in a planner/ folder on hydra.searchpath "
            f"or beside config/default_simulation.yaml.{did_you_mean(preset, known)} {DOCS}"
        )
    by_class = {target: name for name, (_, target) in known.items()}
    entries = read_preset(path) if path else {preset: {"_target_": known[preset][1]}}
    names = [_our_preset(arguments, entry, by_class) for entry in entries.values()]
    edited = [
        folder for name in names if name and may_run_code and (folder := _edited_source(arguments, name))
    ]
    if edited:
        arguments.notes.append(
            f"The code of {preset} in {edited[0]} is not the published one, so it runs in place of ours."
        )
    if edited or None in names:
        return [path or _shipped(preset, known[preset][1].partition(".")[0])]
    for name, (own_name, settings) in zip(names, entries.items(), strict=True):
        changes = {key: value or "null" for key, value in arguments.under(f"planner.{own_name}.").items()}
        for key in changes:
            del arguments.given[f"planner.{own_name}.{key}"]
        arguments.add_preset(f"planner.{name}", changes)
        arguments.add_preset(f"planner.{name}", settings)
    return [known[name][0] for name in names]


def _edited_source(arguments: Arguments, preset: str) -> Path | None:
    """The user's copy of the planner's package, if its code is not that which ours follows. People edit it in place."""
    package, checksum, *patterns = arguments.table["followed"][preset]
    folder = package_folder(package)
    files = [path for pattern in patterns for path in sorted(folder.glob(pattern))] if folder else []
    source = b"".join(path.read_bytes().replace(b"\r\n", b"\n") for path in files)  # Git may change line ends
    return folder if files and hashlib.sha256(source).hexdigest()[:16] != checksum else None


def _our_preset(arguments: Arguments, entry: Any, by_class: Mapping[str, str]) -> str | None:
    name = by_class.get(str(entry.get("_target_"))) if isinstance(entry, dict) else None
    if name == "ml_planner" and (
        isinstance(entry.get("model_config"), dict) or not is_vector_model(arguments)
    ):
        return None
    return name


def _shipped(preset: str, package: str) -> Path:
    if path := shipped_preset("planner", preset, package):
        return path
    raise InputError(
        f"planner={preset}: needs the module {package} with its presets, for any but the published code and "
        "vector_model. Install it, or put its folder on PYTHONPATH."
    )


def _workers_for_gpus(arguments: Arguments, options: Options) -> Options:
    """Under Ray, the share of a GPU that each simulation is given limits how many run at once."""
    share = arguments.get("number_of_gpus_allocated_per_simulation", float | None)
    if not share or arguments.get("worker") != "ray_distributed" or "executor" in options:
        return {}
    asked = convert(int | None, options.get("workers"), "worker.threads_per_node") or usable_cores()
    return {"workers": min(asked, max(int(gpus / share), 1))} if (gpus := local_gpus()) else {}


def _check_loop(arguments: Arguments, experiment: str, is_open: bool) -> None:
    """Open loop replays both the ego and the others, and closed loop never replays the ego."""
    controller, observation = arguments.get("ego_controller"), arguments.get("observation")
    if controller and (controller == "log_play_back_controller") != is_open:
        raise InputError(f"ego_controller={controller}: cannot be honoured in {experiment}. {DOCS}")
    if is_open and observation not in (None, "box_observation"):
        raise InputError(f"observation={observation}: cannot be honoured in {experiment}. {DOCS}")


def _with_model_keys(arguments: Arguments, options: Options) -> Options:
    """A checkpoint knows its network's sizes, but not its features."""
    kept = {}
    for key, value in options.items():
        if key.startswith("features."):
            kept[f"planner.ml.{key}"] = value
        elif key.startswith("model."):
            arguments.ignored += [name for name, ours in arguments.table["renamed"].items() if ours == key]
        else:
            kept[key] = value
    return kept
