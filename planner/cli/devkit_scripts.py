"""nuplan-devkit's run_training.py and run_simulation.py: each prints the `planner` command that it then runs."""

import logging
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from importlib import import_module
from typing import Any

from planner.cli import INTERRUPTED, guarded
from planner.cli.overrides import options_from, parse_value
from planner.devkit.scripts.arguments import DOCS, Value
from planner.devkit.scripts.output_folder import export_best_model, require_own_folder
from planner.devkit.scripts.project import FOLDER_KEY, NAME_KEY
from planner.devkit.scripts.shared_keys import Translation
from planner.devkit.scripts.simulation import translate_simulation
from planner.devkit.scripts.training import translate_training
from planner.devkit.write_results import write_devkit_results
from planner.runs.run import Run
from planner.support.errors import InputError

_HELP = f"""\
Takes nuplan-devkit's arguments and NUPLAN_* variables, prints the equivalent `planner` command, and runs it.
With --dry-run it only prints. {DOCS}"""
_FLAGS = {"--config-path": FOLDER_KEY, "-cp": FOLDER_KEY, "--config-name": NAME_KEY, "-cn": NAME_KEY}

log = logging.getLogger(__name__)


def run_training(arguments: Sequence[str]) -> int:
    return guarded(lambda: _run(arguments, translate_training))


def run_simulation(arguments: Sequence[str]) -> int:
    return guarded(lambda: _run(arguments, translate_simulation))


def _run(arguments: Sequence[str], translate: Callable[[Mapping[str, Value]], Translation]) -> int:
    if not arguments or {"-h", "--help"} & set(arguments):
        print(_HELP)
        return 0
    started = datetime.now()
    typed = dict(map(_override, _as_keys(arguments, _FLAGS if translate is translate_simulation else {})))
    command, options, ignored, notes = translation = translate(typed)
    print(
        shlex.join(["planner", command, *(f"{key}={_spelled(value)}" for key, value in options.items())]),
        flush=True,
    )
    if ignored := [key for key in ignored if key in {name.lstrip("+") for name in typed}]:
        log.warning("Ignored, as they change nothing here: %s.", ", ".join(ignored))
    for note in notes:
        log.warning("%s", note)
    if "--dry-run" in arguments:
        return 0
    require_own_folder(translation)
    module, output = import_module(f"planner.cli.{command}"), options["output_dir"]
    status: int = module.run(options_from(module.Options, options))
    if command == "simulate":
        runs = [run for run in Run.open_all(output) if run.finished and run.challenge == options["mode"]]
        write_devkit_results(runs, output, started)
    elif command == "train" and status != INTERRUPTED:
        export_best_model(output)
    return status


def _as_keys(arguments: Sequence[str], flags: Mapping[str, str]) -> Iterator[str]:
    rest = (argument for argument in arguments if argument != "--dry-run")
    for argument in rest:
        flag, _, value = argument.partition("=")
        yield f"{flags[flag]}={value or next(rest, '')}" if flag in flags else argument


def _override(argument: str) -> tuple[str, Value]:
    key, equals, text = argument.partition("=")
    if not re.fullmatch(r"(~|\+{0,2})\w[\w./@-]*", key) or not (equals or key.startswith("~")):
        raise InputError(f"{argument}: only key=value arguments can be honoured. {DOCS}")
    return (key[1:], "null") if key.startswith("~") else (key, parse_value(text.strip()))


def _spelled(value: Any, special: str = r"""^[\['"]|\\""") -> str:
    """The inverse of `parse_value`."""
    if isinstance(value, list | tuple):
        return f"[{','.join(_spelled(item, special + '|[, ]') for item in value)}]"
    text = "null" if value is None else str(value)
    quote = '"' if "'" in text else "'"
    return quote + text + quote if re.search(special, text) else text
