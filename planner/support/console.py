"""Rich's console, for tables and bars that have styles of their own but show the user's text plainly."""

from collections.abc import Iterable
from typing import IO

from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment

from planner.support.terminal import printable, unfiltered


class PlainConsole(Console):
    def __init__(self, stream: IO[str]) -> None:
        super().__init__(file=unfiltered(stream))

    def render(self, renderable: RenderableType, options: ConsoleOptions | None = None) -> Iterable[Segment]:
        for segment in super().render(renderable, options):
            yield segment if segment.control else segment._replace(text=printable(segment.text))
