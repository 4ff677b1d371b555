"""Tells whether the code and the values that made a result are still the same.

It reads the code as it is loaded, and follows the names that this uses: helpers, constants, base classes and
closures. So comments, docstrings and other code in the same file do not count. An installed library counts by
name alone, and a path to a file by that file's content. Text in our own code, and a key that is a plain name, stays
text even if the working folder holds a file of that name.

Source text would not do: code from `python -c` has none, and a file may have been edited since it was imported.
Checkpoints and caches store these digests of users' code, so how they are made must not change.
"""

import dis
import hashlib
import importlib.util
import inspect
import os
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from functools import cache, cached_property, partial
from importlib.machinery import ModuleSpec
from logging import Logger
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple, cast

import numpy as np

_OURS = "planner"
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}

# Lists and tables that were empty when first seen. Code fills them as it runs, so they are no settings.
_scratch: dict[int, Any] = {}


def fingerprint(*values: Any, with_ours: bool = True) -> str:
    """16 hex digits, the same in any process. Without `with_ours`, planner's own code counts as a library."""
    return _walk(values, with_ours).digest.hexdigest()[:16]


def reachable(*values: Any) -> list[Any]:
    """The objects that these hold, or that the user's code in them refers to."""
    return [value for _, value in _walk(values, with_ours=False).seen.values()]


def _walk(values: tuple[Any, ...], with_ours: bool) -> "_Walk":
    walk = _Walk(with_ours, set(_packages_of(values)))
    walk.add(values)
    while walk.waiting:
        value, walk.in_ours = walk.waiting.popleft()
        walk.open(value)
    return walk


def methods_behind(kind: type, *names: str) -> dict[str, Any]:
    """Some members of a class and those that they use, for a fingerprint that leaves the others out."""
    found: dict[str, Any] = {}
    waiting = list(names)
    for name in waiting:
        versions = [vars(base)[name] for base in kind.__mro__[:-1] if name in vars(base)]
        if versions and name not in found:
            found[name] = versions
            functions = [inner for each in versions for inner in _wrapped(each) or [each]]
            waiting += [
                used for f in functions if hasattr(f, "__code__") for used in _read(f.__code__).attributes
            ]
    return found


class _Code(NamedTuple):
    """What a function's code does, and what it takes from outside. Nested functions are included."""

    digest: str
    chains: list[tuple[str, ...]]  # a global name, and the attributes taken of it in a row
    assigned: list[str]  # global names
    attributes: list[str]
    imports: list[tuple[str, tuple[str, ...]]]  # a module, which may be relative, and the names taken
    texts: list[str]


@cache
def _read(code: CodeType) -> _Code:
    steps: list[Any] = [code.co_argcount, code.co_kwonlyargcount, code.co_varnames, code.co_exceptiontable]
    read = _Code("", [], [], [], [], [])
    in_chain, constants = False, [None, None]
    for step in dis.get_instructions(code):
        name = step.opname
        value = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
        if name in ("NOP", "EXTENDED_ARG"):
            continue
        if isinstance(value, CodeType):
            inner = _read(value)
            value = inner.digest
            for own, theirs in zip(read[1:], inner[1:], strict=True):
                cast(list, own).extend(cast(list, theirs))
        elif name in ("LOAD_GLOBAL", "LOAD_NAME"):
            read.chains.append((value,))
        elif name in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
            read.attributes.append(value)
            if in_chain:
                read.chains[-1] += (value,)
        elif name == "STORE_GLOBAL":
            read.assigned.append(value)
        elif name == "IMPORT_NAME":
            level, taken = constants[-2:]
            read.imports.append(("." * (level or 0) + value, taken or ()))
        elif name in ("LOAD_CONST", "LOAD_SMALL_INT"):
            constants.append(value)
            read.texts.extend(
                part for part in (value if isinstance(value, tuple) else [value]) if isinstance(part, str)
            )
        in_chain = name in ("LOAD_GLOBAL", "LOAD_NAME") or (in_chain and name in ("LOAD_ATTR", "LOAD_METHOD"))
        steps.append((name, sorted(map(repr, value)) if isinstance(value, frozenset) else value))
    return read._replace(digest=hashlib.sha256(repr(steps).encode()).hexdigest())


