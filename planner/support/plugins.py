"""The user's own classes and functions, named as `package.module:Name` or `file.py:Name`."""

import dataclasses
import importlib
import importlib.util
import inspect
import json
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, get_type_hints

from planner.support.errors import InputError, describe, did_you_mean
from planner.support.registry import Registry
from planner.support.settings import convert, given_keys
from planner.support.validation import require


def is_plugin(target: str) -> bool:
    """Whether a name is meant as the user's own, and not as a built-in."""
    return ":" in target or target.endswith(".py")


def load(target: str, key: str) -> Any:
    """Imports what `target` names. `key` is the setting to blame when that fails."""
    source, _, name = target.rpartition(":")
    if not source:
        raise InputError(f"{key}={target}: name your own as file.py:Name or package.module:Name.")
    module = load_module(source, key)
    if not hasattr(module, name):
        raise InputError(f"{key}={target}: {source} defines no {name}.{did_you_mean(name, vars(module))}")
    if not callable(found := getattr(module, name)):
        raise InputError(f"{key}={target}: {name} is neither a class nor a function.")
    return found


def load_subclass(target: str, key: str, base: type, public_name: str = "") -> Any:
    """`public_name` is that of the class to derive from, if not `base` itself."""
    kind = load(target, key)
    is_subclass = isinstance(kind, type) and issubclass(kind, base)
    require(is_subclass, key, target, f"must be a subclass of planner.{public_name or base.__name__}")
    lacking = [f"`{name}`" for name in sorted(getattr(kind, "__abstractmethods__", ()))]
    require(not lacking, key, target, f"must define {', '.join(lacking)}")
    return kind


def load_module(source: str, key: str) -> ModuleType:
    if source.endswith(".py"):
        path = convert(Path, source, key).resolve()
        if not path.is_file():
            raise InputError(f"{key}: {path} does not exist.")
        folder, name = path.parent, path.stem
    else:
        path, folder, name = None, Path.cwd(), source
    # Workers inherit sys.path, so they find the module under the same name.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()
    try:
        found = importlib.util.find_spec(name) if "." not in name or path is None else None
        if path and (found is None or Path(found.origin or "").resolve() != path):
            raise InputError(
                f"{key}: {path} cannot be imported as {name!r}, a name that is taken. "
                "Rename it, or name it with its folders as package.module:Name."
            )
        return importlib.import_module(name)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{key}: importing {source} failed with {describe(error)}") from error


def typed_arguments(factory: Any, values: Mapping[str, Any], key: str) -> dict[str, Any]:
    """Keyword arguments for `factory` from text, converted by its annotations or else by its defaults."""
    parameters = inspect.signature(factory).parameters
    try:
        annotated = factory.__init__ if inspect.isclass(factory) else factory
        hints = get_type_hints(factory if dataclasses.is_dataclass(factory) else annotated)
    except (NameError, TypeError):
        hints = {}
    arguments = {}
    for name, value in given_keys(values, parameters, hints, f"{key}.").items():
        default = parameters[name].default if name in parameters else None
        if name in hints or isinstance(default, bool | float | str):
            arguments[name] = convert(hints.get(name, type(default)), value, f"{key}.{name}")
        else:
            is_list = isinstance(default, list | tuple) and isinstance(value, str)
            arguments[name] = _guessed(value.split(",") if is_list else value)
    return arguments


def build(factory: Any, values: Mapping[str, Any], key: str, *first: Any) -> Any:
    """Calls `factory` with `first`, and with the typed settings under `key`."""
    arguments = typed_arguments(factory, values, key)
    try:
        inspect.signature(factory).bind(*first, **arguments)
    except TypeError as error:
        raise InputError(
            f"{key}: {factory.__name__} cannot be built: {error}. Give it as {key}.NAME=."
        ) from error
    return factory(*first, **arguments)


def given_arguments(kind: type, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """What a class is being built with, by name and with the defaults. Its attributes may keep them otherwise."""
    given: dict[str, Any] = {}
    with suppress(TypeError):  # __init__ will say what is wrong
        bound = inspect.signature(kind.__init__).bind_partial(None, *arguments, **keywords)  # type: ignore[misc]
        bound.apply_defaults()
        for name, value in list(bound.arguments.items())[1:]:
            role = bound.signature.parameters[name].kind
            if role is not inspect.Parameter.VAR_POSITIONAL:
                given |= value if role is inspect.Parameter.VAR_KEYWORD else {name: value}
    return given


def _guessed(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_guessed(item) for item in value]
    with suppress(InputError):
        return convert(bool | int | float | None, value, "") if isinstance(value, str) else value
    return value


def as_json(settings: Mapping[str, Any], owner: str) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, Path):
            return str(value)
        if hasattr(value, "tolist"):
            return value.tolist()
        raise InputError(
            f"{owner}: its settings are stored, so they must be numbers, text or lists, not a "
            f"{type(value).__name__}. An attribute whose name starts with an underscore is no setting."
        )

    return dict(json.loads(json.dumps(dict(settings), default=plain)))


def imported_subclass(base: type, name: str, source: object) -> Any:
    """The class that a stored file names. Files are data, so only the user can have it imported."""
    found, waiting = None, [base]
    while waiting:
        kind = waiting.pop(0)
        found = kind if kind.__name__ == name else found
        waiting += kind.__subclasses__()
    if found is None:
        raise InputError(
            f"{source}: needs your own {base.__name__} called {name}. Add plugins=FILE.py with the file or "
            "module that defines it; from Python, import it first."
        )
    return found


def by_name(given: Any, key: str, registry: Registry | None = None) -> dict[str, Any]:
    """One thing, a list of them or a mapping, as a mapping. Each is named as it is registered or defined."""

    def name_of(value: Any) -> str:
        if isinstance(value, str | partial):
            return value if isinstance(value, str) else name_of(value.func)
        return (registry and registry.name_of(value)) or str(getattr(value, "__name__", type(value).__name__))

    if isinstance(given, Mapping):
        return {str(name): value for name, value in given.items()}
    listed = list(given) if isinstance(given, list | tuple) else [given]
    names = [name_of(value) for value in listed]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{key}: two are called {repeated[0]}. Pass a mapping that names each.")
    return dict(zip(names, listed, strict=True))
