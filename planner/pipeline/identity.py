"""Tells whether a planner or metric is the one that began a run, down to its code and its checkpoint."""

import hashlib
import inspect
import os
import re
from collections.abc import Mapping, Set
from functools import partial
from logging import Logger
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from planner.datasets.dataset import file_digest

_PLAIN = (str, Path, int, float)


def identity(value: Any) -> Any:
    """JSON that is the same in any process for equal settings. A file counts by content, not by path."""
    seen: dict[int, Any] = {}  # holds on to the objects, so that no id is used twice

    def of(value: Any) -> Any:
        if isinstance(value, str | os.PathLike):
            is_file = os.path.isfile(value)  # noqa: PTH113 - unlike Path's, it takes any text without raising
            return {"file": file_digest(Path(value))} if is_file else str(value)
        if value is None or isinstance(value, int):
            return value
        if isinstance(value, float):
            return value if np.isfinite(value) else str(value)
        if isinstance(value, tuple):
            return of(value._asdict()) if hasattr(value, "_asdict") else [of(part) for part in value]
        if isinstance(value, ModuleType | Logger) or id(value) in seen:
            return type(value).__name__
        seen[id(value)] = value
        if isinstance(value, Set):
            return sorted((of(part) for part in value), key=str)
        if isinstance(value, list):
            return [of(part) for part in value]
        return {str(key): of(part) for key, part in _parts(value).items()}

    return of(value)


def _parts(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, partial):
        return {"calls": value.func, "arguments": value.args, "settings": value.keywords}
    if isinstance(value, MethodType):
        return {"calls": value.__func__, "state": value.__self__}
    if isinstance(value, type):
        return {"name": value.__qualname__, "code": [_source(base) for base in value.__mro__[:-1]]}
    if hasattr(value, "__wrapped__"):  # a cached or compiled function, whose own state changes as it runs
        return {"wraps": value.__wrapped__}
    if isinstance(value, FunctionType):
        return {"name": value.__qualname__, "code": _source(value), "uses": _used_by(value)}
    if hasattr(value, "detach") and hasattr(value, "cpu"):  # a torch tensor
        value = value.detach().cpu().double().numpy()
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return {"shape": value.shape, "content": _digest(value.tobytes())}
    state = vars(value) if hasattr(value, "__dict__") else re.sub(r" at 0x\w+", "", repr(value))
    return {"type": type(value), "state": state}


def _used_by(function: FunctionType) -> list[Any]:
    """What a function such as `lambda: MyPlanner(checkpoint)` takes from around it."""
    around = inspect.getclosurevars(function)
    named = [value for value in around.globals.values() if isinstance(value, (*_PLAIN, type))]
    texts = [
        value for value in function.__code__.co_consts if isinstance(value, str) and value != function.__doc__
    ]
    return [dict(around.nonlocals), function.__defaults__, named, texts]


def _source(definition: type | FunctionType) -> str:
    try:
        return file_digest(Path(inspect.getfile(definition)))
    except (TypeError, OSError, ValueError):  # typed at a prompt, or in a notebook
        members = vars(definition).values() if isinstance(definition, type) else [definition]
        parts = [
            _bytecode(m.__code__) if isinstance(m, FunctionType) else m
            for m in members
            if isinstance(m, (FunctionType, int, float))
        ]
        return _digest(repr(parts).encode())


def _bytecode(code: CodeType) -> list[Any]:
    constants = [
        _bytecode(value) if isinstance(value, CodeType) else identity(value) for value in code.co_consts
    ]
    return [code.co_code, code.co_names, constants]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