class _Name(str):
    """That of an attribute or a key."""


class _Walk:
    """Hashes each object once, breadth first."""

    def __init__(self, with_ours: bool, homes: set[str]) -> None:
        self.digest, self.with_ours = hashlib.sha256(), with_ours
        self.in_ours = False  # whether our own code holds what is being added
        self.waiting: deque[tuple[Any, bool]] = deque()
        self.seen: dict[Any, tuple[int, Any]] = {}  # holds on to the objects, so that no id is used twice
        self.homes = homes  # packages that are followed even if they are installed

    def note(self, *facts: Any) -> None:
        self.digest.update(repr(facts).encode())

    def add(self, value: Any) -> None:
        if isinstance(value, str if self.in_ours else _Name):
            self.note(str(value))
        elif isinstance(value, str | os.PathLike):
            self.note(_content(value) or str(value))
        elif value is None or isinstance(value, int | float | complex | bytes | range | np.generic):
            self.note(value)
        elif isinstance(value, tuple | Set):
            self.note(len(value))
            for part in value if isinstance(value, tuple) else sorted(value, key=_without_address):
                self.add(part)
            if type(value).__module__ != "builtins":
                self.add(type(value))
        else:
            key = value.name if isinstance(value, ModuleSpec) else id(value)
            if key not in self.seen:
                self.seen[key] = len(self.seen), value
                self.waiting.append((value, self.in_ours))
            self.note("object", self.seen[key][0])

    def open(self, value: Any) -> None:
        if isinstance(value, ModuleType):
            self.add(value.__spec__ or value.__name__)
        elif isinstance(value, ModuleSpec):
            self._open_module(value)
        elif isinstance(value, type | FunctionType):
            self._open_definition(value)
        else:
            try:
                parts = self._parts(value)
            except Exception:  # it cannot be taken apart, as a lock or an open file cannot
                parts = type(value), _without_address(value)
            self.add(parts)

    def _parts(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return _named(value.items())
        if isinstance(value, list | deque):
            return tuple(value)
        if isinstance(value, partial):
            return value.func, value.args, _named(sorted(value.keywords.items()))
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, Logger):
            return None
        if functions := _wrapped(value):  # its own state, such as a cache, changes as it runs
            return functions
        if hasattr(type(value), "detach") and hasattr(type(value), "cpu"):  # a torch tensor
            value = value.detach().cpu().to_dense().double().numpy()
        if isinstance(value, np.ndarray):
            content = value.tolist() if value.dtype.hasobject else hashlib.sha256(value.tobytes()).digest()
            return value.shape, str(value.dtype), content
        slots = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ())]
        state = getattr(value, "__dict__", {}) | {name: getattr(value, name, None) for name in slots}
        is_plain = state and type(value).__reduce__ is object.__reduce__
        parts = _named(state.items()) if is_plain else value.__reduce_ex__(2)
        return type(value), parts if is_plain or isinstance(parts, str) else parts[1:3]

    def _open_definition(self, value: type | FunctionType) -> None:
        module = str(value.__module__ if isinstance(value, type) else value.__globals__.get("__name__"))
        self.in_ours = self.with_ours and _is_ours(module)
        self.note(value.__name__)
        if not self._follows(module, getattr(sys.modules.get(module), "__file__", None)):
            self.add(_wrapped(value))
            if isinstance(value, FunctionType):
                self.add(vars(value).get("registry"))  # of singledispatch
        elif isinstance(value, type):
            self.add(value.__bases__)
            for name, member in sorted(vars(value).items()):  # pickling a class reorders them
                if isinstance(member, FunctionType) or not re.fullmatch(r"__\w+__|_abc_impl", name):
                    self.note(name)
                    self._add_shared(member, module)
        else:
            self._open_function(value, module)

    def _open_function(self, function: FunctionType, module: str) -> None:
        code, names = _read(function.__code__), function.__globals__
        self.note(code.digest)
        here = Path(function.__code__.co_filename).parent
        folders = [Path(), here]  # where the names of files in its code may lead
        self.add((function.__defaults__, function.__kwdefaults__))
        self.in_ours = False  # a closure of ours may hold the user's objects
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # not assigned yet
                self._add_shared(cell.cell_contents, module)
        self.in_ours = _is_ours(module)
        for name, *attributes in code.chains:
            if name in names and name not in code.assigned and name not in ("__name__", "__file__"):
                value = names[name]
                while attributes and isinstance(value, ModuleType) and self._follows_module(value):
                    value = getattr(value, attributes.pop(0), None)
                if isinstance(value, str | os.PathLike) and not _is_ours(module) and os.path.isdir(value):  # noqa: PTH112
                    folders.append(folder := Path(value))
                    if folder.is_relative_to(here) or here.is_relative_to(folder):
                        value = "beside the code", os.path.relpath(folder, here)  # so that both may move
                self._add_shared(value, module)
        if not _is_ours(module):
            self.note(sorted({_content(folder / text) or "" for folder in folders for text in code.texts}))
        self._add_imports(code, names.get("__package__"))

    def _add_shared(self, value: Any, module: str) -> None:
        if isinstance(value, list | dict | set | deque) and (not value or id(value) in _scratch):
            _scratch[id(value)] = value
        elif isinstance(value, str) and _is_ours(module):
            self.note(value)
        else:
            self.add(value)

    def _add_imports(self, code: _Code, package: str | None) -> None:
        """A module that a function imports counts whole. Importing it to look closer could take long."""
        for module, taken in code.imports:
            with suppress(ImportError, ValueError):
                module = importlib.util.resolve_name(module, package)
                top = importlib.util.find_spec(module.partition(".")[0])
                if top and self._follows(module, top.origin) and (spec := importlib.util.find_spec(module)):
                    inner = [f"{module}.{name}" for name in taken if spec.submodule_search_locations]
                    self.add((spec, *map(importlib.util.find_spec, inner)))

    def _open_module(self, spec: ModuleSpec) -> None:
        self.in_ours = _is_ours(spec.name)
        self.note(spec.name)
        # Our package's own file only lists the public names, and would lead to everything.
        if spec.name != _OURS and self._follows(spec.name, spec.origin):
            if code := getattr(spec.loader, "get_code", lambda _: None)(spec.name):
                self.note((read := _read(code)).digest)
                self._add_imports(read, spec.parent)
            else:  # compiled
                self.add(spec.origin)

    def _follows_module(self, module: ModuleType) -> bool:
        return self._follows(module.__name__, getattr(module, "__file__", None))

    def _follows(self, module: str, file: str | None) -> bool:
        package = module.partition(".")[0]
        if package == _OURS:
            return self.with_ours and module != __name__
        is_installed = bool(_LIBRARY_FOLDERS & set((file or "").split(os.sep)))  # noqa: PTH206
        return package not in sys.stdlib_module_names and (package in self.homes or not is_installed)


