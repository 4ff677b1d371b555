"""The rows of the benchmark's table. It is printed as Markdown, a row as soon as it is measured."""

from typing import NamedTuple


class Row(NamedTuple):
    work: str
    ours: str
    against: str = ""
    ratio: str = ""

    def __str__(self) -> str:
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in self) + " |"


class Failure(Row):
    """A row that makes the benchmark's exit status 1."""


HEADING = f"{Row('Work', 'Ours', 'Against', 'Ratio')}\n{'|---' * len(Row._fields)}|"


def figure(value: float, unit: str) -> str:
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def gain(work: str, unit: str, ours: float, other: float | None = None) -> Row:
    """A cost, and how many times smaller it is than the other, where that was measured."""
    if other is None:
        return Row(work, figure(ours, unit))
    return Row(work, figure(ours, unit), figure(other, unit), figure(other / ours, "times"))


def growth(work: str, unit: str, large: float, small: float) -> Row:
    """A cost on a large dataset, and how many times that on a small one it is."""
    return Row(work, figure(large, unit), figure(small, unit), figure(large / small, "times"))
