"""The record of what made a result, which checkpoints and runs carry, and the one way to compare two."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from planner.support.errors import InputError
from planner.support.files import atomic_write
from planner.support.text import read_text, read_yaml

CONFIG, SUMMARY = "config.yaml", "summary.json"

_SHOWN = 60  # characters of a value
_NO_EFFECT = re.compile(
    r"output_dir|workers|executor|ray\..*|resume|mode|metrics|draw|debug|lockstep|time_limit_s|fine_tuning\..*"
    r"|(planner|traffic)\.device|((planner|traffic)\.)?accept_changed_code"
    r"|trainer\.(resume|accept_changed_settings|loggers|loader_workers|(log|checkpoint)_every_steps)"
)


@dataclass(frozen=True)
class Record:
    """It is stored in the result's own file, so the two cannot part. All its values are JSON's."""

    settings: Mapping[str, Any] = field(default_factory=dict)  # under the keys that a user types
    code: Mapping[str, Any] = field(default_factory=dict)  # fingerprints
    inputs: Mapping[str, Any] = field(default_factory=dict)  # digests of their content
    changed: Mapping[str, list[Any]] = field(default_factory=dict)  # each value of a key that had several

    @classmethod
    def stored(cls, value: Any) -> "Record | None":
        """From what `dataclasses.asdict` made of one. Results of the first two releases have none."""
        parts = [value.get(name) for name in cls.__dataclass_fields__] if isinstance(value, dict) else [None]
        return cls(*parts) if all(isinstance(part, dict) for part in parts) else None


class Change(NamedTuple):
    key: str
    before: Any
    now: Any

    def __str__(self) -> str:
        """It shows long values where they begin to differ."""
        texts = repr(self.before), repr(self.now)
        shared = next((at for at, (a, b) in enumerate(zip_longest(*texts)) if a != b), 0)
        start = max(shared - _SHOWN // 2, 0)
        end = start + _SHOWN
        before, now = ("..." * (start > 0) + text[start:end] + "..." * (len(text) > end) for text in texts)
        return f"{self.key} was {before} and is now {now}"


def diff(before: Mapping[str, Any], now: Mapping[str, Any], *, shared: bool = False) -> dict[str, Change]:
    """The keys whose values differ. With `shared`, only among those that both have, as an older record lacks some."""
    keys = [key for key in now if key in before] if shared else {**before, **now}
    changes = (Change(key, before.get(key), now.get(key)) for key in keys)
    return {change.key: change for change in changes if change.before != change.now}


def as_keys(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The settings that a result may depend on, as a user types them: `model`, and not `model.name`."""
    keys: dict[str, Any] = {}
    for name, value in nested.items():
        key = prefix[:-1] if name == "name" and prefix.count(".") == 1 else f"{prefix}{name}"
        if isinstance(value, Mapping):
            keys |= as_keys(value, f"{prefix}{name}.")
        elif not _NO_EFFECT.fullmatch(key):
            keys[key] = value
    return keys


@dataclass(frozen=True)
class Command:
    """The command line that a result is made for. The trainer and the simulator put its options in their records."""

    folder: Path
    options: Mapping[str, Any]

    def save(self) -> None:
        """Call it once the folder is known to hold nothing else, and before a result in it changes."""
        with atomic_write(self.folder / CONFIG) as file:
            file.write(as_yaml(self.options))

    @contextmanager
    def running(self) -> Iterator[None]:
        token = _running.set(self)
        try:
            yield
        finally:
            _running.reset(token)


_running: ContextVar[Command | None] = ContextVar("command", default=None)


def running_command() -> Command | None:
    """None in a Python program."""
    return _running.get()


def saved_options(folder: Path) -> dict[str, Any]:
    """Those of the command that wrote a folder, if any."""
    with suppress(InputError, yaml.YAMLError):
        read_yaml(folder / CONFIG)  # which refuses one that is built to explode
        if isinstance(options := yaml.safe_load(read_text(folder / CONFIG)), dict):
            return options
    return {}


def as_yaml(options: Any) -> bytes:
    return yaml.safe_dump(options, sort_keys=False, allow_unicode=True).encode()
