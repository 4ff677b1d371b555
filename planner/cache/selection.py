"""Choosing among the samples of a cache when its dataset is not at hand."""

import logging
from collections.abc import Set
from dataclasses import fields

import numpy as np

from planner.cache.contents import Contents
from planner.datasets.dataset import Dataset
from planner.datasets.layout import HELD_OUT_ORDER
from planner.datasets.marks import copies_among
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.filter_by_count import UNKNOWN_TYPE, Column, apply_limits
from planner.datasets.selection.select import require_unseen, unseen
from planner.datasets.selection.splits import Split, learnt_logs, logs_of, once_each, sides_of
from planner.datasets.selection.tokens import token_numbers, token_text
from planner.support.errors import InputError, some_of
from planner.support.validation import require

_NEED_THE_DATASET = ("map_names", "remove_invalid_goals", "token_set_path")

log = logging.getLogger(__name__)


def filtered_rows(
    contents: Contents,
    wanted: ScenarioFilter | None,
    split: Split,
    seed: int,
    kind: type[Dataset] | None = None,
    learnt: Set[str] = frozenset(),
    name: str = "",
) -> np.ndarray:
    """What `select` does, for a cache alone, which knows each sample's log, token, time and one type."""
    stored = {one: side.name for one, side in contents.sides.items() if side.by != "draw"}
    wanted = (wanted or ScenarioFilter()).resolved(contents.log_splits | stored, split.splitter)
    for key in (setting.name for setting in fields(wanted)):
        if (key in _NEED_THE_DATASET or key.startswith("ego_")) and getattr(wanted, key):
            raise InputError(f"scenario_filter.{key}: needs the logs. Give data.root, or leave it out.")
    require(len(contents) > 0, "cache.path", "this cache", "holds no sample yet; run `planner cache` again")
    layout = layout_of(contents, kind, name)
    logs = layout.keys() & logs_of(split, layout, contents.sides, contents.groups, contents.marks)
    require(bool(logs), "data.split", split.name, "has no sample of the cache")
    rows, tokens = contents.rows_where(contents.in_logs(logs)), token_numbers(wanted.scenario_tokens or ())
    for key, passes in (
        ("log_names", lambda names: contents.in_logs(set(names))[rows]),
        ("scenario_types", lambda names: np.isin(contents.type_names, names)[contents.column("type", rows)]),
        ("scenario_tokens", lambda _: np.isin(contents.column("token", rows), tokens)),
    ):
        if getattr(wanted, key) and not len(rows := rows[passes(getattr(wanted, key))]):
            raise InputError(f"Nothing to do: scenario_filter.{key} leaves no sample of the cache.")
    rows = _without_copies(contents, rows, layout, split)
    if learnt and not split.keeps_training_logs:
        logs, learnt = set(contents.logs_among(rows)), learnt_logs(learnt, contents.groups, contents.marks)
        require_unseen(logs if len(tokens) else set(), learnt)
        rows = rows[contents.in_logs(unseen(logs, learnt))[rows]]
    if len(tokens) and len(missing := np.setdiff1d(tokens, contents.column("token", rows))):
        log.warning(
            "%d listed tokens are not in the cache: %s.", len(missing), some_of(map(token_text, missing))
        )
    unknown = contents.type_names.index(UNKNOWN_TYPE) if UNKNOWN_TYPE in contents.type_names else -1

    def column(name: str) -> Column:
        return lambda some: contents.column(name, rows[some])

    return rows[
        apply_limits(wanted, seed, column("token"), column("time_us"), contents.column("type", rows), unknown)
    ]


def _without_copies(
    contents: Contents, rows: np.ndarray, layout: dict[str, str | None], split: Split
) -> np.ndarray:
    """A log that was renamed is cached under both names. Of equals, the one with more samples stays."""
    if not copies_among(contents.marks):
        return rows
    sides = sides_of(layout, split, contents.sides, contents.groups, contents.marks)
    counts = contents.samples_by_log(rows)
    logs = once_each(
        counts.keys(), contents.marks, lambda name: (HELD_OUT_ORDER.index(sides[name].name), counts[name])
    )
    return rows[contents.in_logs(logs)[rows]]


def layout_of(contents: Contents, kind: type[Dataset] | None, name: str = "") -> dict[str, str | None]:
    """By log, the side that its dataset's folders put it on; for those of a kind, and cached under a `name`."""
    readers = set(map(contents.reader_of, contents.log_splits))
    if kind is None:
        known = {label.partition(":")[0] for label, _ in readers if label}
        if len(known) > 1 or len({step_s for _, step_s in readers}) > 1:
            raise InputError(
                f"data: the cache holds several datasets ({some_of(sorted(known))}). Choose, as in data=nuplan."
            )
    elif name:
        readers &= {(f"{kind.__name__}:{name}", kind.step_s)}
    else:  # where a cache does not record a log's reader, the time between its frames has to tell
        readers = {
            (label, step_s)
            for label, step_s in readers
            if step_s == kind.step_s and (label is None or label.partition(":")[0] == kind.__name__)
        }
    if kind and not readers:
        raise InputError(f"data: the cache holds no sample of {name or kind.__name__}. Give data.root.")
    return {one: side for one, side in contents.log_splits.items() if contents.reader_of(one) in readers}
