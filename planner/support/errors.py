"""The one error type for input that the user can mend."""

import difflib
from collections.abc import Iterable

from planner.support.terminal import printable


class InputError(ValueError):
    """Bad input or settings. The message names the file or key, the cause and the way out."""

    def __str__(self) -> str:
        return printable(super().__str__())


def describe(error: BaseException, source: object = None) -> str:
    """One line for a list of failures. `source` is named unless the message names its own."""
    if isinstance(error, InputError):
        return str(error)
    return f"{f'{source}: ' if source else ''}{type(error).__name__}: {error}"


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing when no name is close."""
    close = difflib.get_close_matches(typed, list(known), n=1)
    return f" Did you mean {close[0]}?" if close else ""


def some_of(names: Iterable[object], limit: int = 10) -> str:
    """The first few names, and a count of the rest."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - limit} more" if len(listed) > limit else ""
    return printable(", ".join(listed[:limit])) + rest
