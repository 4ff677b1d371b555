"""Importing late and cheaply, so that a command starts quickly and rule-based runs never import torch."""

import ast
import gc
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any


def lazy_exports(package: str, file: str) -> tuple[Callable[[str], Any], list[str]]:
    """A package's `__getattr__` and `__all__`, from the imports in its `__init__.pyi`, which editors read too."""
    stub = ast.parse(Path(file).with_suffix(".pyi").read_bytes())
    imports = (line for line in stub.body if isinstance(line, ast.ImportFrom))
    modules = {alias.name: str(line.module) for line in imports for alias in line.names}

    def load(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(modules[name]), name)

    return load, list(modules)


def import_and_freeze_gc(name: str) -> ModuleType:
    """Imports one of our modules, and hides all that exists by then from the garbage collector.

    Going through Numba's and PyTorch's objects again and again, most of all at exit, slows a short command.
    Call it in a process of ours, before the user's code is loaded: a file that is hidden is never closed.
    """
    if name in sys.modules:
        return sys.modules[name]
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()
