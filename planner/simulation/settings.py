"""Checks on the numbers that planners and traffic are set up with."""

import math
from numbers import Real

from planner.support.errors import InputError


def require_positive(group: str, *, or_zero: bool = False, **settings: object) -> None:
    for name, value in settings.items():
        if not (
            isinstance(value, Real)
            and math.isfinite(value)
            and (float(value) > 0 or (or_zero and value == 0))
        ):
            raise InputError(f"{group}.{name}={value}: must be {'0 or ' * or_zero}a positive number.")
