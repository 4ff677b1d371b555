"""What a user can choose by name: datasets, feature sets, augmentations, models, losses and planners."""

from collections.abc import Iterator
from pkgutil import resolve_name
from typing import Any

from planner.support.errors import InputError, did_you_mean


class Registry:
    """Classes or functions, each given as `module:Name` and imported only when it is asked for."""

    def __init__(self, key: str, **targets: str) -> None:
        self.key, self._targets = key, targets

    def register(self, **targets: str) -> None:
        self._targets |= targets

    def choose(self, name: str, *others: str) -> Any:
        """The entry that a user typed. `others` are choices that the caller has dealt with, for the message."""
        if name not in self:
            known = [*self, *others]
            raise InputError(
                f"{self.key}={name}: must be one of {', '.join(known)}.{did_you_mean(name, known)}"
            )
        return self[name]

    def name_of(self, value: object) -> str | None:
        """The name under which this very class or function is registered."""
        ending = f":{getattr(value, '__name__', None)}"  # so that no other entry is imported
        return next((n for n, at in self._targets.items() if at.endswith(ending) and self[n] is value), None)

    def __getitem__(self, name: str) -> Any:
        return resolve_name(self._targets[name])

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._targets

    def __iter__(self) -> Iterator[str]:
        return iter(self._targets)
