"""nuplan-devkit's run_training.py and run_simulation.py: each prints the `planner` command that it then runs."""

import logging
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from planner.cli import INTERRUPTED, dispatch, guarded
from planner.cli.overrides import parse_value
from planner.compat.arguments import DOCS, Value
from planner.compat.common import Translation
from planner.compat.layout import write_devkit_results
from planner.compat.output_folder import BEST_MODEL, require_own_folder
from planner.compat.simulation import translate_simulation
from planner.compat.training import translate_training
from planner.pipeline.run import Run
from planner.support.errors import InputError

_HELP = f"""\
Takes nuplan-devkit's arguments and NUPLAN_* variables, prints the equivalent `planner` command, and runs it.
With --dry-run it only prints. {DOCS}"""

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
    typed = dict(_override(argument) for argument in arguments if argument != "--dry-run")
    command, options, ignored, notes = translation = translate(typed)
    overrides = [f"{key}={_spelled(value)}" for key, value in options.items()]
    print(shlex.join(["planner", command, *overrides]), flush=True)
    if ignored := [key for key in ignored if key in {name.lstrip("+") for name in typed}]:
        log.warning("Ignored, as they change nothing here: %s.", ", ".join(ignored))
    for note in notes:
        log.warning("%s", note)
    if "--dry-run" in arguments:
        return 0
    require_own_folder(translation)
    status, output = dispatch(command, overrides), options["output_dir"]
    if command == "simulate":
        runs = [run for run in Run.open_all(output) if run.finished and run.mode == options["mode"]]
        write_devkit_results(runs, output, started)
    elif command == "train" and status != INTERRUPTED:
        _export_best(output)
    return status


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


def _export_best(output: Path) -> None:
    """Scripts that simulate after training look for the checkpoint in best_model/."""
    from planner.models.checkpoint import load_model
    from planner.models.devkit import DevkitLaneGCN
    from planner.models.devkit_checkpoint import save_for_devkit
    from planner.trainer import is_main_process

    best = output / "checkpoints" / "best.pt"
    if is_main_process() and best.exists() and isinstance(model := load_model(best), DevkitLaneGCN):
        save_for_devkit(model, output / BEST_MODEL)
