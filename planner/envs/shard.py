"""The scenarios that one process's environment drives."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from planner.datasets.dataset import HISTORY_S, Dataset, Scenario
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.select import Needs, select
from planner.datasets.selection.splits import Split, SplitName, as_split, sides_of, with_groups
from planner.simulation import Episode
from planner.simulation.episode import groups_and_marks, require_episodes, warn_of_left_out


class Shard(NamedTuple):
    scenarios: Sequence[Scenario]
    source: Dataset | Sequence[Episode]
    logs: np.ndarray  # numbers each scenario's log, in a seeded order that each process enters elsewhere
    training_logs: list[str]  # of all processes, as a checkpoint records them
    drawn_split: bool

    @classmethod
    def of(
        cls,
        source: Dataset | Sequence[Episode],
        wanted: ScenarioFilter | None,
        split: Split | SplitName | None,
        seed: int,
        shard: tuple[int, int],
        history_s: float = HISTORY_S,
    ) -> "Shard":
        rank, processes = shard
        if isinstance(source, Dataset):
            training = replace(as_split(split), name=as_split(split).name or "train")
            selection = select(
                source,
                wanted,
                Needs.simulation(history_s),
                split=training,
                seed=seed,
                hashed=False,
                check_starts=False,
            )
            selection.require_maps("dataset")
            if rank == 0:
                warn_of_left_out(selection)
            drives = [(drive.entry.log.name, span.stop - span.start) for drive, span in selection.by_drive()]
        else:
            require_episodes(source, bool(wanted or split))
            drives = [(episode.scenario.log.name, 1) for episode in source]
        names, logs = np.unique([name for name, _ in drives], return_inverse=True)
        turns = np.random.default_rng(seed).permutation(len(names)) + rank * len(names) // processes
        logs = np.repeat(turns[logs] % len(names), [count for _, count in drives])
        own = slice(rank, None, processes) if len(logs) >= processes else slice(None)
        if not isinstance(source, Dataset):
            learnt = sorted(with_groups(names.tolist(), *groups_and_marks(source)))
            return cls([episode.scenario for episode in source[own]], source[own], logs[own], learnt, False)
        scenarios: Any = replace(selection, anchors=selection.anchors.take(own))
        sides = sides_of(source.layout, training, groups=source.groups, marks=selection.marks)
        is_drawn = any(sides[name].by == "draw" for name in names)
        learnt = sorted(with_groups(names.tolist(), source.groups, selection.marks))
        return cls(scenarios, source, logs[own], learnt, is_drawn)
