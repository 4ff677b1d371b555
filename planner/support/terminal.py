"""Text on its way to a terminal. A log's name, like any text of the user's, must not control it."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import IO, Any

# Control characters but tab and line feed, those that reorder text, and the bytes of a name that is not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


def printable(text: str) -> str:
    """Spells out control characters. Colours and carriage returns, which libraries print, become plain lines."""
    plain = re.sub("\r\n?", "\n", _COLOUR.sub("", text))
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], plain)


class PlainStream:
    """Passes on only printable text."""

    def __init__(self, stream: IO[str]) -> None:
        self.unfiltered = stream

    def write(self, text: str) -> int:
        encoding = getattr(self.unfiltered, "encoding", None) or "utf-8"
        self.unfiltered.write(printable(text).encode(encoding, "backslashreplace").decode(encoding))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unfiltered, name)


@contextmanager
def plain_output() -> Iterator[None]:
    """Filters all that this process prints, so that no message has to remember to."""
    out, err = (stream and PlainStream(unfiltered(stream)) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(out), redirect_stderr(err):
        yield


def unfiltered(stream: IO[str]) -> IO[str]:
    return stream.unfiltered if isinstance(stream, PlainStream) else stream
