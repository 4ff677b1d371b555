"""run_simulation.py's arguments as those of `planner simulate`."""

from collections.abc import Mapping

from planner.compat.arguments import DOCS, Arguments, Options, Value
from planner.compat.common import Translation, common_options
from planner.compat.results import MODES
from planner.compat.search_path import find_preset, read_preset
from planner.support.errors import InputError, did_you_mean


def translate_simulation(typed: Mapping[str, Value]) -> Translation:
    arguments = Arguments(typed, "simulation")
    experiment = arguments.get("simulation", str | None)
    if experiment is None:
        raise InputError(f"+simulation: choose one of {', '.join(MODES)}.")
    arguments.require_among("+simulation", experiment, MODES)
    is_open = MODES[experiment] == "open_loop"
    presets = arguments.names("planner") or ("log_future_planner" if is_open else "simple_planner",)
    planners = [_planner(arguments, preset) for preset in presets]
    arguments.get("planner.ml_planner.model_config")
    options = {"planner": ",".join(planners), "mode": MODES[experiment]} | common_options(arguments)
    if is_open:
        options["mode"] = "open_loop"
    _check_loop(arguments, experiment, is_open)
    options = _with_model_keys(arguments, options, "ml" in planners)
    arguments.finish()
    return Translation("simulate", options, arguments.ignored, arguments.notes)


def _planner(arguments: Arguments, preset: str) -> str:
    """Our name for a preset's planner. A file on the search path may give a known class new settings."""
    known = arguments.table["planners"]
    path = find_preset(arguments, "planner", preset)
    if path is None and preset in known:
        return str(known[preset][0])
    for own_name, settings in read_preset(path).items() if path else ():
        for name, (ours, target) in known.items():
            if isinstance(settings, dict) and settings.get("_target_") == target:
                changes = {
                    key: value or "null" for key, value in arguments.under(f"planner.{own_name}.").items()
                }
                for key in changes:
                    del arguments.given[f"planner.{own_name}.{key}"]
                arguments.add_preset(f"planner.{name}", changes)
                arguments.add_preset(f"planner.{name}", settings)
                return str(ours)
    raise InputError(
        f"planner={preset}: the presets here are {', '.join(known)}.{did_you_mean(preset, known)} A class that was "
        f"written against the devkit has to be ported: see 'Porting a planner' in docs/from-devkit.md."
    )


def _check_loop(arguments: Arguments, experiment: str, is_open: bool) -> None:
    """Open loop replays both the ego and the others, and closed loop never replays the ego."""
    controller, observation = arguments.get("ego_controller"), arguments.get("observation")
    if controller and (controller == "log_play_back_controller") != is_open:
        raise InputError(f"ego_controller={controller}: cannot be honoured in {experiment}. {DOCS}")
    if is_open and observation not in (None, "box_observation"):
        raise InputError(f"observation={observation}: cannot be honoured in {experiment}. {DOCS}")


def _with_model_keys(arguments: Arguments, options: Options, uses_model: bool) -> Options:
    """A checkpoint knows its network's sizes, and one of ours knows its features too."""
    needs_features = uses_model and not str(options.get("planner.ml.checkpoint")).endswith(".pt")
    kept = {}
    for key, value in options.items():
        if key.startswith("features.") and needs_features:
            kept[f"planner.ml.{key}"] = value
        elif key.startswith(("features.", "model.")):
            arguments.ignored += [name for name, ours in arguments.table["renamed"].items() if ours == key]
        else:
            kept[key] = value
    return kept
