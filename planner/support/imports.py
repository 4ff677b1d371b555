"""Imports for a process that is ours: a command's, or a worker's."""

import gc
import sys
from importlib import import_module
from types import ModuleType


def import_and_freeze_gc(name: str) -> ModuleType:
    """Imports one of our modules, and hides all that exists by then from the garbage collector.

    Going through Numba's and PyTorch's objects again and again, most of all at exit, slows a short command.
    Call it before any of the user's code is loaded: a file that is hidden is never closed.
    """
    if name in sys.modules:
        return sys.modules[name]
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()
