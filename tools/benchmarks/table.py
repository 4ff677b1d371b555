"""The rows of the benchmark's table. It is printed as Markdown, a row as soon as it is measured."""

from typing import NamedTuple


class Row(NamedTuple):
    work: str
    ours: str
    against: str = ""
    ratio: str = ""
    target: str = ""
    met: str = ""

    def __str__(self) -> str:
        return f"| {' | '.join(self)} |"


HEADING = f"{Row('Work', 'Ours', 'Against', 'Ratio', 'Target', 'Met')}\n{'|---' * len(Row._fields)}|"


def figure(value: float, unit: str) -> str:
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def _verdict(met: bool) -> str:
    return "yes" if met else "NO"


def gain(work: str, unit: str, ours: float, other: float | None, target: float | None = None) -> Row:
    """A cost that should be `target` times smaller than the other, where that was measured."""
    row = Row(work, figure(ours, unit), target=f"{target:g} times" if target else "")
    if other is None:
        return row
    met = _verdict(other / ours >= target) if target else ""
    return row._replace(against=figure(other, unit), ratio=figure(other / ours, "times"), met=met)


def growth(work: str, unit: str, large: float, small: float, limit: float | None) -> Row:
    """A cost on a large dataset that should be within `limit` times that on a small one."""
    row = Row(work, figure(large, unit), figure(small, unit), figure(large / small, "times"))
    if limit is None:
        return row
    return row._replace(target=f"at most {limit:g} times", met=_verdict(large / small <= limit))


def at_most(work: str, unit: str, ours: float, limit: float) -> Row:
    return Row(work, figure(ours, unit), target=f"at most {limit:,g}", met=_verdict(ours <= limit))


def at_least(work: str, unit: str, ours: float, limit: float) -> Row:
    return Row(work, figure(ours, unit), target=f"at least {limit:,g}", met=_verdict(ours >= limit))
