"""Which of a sweep's arguments vary, and over what. Hydra reads only its own functions, such as range."""

import glob
import re
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import QuotedString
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


class Interval(NamedTuple):
    """For a search to draw from."""

    start: float
    end: float
    is_log: bool


Values = list[str] | range | Interval


class Arguments(NamedTuple):
    fixed: list[str]
    swept: dict[str, Values]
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
            elif match and (values := _sweep_in(match[1], match[2])):
                found.swept[canonical(match[1])] = values
            else:
                found.fixed.append(word)
                # The later one wins.
                found.swept.pop(canonical(match[1] if match else word.lstrip("~")), None)
        if "output_dir" in found.swept:
            raise InputError("output_dir: a sweep has one. Write a comma in its name as \\, .")
        return found

    def settings(self) -> dict[str, str | None]:
        """What the user gave Hydra's keys."""
        given = (word.lstrip("+").partition("=") for word in self.hydra)
        return {key: None if text == "null" else str(parse_value(text)) for key, _, text in given}

    def combinations(self) -> Iterator[tuple[str, ...]]:
        """The words of each job. The last key varies fastest."""
        for key, values in self.swept.items():
            if isinstance(values, Interval):
                raise InputError(f"{key}=interval(...): needs hydra/sweeper=optuna.")
        return product(*([f"{key}={value}" for value in values] for key, values in self.swept.items()))

    def to_check(self) -> Iterator[list[str]]:
        """The words of the first job, and of those that differ from it in one value."""
        some = [
            [f"{key}={value}" for value in values[: 2 if isinstance(values, Interval) else _MOST_CHECKED]]
            for key, values in self.swept.items()
        ]
        first = [words[0] for words in some]
        yield first
        yield from ([*first, other] for words in some for other in words[1:])


def _sweep_in(key: str, text: str) -> Values | None:
    if re.fullmatch(r"(sort|shuffle)\(.*\)", text):
        raise InputError(f"{key}={text}: list the values in the order that you want.")
    if _FUNCTION.fullmatch(text):
        if not (values := _evaluated(key, text)):
            raise InputError(f"{key}={text}: has no values.")
        return values
    if pattern := _GLOB.fullmatch(text):
        if not (paths := glob.glob(str(Path(pattern[1].strip("'\"")).expanduser()))):  # noqa: PTH207
            raise InputError(f"{key}={text}: matches no file.")
        return sorted(paths, key=natural_order)
    choice = _CHOICE.fullmatch(text)
    if len(values := _alternatives(choice[1] if choice else text)) == 1 and not choice:
        return None
    if not all(values):
        raise InputError(f"{key}={text}: has an empty value between its commas.")
    return values


def _evaluated(key: str, function: str) -> Values:
    try:
        override = OverridesParser.create().parse_override(f"{key}={function}")
    except HydraException as error:
        raise InputError(f"{key}={function}: {str(error).splitlines()[0]}.") from error
    value: Any = override.value()
    if override.is_interval_sweep():
        return Interval(value.start, value.end, "log" in value.tags)
    if override.is_range_sweep() and isinstance(steps := value.range(), range):
        return steps
    return list(map(_text, override.sweep_iterator() if override.is_sweep_override() else [value]))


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


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_text, value))}]"
    return value.text if isinstance(value, QuotedString) else "null" if value is None else str(value)
