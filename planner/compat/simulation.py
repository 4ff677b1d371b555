"""run_simulation.py's arguments as those of `planner simulate`."""

from collections.abc import Mapping

from planner.compat.arguments import DOCS, Arguments, Options, Value, is_null
from planner.compat.common import Translation, common_options, finished
from planner.compat.results import MODES
from planner.compat.search_path import find_preset, read_preset
from planner.support.errors import InputError, did_you_mean
from planner.support.settings import require


def translate_simulation(typed: Mapping[str, Value]) -> Translation:
    arguments = Arguments(typed, "simulation")
    experiment = arguments.get("simulation", str | None)
    if experiment is None:
        raise InputError(f"+simulation: choose one of {', '.join(MODES)}.")
    arguments.require_among("+simulation", experiment, MODES)
    is_open = MODES[experiment] == "open_loop"
    presets = arguments.names("planner") or ("log_future_planner" if is_open else "simple_planner",)
    planners = [name for preset in presets for name in _planners(arguments, preset)]
    config = arguments.get(key := "planner.ml_planner.model_config", str | None)
    config = config and config.removeprefix("\\")  # many scripts write the reference as \${model}
    require(config in (None, arguments.get("model")), key, config, "cannot be honoured; only ${model} can")
    if "ml" in planners and is_null(arguments.given.get(key := "planner.ml_planner.checkpoint_path")):
        raise InputError(f"{key}: name the checkpoint to drive with.")
    options = {"planner": ",".join(planners), "mode": MODES[experiment]} | common_options(arguments)
    if is_open:
        options["mode"] = "open_loop"
    _check_loop(arguments, experiment, is_open)
    return finished(arguments, "simulate", _with_model_keys(arguments, options, "ml" in planners))


def _planners(arguments: Arguments, preset: str) -> list[str]:
    """Our names for a preset's planners. A file on the search path may give known classes new settings."""
    known = arguments.table["planners"]
    path = find_preset(arguments, "planner", preset)
    if path is None and preset in known:
        return [known[preset][0]]
    by_class = {target: name for name, (_, target) in known.items()}
    entries = read_preset(path) if path else {}
    names = [
        by_class.get(str(isinstance(entry, dict) and entry.get("_target_"))) for entry in entries.values()
    ]
    if path is None or None in names:
        raise InputError(
            f"planner={preset}: the presets here are {', '.join(known)}.{did_you_mean(preset, known)} A class that "
            "was written against the devkit has to be ported: see 'Porting a planner' in docs/from-devkit.md."
        )
    for name, (own_name, settings) in zip(names, entries.items(), strict=True):
        changes = {key: value or "null" for key, value in arguments.under(f"planner.{own_name}.").items()}
        for key in changes:
            del arguments.given[f"planner.{own_name}.{key}"]
        arguments.add_preset(f"planner.{name}", changes)
        arguments.add_preset(f"planner.{name}", settings)
    return [known[name][0] for name in names]


def _check_loop(arguments: Arguments, experiment: str, is_open: bool) -> None:
    """Open loop replays both the ego and the others, and closed loop never replays the ego."""
    controller, observation = arguments.get("ego_controller"), arguments.get("observation")
    if controller and (controller == "log_play_back_controller") != is_open:
        raise InputError(f"ego_controller={controller}: cannot be honoured in {experiment}. {DOCS}")
    if is_open and observation not in (None, "box_observation"):
        raise InputError(f"observation={observation}: cannot be honoured in {experiment}. {DOCS}")


def _with_model_keys(arguments: Arguments, options: Options, uses_model: bool) -> Options:
    """A checkpoint knows its network's sizes, but not its features."""
    kept = {}
    for key, value in options.items():
        if key.startswith("features.") and uses_model:
            kept[f"planner.ml.{key}"] = value
        elif key.startswith(("features.", "model.")):
            arguments.ignored += [name for name, ours in arguments.table["renamed"].items() if ours == key]
        else:
            kept[key] = value
    return kept
