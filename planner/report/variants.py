"""Which runs are the same experiment but for a seed, and in which keys the experiments differ."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from planner.report.run_scores import RunScores
from planner.runs.run import PLANNER, Run
from planner.runs.training import UNFINISHED, has_unfinished_weights, summary_of, training_of
from planner.support.errors import InputError
from planner.support.record import Record, as_keys, diff, saved_options
from planner.support.text import read_yaml

Keys = dict[str, str]

_OF_SOME_MODES = re.compile(r"controller|traffic(\..*)?")

_SEED = re.compile(r"(.*[. ])?seed")
_ALSO_OF_SIMULATE = re.compile(r"seed|plugins|(data|scenario_filter)(\..*)?")
_DATA = "scenarios", "logs", "maps"


class Origin(NamedTuple):
    """What a run came from: the keys that were asked for, and the fingerprints of what was used."""

    keys: Keys  # without the seeds
    seeds: Keys
    fingerprints: Keys  # those that no seed changes; one that a mode does not use is left out
    data: Keys  # the fingerprints of its scenarios, unless its seed drew them

    @classmethod
    def of(cls, scores: RunScores) -> "Origin":
        keys, used = _of_ours(scores.run) if scores.run else _of_devkit(scores)
        seeds = {key: keys.pop(key) for key in list(keys) if _SEED.fullmatch(key)}
        if seeds.keys() - {"seed"}:  # it is among the planner's settings, or its weights come from it
            used = {key: value for key, value in used.items() if key not in (PLANNER, "checkpoint")}
        data = {key: used.pop(key) for key in _DATA if key in used}
        return cls(keys, seeds, used, {} if keys.get("scenario_filter.shuffle") == "true" else data)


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
    return diff(first, second).keys() <= set(filter(_OF_SOME_MODES.fullmatch, first.keys() ^ second.keys()))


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


def _of_ours(run: Run) -> tuple[Keys, Keys]:
    record, folder = run.record, training_of(run)
    keys, used = _texts(record.settings), _texts({**record.code, **record.inputs})
    used = {key: value for key, value in used.items() if value != "null" or not _OF_SOME_MODES.fullmatch(key)}
    if planner := keys.pop("traffic", None):  # each has columns of its own in a table, and so keys of its own
        keys = {re.sub(r"^traffic\.", lambda _: f"traffic.{planner}.", key): keys[key] for key in keys}
    if run.traffic:
        used[f"traffic.{run.traffic}"] = used.pop("traffic")
    if run.checkpoint and (training := run.training_record or (folder and _before_records(folder))):
        trained = _texts(training.settings)
        trained |= {key: " then ".join(map(_text, values)) for key, values in training.changed.items()}
        keys |= {
            f"training {key}" if _ALSO_OF_SIMULATE.fullmatch(key) else key: trained[key] for key in trained
        }
        keys["planner.checkpoint"] = run.checkpoint.name
        is_drawn = (
            trained.get("scenario_filter.shuffle") == "true"
            or trained.get("sampling.train_fraction", "1.0") != "1.0"
        )
        made_from = {**training.code, **({} if is_drawn else training.inputs)}
        made_from[UNFINISHED] = has_unfinished_weights(run) and used["checkpoint"]
        used["training"] = str(sorted(made_from.items()))
    return keys, used


def _before_records(training: Path) -> Record | None:
    """The first two releases kept a training's keys and fingerprints beside its checkpoints."""
    code = dict(summary_of(training).get("fingerprints") or {})
    inputs = {"samples": code.pop("samples", None)}
    return Record(as_keys(options), code, inputs) if (options := saved_options(training)) else None


def _of_devkit(scores: RunScores) -> tuple[Keys, Keys]:
    """All its learnt planners have one name, so only the command that it saved tells that two are the same."""
    folder, typed = scores.path if scores.path.is_dir() else scores.path.parent.parent, []
    with suppress(InputError):
        typed = read_yaml(folder / "code/hydra/overrides.yaml")
    pairs = (str(word).lstrip("+").partition("=")[::2] for word in typed or ())
    keys = {key: value for key, value in pairs if re.match(r"(planner|model|seed)\b", key)}
    return keys, {"folder": str(folder)} if "MLPlanner" in scores.planner and not keys else {}


def _texts(values: Mapping[str, Any]) -> Keys:
    return {key: _text(value) for key, value in values.items()}


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_text, value))}]"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
