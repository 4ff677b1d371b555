"""The logs that a command may use, each drive once."""

from collections.abc import Collection, Mapping, Set
from functools import cache
from types import MappingProxyType
from typing import NamedTuple

from planner.datasets.dataset import Dataset
from planner.datasets.layout import HELD_OUT_ORDER, OFFICIAL
from planner.datasets.marks import Marks
from planner.datasets.selection.filter_by_index import require_some
from planner.datasets.selection.index import Index, load_index
from planner.datasets.selection.splits import (
    SIDES,
    Side,
    Split,
    apart_from,
    held_out,
    logs_of,
    once_each,
    sides_of,
    unofficial,
)
from planner.support.errors import some_of
from planner.support.workers import Workers


class Stored(NamedTuple):
    """What a cache remembers of logs, also of those that have been renamed or removed since."""

    sides: Mapping[str, Side] = MappingProxyType({})
    marks: Marks = MappingProxyType({})


def choose_logs(
    dataset: Dataset, split: Split, asked: Collection[str], stored: Stored | None, workers: Workers
) -> tuple[set[str], Index, Marks]:
    """The logs of a side, among those `asked` for if any are; an index that covers them; and all marks known.

    With `stored` they are for a cache, which has to know later what they overlap.
    """
    layout, groups, (decided, known) = dataset.layout, dataset.groups, stored or Stored()

    def wanted(marks: Marks) -> set[str]:
        names = logs_of(split, layout, decided, groups, marks) & layout.keys()
        require_some(len(names), f"data.split={split.name}", "has no log of the dataset")
        names &= set(asked or names)
        require_some(len(names), "scenario_filter.log_names", f"matches none of {some_of(layout, 3)}")
        return names

    compared = names = wanted({})
    if stored or split.name in SIDES:
        compared = names | _rivals(names, sides_of(layout, split, decided, groups))
    else:
        split = unofficial(split)  # sides then only choose among the names of one log
    index = load_index(dataset, [log for log in dataset.logs if log.name in compared], workers)
    marks = {**known, **index.marks}
    names = wanted(marks) & compared

    @cache
    def sides() -> dict[str, Side]:
        return {**decided, **sides_of(layout, split, decided, groups, marks)}

    order = (None, OFFICIAL, *HELD_OUT_ORDER[1:])
    names = once_each(names, marks, lambda name: [*map(order.index, (sides()[name].name, layout[name]))])
    if split.name == "train":
        names = apart_from(names, held_out(sides()), marks)
        require_some(len(names), "data.split=train", "has no log that overlaps no held-out one")
    return names, index, marks


def _rivals(names: Set[str], sides: Mapping[str, Side]) -> set[str]:
    """The logs whose content could keep one of these off its side. Nothing moves what is held out for good."""
    drawn = {name for name, side in sides.items() if side.by == "draw"}
    return (
        drawn | held_out(sides)
        if any(name in drawn or sides[name].name == "train" for name in names)
        else set()
    )
