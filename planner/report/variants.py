"""Which runs are the same experiment but for a seed, and in which keys the experiments differ."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from planner.report.origin import OF_SOME_MODES, Keys, Origin
from planner.report.run_scores import RunScores
from planner.support.record import diff


@dataclass(frozen=True, eq=False)
class Variant:
    """One planner with one choice of keys. Its runs of a mode differ only by seed."""

    planner: str
    keys: Keys  # those in which variants differ
    runs: dict[str, list[RunScores]]  # by challenge
    seeds: dict[RunScores, str]  # what tells a run from the others of its mode

    @property
    def label(self) -> str:
        keys = ", ".join(value if key == "run" else f"{key}={value}" for key, value in self.keys.items())
        return f"{self.planner} ({keys})" if keys else self.planner


def variants_of(runs: Sequence[RunScores]) -> list[Variant]:
    """In the order of the runs. Runs that may differ in more than a seed stay apart, under their folders' names."""
    origins = {run: Origin.of(run) for run in runs}
    groups: list[list[RunScores]] = []
    for run in runs:
        fitting = (group for group in groups if all(_go_together(run, other, origins) for other in group))
        if (group := next(fitting, None)) is None:
            groups.append(group := [])
        group.append(run)

    keys = [{key: value for run in group for key, value in origins[run].keys.items()} for group in groups]
    shown = _differing(keys)
    names = [
        (group[0].planner, {k: own[k] for k in shown if k in own})
        for group, own in zip(groups, keys, strict=True)
    ]
    found = []
    for name, group in zip(names, groups, strict=True):
        twins = [other[0].path for same, other in zip(names, groups, strict=True) if same == name]
        folder = {"run": distinct_part(group[0].path, twins)} if len(twins) > 1 else {}
        varied = _differing([origins[run].seeds for run in group])
        labels = {run: ", ".join(f"{key} {origins[run].seeds[key]}" for key in varied) for run in group}
        by_mode = {
            run.challenge: [other for other in group if other.challenge == run.challenge] for run in group
        }
        found.append(Variant(name[0], name[1] | folder, by_mode, labels))
    return found


def _go_together(run: RunScores, other: RunScores, origins: dict[RunScores, Origin]) -> bool:
    """Whether they are two seeds of one variant, or two of its modes."""
    one, two = origins[run], origins[other]
    return (
        (run.planner, one.seeds.keys()) == (other.planner, two.seeds.keys())
        and _agree(one.keys, two.keys)
        and _agree(one.fingerprints, two.fingerprints)
        and (run.challenge != other.challenge or (one.seeds != two.seeds and one.data == two.data))
    )


def _agree(first: Keys, second: Keys) -> bool:
    return diff(first, second).keys() <= set(filter(OF_SOME_MODES.fullmatch, first.keys() ^ second.keys()))


def distinct_part(path: Path, among: Sequence[Path]) -> str:
    """The last part of a path that none of the others has, or else all of it."""
    uses = Counter(part for other in among for part in set(other.resolve().parts))
    return next((part for part in reversed(path.resolve().parts) if uses[part] == 1), str(path))


def _differing(among: Sequence[Keys]) -> list[str]:
    values = defaultdict(set)
    for keys in among:
        for key, value in keys.items():
            values[key].add(value)
    return sorted(key for key, found in values.items() if len(found) > 1)
