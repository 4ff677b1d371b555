"""A command's help, written from its options' types."""

import inspect
import json
import textwrap
from collections.abc import Iterator
from dataclasses import MISSING, fields, is_dataclass
from types import ModuleType
from typing import Any, Literal, get_args, get_origin, get_type_hints

from planner.cli.output import plain
from planner.cli.overrides import recipes
from planner.support.settings import has_keys

_KEY_COLUMN, _WIDTH = 46, 120


def command_help(command: str, module: ModuleType) -> str:
    paths = " PATH..." if "paths" in get_type_hints(module.Options) else ""
    general = [("config=FILE", "read keys from a YAML file, such as an earlier command's config.yaml")]
    if not paths:
        general.append(("-m", "sweep: a job for each combination of the values between commas"))
    if command in ("train", "reinforce"):
        general.append((f"recipe={'|'.join(recipes())}", "a set of keys that work well together"))
    lines = "\n".join(_line(*row) for row in [*general, *_rows(module.Options, "")])
    example = textwrap.indent(module.EXAMPLE, "  ")
    return (
        f"Usage: planner {command}{paths} [key=value ...]\n\n{inspect.getdoc(module)}\n\n"
        f"Keys, with their defaults:\n{lines}\n\nExample:\n{example}"
    )


def _rows(kind: Any, prefix: str, base: Any = None) -> Iterator[tuple[str, str]]:
    if not is_dataclass(kind):
        for name, parameter in inspect.signature(kind).parameters.items():
            if parameter.default is not parameter.empty:
                yield f"{prefix}{name}={_shown(parameter.default)}", _choices(parameter.annotation)
        return
    hints = get_type_hints(kind)
    for field in fields(kind):
        key, text, hint = prefix + field.name, field.metadata.get("help", ""), hints[field.name]
        default = getattr(base, field.name, field.default)
        if has_keys(hint):
            yield from _rows(hint, key + ".", default)
        elif kinds := field.metadata.get("kinds"):
            yield f"{key}={'|'.join(kinds)}", text
            for name in kinds:
                if rows := list(_rows(kinds[name], f"    {key}.")):
                    yield from [(f"  with {key}={name}:", ""), *rows]
        elif field.default is MISSING:
            yield f"{key}.NAME=", text
        elif field.name != "paths":
            yield f"{key}={_shown(default)}", f"{text} {_choices(hint)}"


def _choices(hint: Any) -> str:
    return f"({', '.join(get_args(hint))})" if get_origin(hint) is Literal else ""


def _shown(default: Any) -> str:
    return json.dumps(plain(default), separators=(",", ":"), default=str).replace('"', "")


def _line(key: str, text: str) -> str:
    indent = " " * _KEY_COLUMN
    start = f"  {key}  ".ljust(_KEY_COLUMN)
    return textwrap.fill(text, _WIDTH, initial_indent=start, subsequent_indent=indent) or start.rstrip()
