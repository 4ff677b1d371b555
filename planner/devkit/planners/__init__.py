"""Runs planners that were written against nuplan-devkit, as they are.

Only modules in this package import the devkit, and only once such a planner is named.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from planner.support.errors import InputError

_BASE = "nuplan.planning.simulation.planner.abstract_planner", "AbstractPlanner"


def class_behind(given: Any) -> Any:
    """Of a class, an instance, or a partial or preset that builds one."""
    if isinstance(given, partial):
        return class_behind(given.func)
    if isinstance(given, type):
        return given
    return given._builds if hasattr(type(given), "_builds") else type(given)


def adapter_for(given: Any) -> type | None:
    bases = getattr(class_behind(given), "__mro__", ())
    if not any((base.__module__, base.__name__) == _BASE for base in bases):
        return None
    with naming_missing_modules("a planner for nuplan-devkit"):
        from planner.devkit.planners.adapter import DevkitAdapter
    return DevkitAdapter


@contextmanager
def naming_missing_modules(subject: object) -> Iterator[None]:
    """The devkit declares no dependencies."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"{subject}: needs the module {error.name}. Install it, or put its folder on PYTHONPATH. "
            "docs/devkit-planners.md lists what nuplan-devkit needs."
        ) from error
