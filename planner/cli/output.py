"""What every command leaves in its output folder."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import yaml

from planner.pipeline.run import MANIFEST, SUMMARY
from planner.support.errors import InputError
from planner.support.files import atomic_write, read_json, write_json

CONFIG = "config.yaml"


@contextmanager
def recorded(folder: Path, options: Any, *, write: bool = True) -> Iterator[None]:
    """Saves the options, which `config=FILE` reads back. A command that is refused leaves the folder as it was."""
    path, is_new = folder / CONFIG, write and not folder.exists()
    content = yaml.safe_dump(plain(options), sort_keys=False, allow_unicode=True).encode()

    def save() -> None:
        with atomic_write(path) as file:
            file.write(content)

    first = write and not path.exists()
    if first:
        save()  # at once, for a command that gets killed
    try:
        yield
    except InputError:
        with suppress(OSError):
            if first and [child.name for child in folder.iterdir()] == [CONFIG]:
                path.unlink()
                if is_new:
                    folder.rmdir()
        raise
    if write:
        save()


def record_unless_taken(folder: Path, command: str, options: Any, summary: dict[str, Any]) -> None:
    """Writes config.yaml and summary.json, except in a folder where they are another command's, or will be."""
    taken = any(
        (folder / name).exists() for name in (CONFIG, SUMMARY, MANIFEST, "checkpoints", "metrics.jsonl")
    )
    with suppress(InputError, KeyError, TypeError):
        taken = read_json(folder / SUMMARY)["command"] != command
    if not taken:
        with recorded(folder, options):
            write_summary(folder, {"command": command} | summary)


def require_no_run(folder: Path) -> None:
    if (folder / MANIFEST).exists():
        raise InputError(
            f"output_dir={folder}: holds a simulation run, whose summary would be lost. Choose another."
        )


def write_summary(folder: Path, summary: Mapping[str, Any]) -> None:
    write_json(folder / SUMMARY, plain(summary))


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
