"""Typed settings from text: the one place where what a user typed becomes a dataclass."""

import dataclasses
import inspect
import types
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from planner.support.errors import InputError, did_you_mean
from planner.support.validation import require

Settings = TypeVar("Settings")

_LARGEST_INT = 2**63 - 1
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def option(default: Any, help: str) -> Any:
    """A dataclass field with the line that `--help` shows for it."""
    return dataclasses.field(default=default, metadata={"help": help})


def has_keys(kind: Any) -> bool:
    """Whether a type is a dataclass or a named tuple."""
    return isinstance(kind, type) and (dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"))


def table_of(values: Any, key: str) -> Mapping[str, Any]:
    """A heading that a YAML file leaves empty has no keys."""
    if values == "":
        return {}
    if not isinstance(values, Mapping):
        raise InputError(f"{key}: expected keys and values, not {values!r}.")
    return values


def from_mapping(kind: type[Settings], values: Any, prefix: str = "", base: Any = None) -> Settings:
    """Builds a dataclass, converting text to each field's type. An unknown key is an error.

    What is not given is as in `base`. A field whose default is a dataclass has that as its base.
    """
    hints, known = get_type_hints(kind), inspect.signature(kind).parameters
    given = given_keys(values, known, hints, prefix)
    arguments = dict(vars(base)) if base else {}
    for name, value in given.items():
        default = arguments.get(name, known[name].default)
        if dataclasses.is_dataclass(default) and not isinstance(value, type(default)):
            arguments[name] = from_mapping(hints[name], value, f"{prefix}{name}.", default)
        else:
            arguments[name] = convert(hints[name], value, prefix + name)
    return kind(**arguments)


def given_keys(
    values: Any, known: Mapping[str, inspect.Parameter], hints: Mapping[str, Any], prefix: str
) -> dict[str, Any]:
    """Refuses a key that no parameter takes. To unset one that cannot be null is to leave it at its default."""
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in known.values())
    given = {}
    for name, value in table_of(values, prefix.rstrip(".")).items():
        if name not in known and not takes_any:
            hint = did_you_mean(f"{prefix}{name}", [prefix + other for other in known])
            listed = f" The keys are {', '.join(known)}." if known else ""
            raise InputError(f"{prefix}{name}: no such key.{hint or listed}")
        has_default = name in known and known[name].default is not inspect.Parameter.empty
        may_be_null = name not in hints or type(None) in get_args(hints[name])
        if may_be_null or not (has_default and is_null(value)):
            given[name] = value
    return given


def is_null(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.lower() in ("null", "~"))


def convert(kind: Any, value: Any, key: str) -> Any:
    """`value`, which may be text, as the type `kind`."""
    try:
        return _convert(kind, value, key)
    except InputError:
        raise
    except (TypeError, ValueError, KeyError):
        raise InputError(f"{key}={value}: expected {type_name(kind)}.") from None


def _convert(kind: Any, value: Any, key: str) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType):
        return _convert_union(arguments, value, key)
    if has_keys(kind):
        return value if isinstance(value, kind) else from_mapping(kind, value, key + ".")
    if origin is Literal:
        return {str(choice).lower(): choice for choice in arguments}[str(value).lower()]
    if origin in (dict, Mapping):
        return {name: convert(arguments[1], item, f"{key}.{name}") for name, item in dict(value).items()}
    if origin in (tuple, list, Sequence):
        if isinstance(value, Mapping):
            raise TypeError
        items = [item.strip() for item in value.split(",")] if isinstance(value, str) else list(value)
        kinds = arguments if origin is tuple and ... not in arguments else arguments[:1] * len(items)
        return tuple(_convert(item_kind, item, key) for item_kind, item in zip(kinds, items, strict=True))
    if kind not in (bool, int, float, str, Path):
        return tuple(value) if kind is tuple and isinstance(value, list) else value
    if value is None or isinstance(value, list | tuple | Mapping):
        raise TypeError
    if kind is Path:
        return _expanded(str(value), key)
    if kind is int:
        require(abs(int(str(value))) <= _LARGEST_INT, key, value, "is too large")
    return _BOOLEANS[str(value).lower()] if kind is bool else kind(str(value))


def _expanded(text: str, key: str) -> Path:
    """A shell leaves the ~ of a dotted key's value alone."""
    try:
        return Path(text).expanduser()
    except RuntimeError as error:
        raise InputError(f"{key}={text}: there is no such home folder.") from error


def _convert_union(kinds: tuple[Any, ...], value: Any, key: str) -> Any:
    if type(None) in kinds and (is_null(value) or (isinstance(value, str) and not value)):
        return None
    # Text fits `str` whatever it says, and "3" fits `float`, so those are tried last.
    for kind in sorted(set(kinds) - {type(None)}, key=lambda kind: (kind is str, kind is float, str(kind))):
        try:
            return _convert(kind, value, key)
        except InputError:
            raise
        except (TypeError, ValueError, KeyError):
            continue
    raise TypeError


def type_name(kind: Any) -> str:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType):
        return " or ".join(dict.fromkeys(map(type_name, arguments)))
    if origin is Literal:
        return " or ".join(map(str, arguments))
    if origin is tuple and ... not in arguments:
        return f"a list of {len(arguments)} values"
    if origin in (tuple, list, Sequence):
        return f"a list such as [a,b], each {type_name(arguments[0])}"
    names = {bool: "true or false", int: "a whole number", float: "a number", str: "text", type(None): "null"}
    return names.get(kind, "a path" if kind is Path else "keys and values")
