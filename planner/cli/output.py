"""What every command leaves in its output folder."""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from planner.runs.run import CONFIG, FAILURES, HISTORY, MANIFEST, SUMMARY
from planner.runs.training import is_training
from planner.support.errors import InputError
from planner.support.files import read_json, write_json
from planner.support.record import Command, as_yaml, saved_options

_CONFIG_KEYS = {"output_dir", "seed", "workers"}
_SUMMARY_KEYS = (  # of cache, train, test, simulate, several runs, demo, and the commands that name themselves
    {"requested", "cached"},
    {"steps", "stopped_by"},
    {"samples", "metrics"},
    {"planner", "mode", "scored"},
    {"runs"},
    {"ade", "constant_velocity_ade"},
    {"command"},
)

log = logging.getLogger(__name__)


@contextmanager
def recorded(folder: Path, options: Any, *, write: bool = True) -> Iterator[None]:
    """Saves the options, which `config=FILE` reads back. A command that is refused leaves the folder as it was."""
    path, is_new = folder / CONFIG, write and not folder.exists()
    before = set(folder.glob("[!.]*"))
    command = Command(folder.absolute(), plain(options))
    for name in (CONFIG, SUMMARY, FAILURES):
        if (folder / name).exists() and not _is_ours(folder / name):
            raise InputError(
                f"output_dir={folder}: its {name} was not written by planner, and would be lost. "
                "Choose another output_dir."
            )

    first = write and not path.exists()
    if first:
        command.save()  # at once, for a command that gets killed
    try:
        with command.running():
            yield
    except InputError:
        with suppress(OSError):
            if first and set(folder.glob("[!.]*")) == before | {path}:
                path.unlink()
                if is_new:
                    folder.rmdir()
        raise
    if write:
        command.save()


def _is_ours(path: Path) -> bool:
    """Whether a file is as some command leaves it. A config with a comment or another layout is the user's."""
    with suppress(InputError):
        if path.name == CONFIG:
            content = saved_options(path.parent)
            return content.keys() >= _CONFIG_KEYS and as_yaml(content) == path.read_bytes()
        content = read_json(path)
        if path.name == FAILURES:
            return isinstance(content, list) and all(
                isinstance(one, dict) and "reason" in one for one in content
            )
        return isinstance(content, dict) and any(keys <= content.keys() for keys in _SUMMARY_KEYS)
    return False


def record_unless_taken(folder: Path, command: str, options: Any, summary: dict[str, Any]) -> None:
    """Writes config.yaml and summary.json, except in a folder where they are another command's, or will be."""
    taken = any((folder / name).exists() for name in (CONFIG, SUMMARY, MANIFEST, "checkpoints", HISTORY))
    with suppress(InputError, KeyError, TypeError):
        taken = read_json(folder / SUMMARY)["command"] != command
    if not taken:
        with recorded(folder, options):
            write_summary(folder, {"command": command} | summary)


def require_no_run(folder: Path) -> None:
    holds_runs = (folder / MANIFEST).exists()
    with suppress(InputError, TypeError):
        holds_runs = holds_runs or "runs" in read_json(folder / SUMMARY)
    if holds_runs:
        raise InputError(
            f"output_dir={folder}: holds simulation results, whose summary would be lost. Choose another."
        )


def free_folder(folder: Path, command: str) -> Path:
    """`folder`, or a folder inside it if its config.yaml and summary.json are a training's."""
    require_no_run(folder)
    if not is_training(folder):
        return folder
    log.info("%s holds a training, so this command's files go to %s.", folder, folder / command)
    return folder / command


def write_summary(folder: Path, summary: Mapping[str, Any]) -> None:
    write_json(folder / SUMMARY, plain(summary))


def write_training_summary(folder: Path, summary: Mapping[str, Any]) -> None:
    """A finished training that is run again times no step, so it keeps the speed that it had."""
    speed = {}
    if summary.get("samples_per_s") is None:
        with suppress(InputError, KeyError, TypeError):
            earlier = read_json(folder / SUMMARY)
            speed = {key: earlier[key] for key in ("samples_per_s", "loader_wait")}
    write_summary(folder, {**summary, **speed})


def plain(value: Any) -> Any:
    """Dataclasses, paths and tuples as what JSON and YAML hold. NaN, which JSON lacks, becomes text."""
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    if hasattr(value, "_asdict"):
        return plain(value._asdict())
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Path) or (isinstance(value, float) and not math.isfinite(value)):
        return str(value)
    return value
