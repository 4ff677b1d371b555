"""A devkit command line, and the tables that say what its keys mean here. Every value stays text."""

import os
import re
from collections.abc import Collection, Mapping
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from planner.support.errors import InputError, did_you_mean
from planner.support.settings import convert, is_null
from planner.support.text import read_yaml

Value = str | list[str]
Options = dict[str, Any]  # of the ordinary command

DOCS = "See docs/from-devkit.md."
_REFERENCE = re.compile(r"\$\{(?!splitter\.)([^${}]+)\}")  # the filter looks those of a splitter up itself
_DEEPEST_REFERENCE = 20


def read_table(name: str) -> dict[str, Any]:
    return dict(read_yaml(Path(__file__).with_name("tables") / f"{name}.yaml"))


def is_unset(value: Value | None) -> bool:
    return value == "" or is_null(value)


def refusal(subject: object, reason: str) -> InputError:
    return InputError(f"{subject}: cannot be honoured; {reason}. {DOCS}")


class Arguments:
    """Keeps track of the keys that have been read, so that none is dropped in silence."""

    def __init__(self, typed: Mapping[str, Value], script: str) -> None:
        common, own = read_table("common"), read_table(script)
        self.table = common | own
        for name in common.keys() & own.keys():
            self.table[name] = common[name] + own[name] if name == "ignored" else common[name] | own[name]
        self.given = {key.lstrip("+"): value for key, value in typed.items()}
        self._added = {key.lstrip("+") for key in typed if key.startswith("+")}
        self._unread = dict.fromkeys(self.given)
        self._started = datetime.now()
        self.ignored: list[str] = []
        self.notes: list[str] = []

    def get(self, key: str, kind: Any = Any) -> Any:
        """A key's value or its default, with references resolved; None for null."""
        value = self._look_up(key, 0)
        return convert(kind, None if is_unset(value) else value, key)

    def flag(self, key: str) -> bool:
        return bool(self.get(key, bool | None))

    def names(self, key: str) -> tuple[str, ...]:
        return tuple(self.get(key, tuple[str, ...] | None) or ())

    def choice(self, key: str, known: Collection[str]) -> str:
        self.require_among(key, name := self.get(key, str | None), known)
        return str(name)

    def chosen_presets(self, group: str, usual: Value) -> list[str]:
        """The presets chosen in a group, without taking its key as read."""
        chosen = self.given.get(group, self.table["defaults"].get(group, usual))
        names = [] if is_unset(chosen) else self._resolved(chosen, group, 0)
        return [names] if isinstance(names, str) else names

    def under(self, prefix: str) -> dict[str, Any]:
        """The given keys that start with `prefix`, without it."""
        return {key.removeprefix(prefix): self.get(key) for key in self.given if key.startswith(prefix)}

    def require_among(self, key: str, name: object, known: Collection[str]) -> None:
        if name not in known:
            hint, names = did_you_mean(str(name), known), ", ".join(known)
            raise InputError(f"{key}={name}: not available here; the choices are {names}.{hint} {DOCS}")

    def add_preset(self, prefix: str, content: Mapping[str, Any]) -> None:
        """The keys of a user's own preset file, beneath those of the command line.

        One that repeats its default is left out, as it would be refused beside a checkpoint that knows its own.
        """
        defaults = self.table["defaults"]
        for name, value in content.items():
            key = f"{prefix}.{name}".removeprefix(".")
            if isinstance(value, dict):
                self.add_preset(key, value)
            elif key in defaults and _same(value, defaults[key]):
                continue
            elif not (name.startswith("_") or value == "???" or key in self.given):
                self.given[key], self._unread[key] = value, None

    def add_project_keys(self, content: Mapping[str, Any]) -> None:
        """Those of a project's main file, which may add keys of its own as `+key=` does."""
        self._added |= content.keys() - self.given.keys()
        self.add_preset("", content)

    def take(self, prefix: str) -> dict[str, Value]:
        """The given keys that start with `prefix`, with their references unresolved. They count as read."""
        taken = {key: value for key, value in self.given.items() if key.startswith(prefix)}
        for key in taken:
            self._unread.pop(key, None)
        return taken

    def referred(self, key: str) -> Value | None:
        """What `${key}` stands for."""
        return self._referred(key, 0)

    def ignore(self, *patterns: str) -> None:
        for key in [key for key in self._unread if any(fnmatchcase(key, pattern) for pattern in patterns)]:
            del self._unread[key]
            self.ignored.append(key)

    def presets(self) -> Options:
        options: Options = {}
        for group, choices in self.table["presets"].items():
            if (name := self.get(group, str if group in self.table["defaults"] else str | None)) is not None:
                self.require_among(group, name.lower(), choices)
                options |= choices[name.lower()]
        return options

    def renamed(self) -> Options:
        """The options for the keys that differ from ours in name only."""
        self._check_fixed()
        options: Options = {}
        for key in list(self._unread):
            pattern = next((pattern for pattern in self.table["renamed"] if fnmatchcase(key, pattern)), None)
            if pattern is None:
                continue
            ours, value = self.table["renamed"][pattern], self.get(key)
            if isinstance(ours, str):
                options[ours.replace("*", key[len(pattern) - 1 :])] = value
                continue
            items = self.names(key)
            if len(items) != len(ours) or not all(
                _same(i, "0") for o, i in zip(ours, items, strict=True) if is_unset(o)
            ):
                shape = ",".join("0" if is_unset(name) else "x" for name in ours)
                raise InputError(f"{key}={value}: must have the form [{shape}].")
            options |= {name: item for name, item in zip(ours, items, strict=True) if not is_unset(name)}
        return options

    def finish(self) -> list[str]:
        """Refuses the keys that nothing has read or ignores, except the user's own, which it returns."""
        self.ignore(*self.table["ignored"])
        for key in self._unread:
            for pattern, reason in self.table["refused"].items():
                if fnmatchcase(key, pattern):
                    raise refusal(key, reason)
            if key not in self._added or not key.isidentifier():
                sections = "defaults", "renamed", "fixed", "ignored"
                hint = did_you_mean(key, [name for section in sections for name in self.table[section]])
                raise InputError(f"{key}: not a key that can be honoured here.{hint} {DOCS}")
        return list(self._unread)

    def _check_fixed(self) -> None:
        for key, fixed in self.table["fixed"].items():
            if key in self._unread and not _same(self.get(key), wanted := self._resolved(fixed, key, 0)):
                raise refusal(f"{key}={self.given[key]}", f"only {wanted} can")

    def _look_up(self, key: str, depth: int) -> Value | None:
        self._unread.pop(key, None)
        value = self.given.get(key, self.table["defaults"].get(key))
        return None if value is None else self._resolved(value, key, depth)

    def _resolved(self, value: Value, key: str, depth: int) -> Value:
        if isinstance(value, list):
            return [str(self._resolved(item, key, depth)) for item in value]
        if not (match := _REFERENCE.search(value)):
            return value
        if depth > _DEEPEST_REFERENCE:
            raise InputError(f"{key}={value}: its references go round in a circle.")
        found = self._referred(match[1].strip(), depth + 1)
        if found is None:
            raise InputError(f"{key}={value}: {match[0]} is not set.")
        if match[0] == value:
            return found
        return self._resolved(value.replace(match[0], str(found)), key, depth + 1)

    def _referred(self, reference: str, depth: int) -> Value | None:
        resolver, _, argument = reference.partition(":")
        if resolver == "now":
            return self._started.strftime(argument)
        if resolver in ("oc.env", "env"):
            name, _, default = argument.partition(",")
            return os.environ.get(name.strip()) or default.strip() or None
        is_own = reference in self._added and reference not in self.table["renamed"]
        unread = reference in self._unread and not is_own
        found = self._look_up(reference, depth)
        if unread:  # being referred to does not translate a key
            self._unread[reference] = None
        return found


def _same(given: Value | None, wanted: Value) -> bool:
    if is_unset(given) or is_unset(wanted):
        return is_unset(given) and is_unset(wanted)
    first, second = (value if isinstance(value, list) else [str(value)] for value in (given, wanted))
    return sorted(map(_normal, first)) == sorted(map(_normal, second))


def _normal(text: str) -> str:
    try:
        return repr(float(text))
    except ValueError:
        return text.lower()
