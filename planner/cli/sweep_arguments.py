"""Which of a sweep's arguments vary. Hydra gets their values in quotes, so that each comes back as it was typed."""

import glob
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from planner.cli.overrides import FOR_HYDRA, OVERRIDE, canonical, parse_value
from planner.support.errors import InputError
from planner.support.files import exists
from planner.support.text import natural_order

_FUNCTION = re.compile(r"(range|interval|tag|int|float)\(.*\)")
_CHOICE = re.compile(r"choice\((.*)\)", re.DOTALL)
_GLOB = re.compile(r"glob\((.*)\)")
_PART = re.compile(r"""\\.|(?<![^,\[])\s*(?:'[^']*'|"[^"]*")|.""", re.DOTALL)
_MOST_CHECKED = 20  # values of one key


class Arguments(NamedTuple):
    fixed: list[str]
    swept: dict[str, Override]
    hydra: list[str]

    @classmethod
    def of(cls, words: Sequence[str], takes_paths: bool) -> "Arguments":
        found = cls([], {}, [])
        for word in words:
            match = None if takes_paths and exists(word) else OVERRIDE.fullmatch(word)
            if re.match(r"\+*hydra\.sweep\.dir=", word):
                raise InputError(f"{word}: name the sweep's folder with output_dir.")
            if FOR_HYDRA.match(word):
                found.hydra.append(word)
            elif match and (override := _sweep_in(match[1], match[2])):
                found.swept[canonical(match[1])] = override
            else:
                found.fixed.append(word)
                # The later one wins.
                found.swept.pop(canonical(match[1] if match else word.lstrip("~")), None)
        if "output_dir" in found.swept:
            raise InputError("output_dir: a sweep has one. Write a comma in its name as \\, .")
        return found

    def setting(self, key: str) -> str | None:
        """What the user gave one of Hydra's keys."""
        given = self._settings().get(key, "null")
        return None if given == "null" else str(parse_value(given))

    def keys_under(self, prefix: str) -> list[str]:
        return [key.removeprefix(prefix) for key in self._settings() if key.startswith(prefix)]

    def _settings(self) -> dict[str, str]:
        return dict(word.lstrip("+").partition("=")[::2] for word in self.hydra)

    def overrides(self) -> list[str]:
        return [str(override.input_line) for override in self.swept.values()]

    def first(self) -> list[str]:
        return [f"{key}={next(some_values(override))}" for key, override in self.swept.items()]

    def others(self) -> Iterator[str]:
        for key, override in self.swept.items():
            values = zip(range(_MOST_CHECKED), some_values(override), strict=False)
            yield from (f"{key}={value}" for place, value in values if place)


def for_hydra(key: str, *values: str) -> str:
    return f"{key}={','.join(QuotedString(value, Quote.single).with_quotes() for value in values)}"


def as_typed(overrides: Sequence[str]) -> list[str]:
    """The arguments of a job, from those that Hydra made for it."""
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    return [f"{one.key_or_group}={_text(one.value())}" for one in parsed]


def _sweep_in(key: str, text: str) -> Override | None:
    if re.fullmatch(r"(sort|shuffle)\(.*\)", text):
        raise InputError(f"{key}={text}: list the values in the order that you want.")
    choice = _CHOICE.fullmatch(text)
    if _FUNCTION.fullmatch(text):
        line = f"++{canonical(key)}={text}"
    elif pattern := _GLOB.fullmatch(text):
        if not (paths := glob.glob(str(Path(pattern[1].strip("'\"")).expanduser()))):  # noqa: PTH207
            raise InputError(f"{key}={text}: matches no file.")
        line = for_hydra(f"++{canonical(key)}", *sorted(paths, key=natural_order))
    elif len(values := _alternatives(choice[1] if choice else text)) > 1 or choice:
        if not all(values):
            raise InputError(f"{key}={text}: has an empty value between its commas.")
        line = for_hydra(f"++{canonical(key)}", *values)
    else:
        return None
    try:
        override = OverridesParser.create().parse_override(line)
    except HydraException as error:
        raise InputError(f"{key}={text}: {str(error).splitlines()[0]}.") from error
    if next(some_values(override), None) is None:
        raise InputError(f"{key}={text}: has no values.")
    return override


def _alternatives(text: str) -> list[str]:
    """Split at the commas that are outside brackets and quotes, and not escaped."""
    values, depth = [""], 0
    for part in _PART.findall(text):
        depth += (part in "[{") - (part in "]}")
        if part == "," and depth <= 0:
            values.append("")
        else:
            values[-1] += part
    return [value.strip() for value in values]


def some_values(override: Override) -> Iterator[str]:
    value: Any = override.value()
    if override.is_interval_sweep():
        return map(str, (value.start, value.end))
    return map(_text, override.sweep_iterator() if override.is_sweep_override() else [value])


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_text, value))}]"
    return value.text if isinstance(value, QuotedString) else "null" if value is None else str(value)
