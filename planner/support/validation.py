"""Checks on settings. A setting's type says which values it may have, as in `lr: Positive = 0.001`."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import is_dataclass
from functools import cache
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

from planner.support.errors import InputError, did_you_mean


class Rule(NamedTuple):
    """What a value must be, in words and as a test."""

    words: str
    holds: Callable[[Any], bool]


def whole(low: int, high: float = math.inf) -> Rule:
    words = (
        f"a whole number from {low:,} to {high:,}" if high < math.inf else f"a whole number, {low} or more"
    )
    return Rule(words, lambda value: _is_number(value, Integral) and low <= value <= high)


def number(words: str, test: Callable[[float], bool]) -> Rule:
    return Rule(words, lambda value: _is_number(value, Real) and math.isfinite(value) and test(value))


def between(low: float, high: float) -> Rule:
    return number(f"a number from {low:g} to {high:g}", lambda value: low <= value <= high)


def _is_number(value: Any, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


Finite = Annotated[float, number("a finite number", lambda value: True)]
Positive = Annotated[float, number("a positive number", lambda value: value > 0)]
NonNegative = Annotated[float, number("a number, 0 or more", lambda value: value >= 0)]
Probability = Annotated[float, between(0, 1)]
BelowOne = Annotated[float, number("a number from 0 to below 1", lambda value: 0 <= value < 1)]
Share = Annotated[float, number("a share above 0 and at most 1", lambda value: 0 < value <= 1)]
PositiveInt = Annotated[int, whole(1)]
NonNegativeInt = Annotated[int, whole(0)]


def require(condition: bool, key: str, value: object, cause: str) -> None:
    """Refuses a setting for what its type cannot say, such as how it relates to another."""
    if not condition:
        raise InputError(f"{key}={value}: {cause}.")


def check(kind: Any, key: str, value: Any) -> None:
    """Refuses a value that the type `kind` does not allow."""
    if get_origin(kind) is dict:
        for name, item in value.items():
            check(get_args(kind)[1], f"{key}.{name}", item)
    elif not (rule := _rule_of(kind)).holds(value):
        choices = get_args(kind) if get_origin(kind) is Literal else ()
        shown = list(value) if isinstance(value, tuple) else value
        raise InputError(f"{key}={shown}: must be {rule.words}.{did_you_mean(str(value), choices)}")


def check_fields(settings: Any, declared_by: type, prefix: str) -> None:
    """Checks the fields that one class declares, and none that a user's subclass adds. `prefix` starts their keys."""
    for name, kind in _field_types(declared_by).items():
        value = getattr(settings, name)
        # Settings get stored, and NumPy's numbers cannot be.
        if hasattr(value, "item") and not isinstance(value, Collection) and is_dataclass(settings):
            object.__setattr__(settings, name, value := value.item())
        check(kind, prefix + name, value)


@cache
def _field_types(kind: type) -> dict[str, Any]:
    return get_type_hints(kind, include_extras=True)


@cache
def _rule_of(kind: Any) -> Rule:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return arguments[1]
    if origin is Literal:
        return Rule(f"one of {', '.join(map(str, arguments))}", arguments.__contains__)
    if origin in (Union, UnionType):
        rules = [_rule_of(each) for each in arguments]
        return Rule(
            ", or ".join(rule.words for rule in rules), lambda value: any(r.holds(value) for r in rules)
        )
    if origin in (tuple, Sequence):
        item, length = _rule_of(arguments[0]), len(arguments) if arguments[1:] not in ((), (...,)) else None
        return Rule(
            f"a list{f' of {length}' if length else ''}, each {item.words}",
            lambda value: (
                isinstance(value, Collection)
                and not isinstance(value, str | Mapping)
                and length in (None, len(value))
                and all(map(item.holds, value))
            ),
        )
    if kind is bool:
        return Rule("true or false", lambda value: isinstance(value, int) and value in (0, 1))
    if kind is NoneType:
        return Rule("null", lambda value: value is None)
    if isinstance(kind, type) and (kind is str or is_dataclass(kind)):
        return Rule("text" if kind is str else f"a {kind.__name__}", lambda value: isinstance(value, kind))
    return Rule("any value", lambda value: True)
