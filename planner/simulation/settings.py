"""A check on the numbers that planners, traffic and the tracker are set up with."""

import math
from numbers import Real

from planner.support.settings import require


def require_positive(group: str, *, or_zero: bool = False, **settings: object) -> None:
    for name, value in settings.items():
        number = float(value) if isinstance(value, Real) else math.nan
        rule = f"must be {'0 or ' * or_zero}a positive number"
        require(0 < number < math.inf or (or_zero and number == 0), f"{group}.{name}", value, rule)
