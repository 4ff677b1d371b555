"""The time that a devkit planner spends in its own code. Both sides use this, so it imports nothing of `planner`."""

import time
from collections.abc import Callable, Iterator
from functools import cached_property, wraps
from types import FunctionType
from typing import Any

from nuplan.common.maps.abstract_map import AbstractMap
from nuplan.common.maps.abstract_map_objects import AbstractMapObject
from nuplan.planning.simulation.planner.abstract_planner import AbstractPlanner


class OwnTime:
    """From now on, counts the CPU time in planners' calls, less that of the map's answers to them."""

    def __init__(self) -> None:
        self.seconds, self._place = 0.0, "outside"
        for kind in _family(AbstractPlanner):
            for name in {"__init__", "initialize", "compute_trajectory"} & vars(kind).keys():
                setattr(kind, name, self.counting(vars(kind)[name]))
        for kind in _family(AbstractMap) | _family(AbstractMapObject):
            for name, member in list(vars(kind).items()):
                if isinstance(member, cached_property):
                    member.func = self._timed(member.func, "planner", "map", -1)
                elif isinstance(member, property) and member.fget:
                    setattr(kind, name, property(self._timed(member.fget, "planner", "map", -1)))
                elif isinstance(member, FunctionType) and not name.startswith("__"):
                    setattr(kind, name, self._timed(member, "planner", "map", -1))

    def counting(self, function: Callable) -> Callable:
        return self._timed(function, "outside", "planner", 1)

    def _timed(self, function: Callable, caller: str, place: str, sign: int) -> Callable:
        @wraps(function)
        def timed(*arguments: Any, **keywords: Any) -> Any:
            if self._place != caller:
                return function(*arguments, **keywords)
            self._place, started = place, time.process_time()
            try:
                return function(*arguments, **keywords)
            finally:
                self.seconds += sign * (time.process_time() - started)
                self._place = caller

        return timed

    def split(self, work: Callable[[], float]) -> tuple[float, float]:
        """Of the seconds that `work` returns: those outside the planner's own code, and those inside."""
        before, total = self.seconds, work()
        return total - (self.seconds - before), self.seconds - before


def _family(base: type) -> set[type]:
    """Its subclasses, and the mix-ins of those."""

    def below(kind: Any) -> Iterator[type]:
        yield kind
        for subclass in kind.__subclasses__():
            yield from below(subclass)

    return {
        part for kind in below(base) for part in kind.__mro__ if part.__module__ not in ("builtins", "abc")
    }