def _packages_of(value: Any) -> Iterator[str]:
    """Those of the classes and functions that the caller named. They are the user's, installed or not."""
    if isinstance(value, tuple | list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _packages_of(part)
    elif isinstance(value, partial):
        yield from _packages_of(value.func)
    elif isinstance(value, type | FunctionType):
        yield str(value.__module__).partition(".")[0]


def _named(items: Iterable[tuple[Any, Any]]) -> tuple[Any, ...]:
    return tuple(
        (_Name(key) if isinstance(key, str) and key.isidentifier() else key, one) for key, one in items
    )


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == _OURS


def _wrapped(value: Any) -> tuple[Any, ...]:
    """The functions behind a property, or behind a decorator such as `cache` or Numba's."""
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, cached_property):
        return (value.func,)
    # Statically, as some objects answer for any name, and some raise.
    is_wrapper = (
        not isinstance(value, type) and inspect.getattr_static(value, "__wrapped__", None) is not None
    )
    return (value.__wrapped__,) if is_wrapper else ()


def _content(path: str | os.PathLike) -> str | None:
    # Unlike Path's, this takes any text without raising.
    if not os.path.isfile(path):  # noqa: PTH113
        return None
    with suppress(OSError), Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def _without_address(value: Any) -> str:
    return re.sub(r" at 0x\w+", "", repr(value))
