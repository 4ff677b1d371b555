"""Which runs are the same experiment but for a seed, and in which keys the experiments differ."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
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

_SEED = re.compile(r"(?!data\.)(.*[. ])?seed")
_ALSO_OF_SIMULATE = re.compile(r"seed|plugins|(data|scenario_filter)(\..*)?")
_DATA = "scenarios", "logs", "maps"

_DATASET = re.compile(r"benchmark|data(\.(root|seed|split))?")
_SELECTION = re.compile(r"(benchmark|data|scenario_filter)(\..*)?")
_CONDITION = re.compile(r"controller|(lqr|traffic)\..*")  # what a planner is scored under
_INCIDENTAL = re.compile(rf"{_SELECTION.pattern}|.*(path|root|checkpoint|plugins)")
_READER_CODE = "simulation or reader code"
_FEW_KEYS = 3
_LONG_VALUE = 24  # letters
_FOLDER = "run"  # stands for a key where none tells two variants apart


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

    @property
    def dataset(self) -> Keys:
        keys = {key: value for key, value in self.keys.items() if _DATASET.fullmatch(key) and value != "null"}
        return {"data": "nuplan"} | keys if keys else {}

    def on_any_dataset(self) -> "Origin":
        keys = {key: value for key, value in self.keys.items() if not _SELECTION.fullmatch(key)}
        return self._replace(keys=keys, fingerprints=self.fingerprints | {_READER_CODE: ""})


@dataclass(frozen=True, eq=False)
class Variant:
    """One planner with one choice of keys. Its runs of a mode differ only by seed."""

    planner: str
    keys: Keys  # all that differ among variants
    telling: Keys  # those of them that it is known by, each with its short name
    untold: list[str]  # the others in which variants of its planner differ
    runs: dict[str, list[RunScores]]  # by challenge
    seeds: dict[RunScores, str]  # what tells a run from the others of its mode

    @property
    def label(self) -> str:
        keys = ", ".join(
            self.keys[key] if key == _FOLDER else f"{short}={self.keys[key]}"
            for key, short in self.telling.items()
        )
        return f"{self.planner} ({keys})" if keys else self.planner


def variants_of(runs: Sequence[RunScores], across_datasets: bool = False) -> list[Variant]:
    """In the order of the runs. Runs that may differ in more than a seed stay apart, under their folders' names."""
    origins = {run: Origin.of(run) for run in runs}
    general = {run: one.on_any_dataset() if across_datasets else one for run, one in origins.items()}

    def go_together(run: RunScores, other: RunScores) -> bool:
        if across_datasets and origins[run].dataset != origins[other].dataset:
            return run.planner == other.planner and _are_alike(general[run], general[other])
        return _are_seeds_or_modes(run, other, origins)

    groups: list[list[RunScores]] = []
    for run in runs:
        fitting = (group for group in groups if all(go_together(run, other) for other in group))
        if (group := next(fitting, None)) is None:
            groups.append(group := [])
        group.append(run)

    keys = [{key: value for run in group for key, value in general[run].keys.items()} for group in groups]
    differing, known = _differing(keys), set().union(*keys)
    names = [
        (group[0].planner, {key: own[key] for key in differing if key in own})
        for group, own in zip(groups, keys, strict=True)
    ]
    found = []
    for (planner, own), group in zip(names, groups, strict=True):
        siblings = [theirs for other, theirs in names if other == planner]
        told = [*telling_keys(siblings), *filter(_CONDITION.fullmatch, differing)]
        telling = {key: short_key(key, known) for key in own if key in told}
        untold = [key for key in _differing(siblings) if key not in told]
        twins = [other[0].path for name, other in zip(names, groups, strict=True) if name == (planner, own)]
        if len(twins) > 1:
            own = own | {_FOLDER: distinct_part(group[0].path, twins)}
            telling[_FOLDER] = _FOLDER
        varied = _differing([origins[run].seeds for run in group])
        labels = {run: ", ".join(f"{key} {origins[run].seeds[key]}" for key in varied) for run in group}
        by_mode = {
            run.challenge: [other for other in group if other.challenge == run.challenge] for run in group
        }
        found.append(Variant(planner, own, telling, untold, by_mode, labels))
    return found


def training_names(folders: Sequence[Path]) -> list[tuple[str, str]]:
    """For each, the keys that tell it from the others, and its seed if others have those keys too."""
    keys = [_texts(as_keys(saved_options(folder))) for folder in folders]
    seeds = [f"seed {own.pop('seed', '')}" for own in keys]
    told, known = telling_keys(keys), set().union(*keys)
    names = [", ".join(f"{short_key(key, known)}={own[key]}" for key in told if key in own) for own in keys]
    pairs = list(zip(names, seeds, strict=True))
    return [
        (distinct_part(folder, folders), "")
        if pairs.count((name, seed)) > 1 or (not name and names.count(name) == 1)
        else (name, seed if names.count(name) > 1 else "")
        for folder, (name, seed) in zip(folders, pairs, strict=True)
    ]


def datasets_of(runs: Sequence[RunScores]) -> dict[RunScores, str]:
    """A name for each run's benchmark, or its dataset and split, that is just long enough to tell them apart."""
    datasets = {run: Origin.of(run).dataset for run in runs}
    roots = [Path(root) for root in {keys.get("data.root", "") for keys in datasets.values()}]
    told = telling_keys(list(datasets.values()))

    def name(keys: Keys) -> str:
        if "data.root" in keys:
            keys = keys | {"data.root": distinct_part(Path(keys["data.root"]), roots)}
        words = [keys[key] for key in told if key in keys]
        return " ".join(words) or keys.get("data", "unnamed")

    return {run: name(keys) for run, keys in datasets.items()}


def telling_keys(among: Sequence[Keys]) -> list[str]:
    """The keys that tell these apart. One that adds nothing stays only if it is a setting, and there are few."""

    def kinds(keys: Iterable[str]) -> int:
        return len({tuple(one.get(key) for key in keys) for one in among})

    def order_of_use(key: str) -> tuple[int, ...]:
        """Settings come before paths and selections, and a choice such as `model` before its own keys."""
        reads_badly = any(len(one.get(key, "")) > _LONG_VALUE or one.get(key) == "null" for one in among)
        return bool(_INCIDENTAL.fullmatch(key)), reads_badly, key.count("."), key in ("data", "data.root")

    kept = sorted(key for key in set().union(*among) if kinds([key]) > 1)
    wanted = kinds(kept)
    for key in sorted(kept, key=order_of_use, reverse=True):
        others = [other for other in kept if other != key]
        if (len(kept) > _FEW_KEYS or _INCIDENTAL.fullmatch(key)) and kinds(others) == wanted:
            kept = others
    return kept


def short_key(key: str, known: Collection[str]) -> str:
    """Its shortest ending among the known, such as `lr`. A bare name is taken for the planner's own."""
    if key.startswith("planner."):
        return key.removeprefix("planner.")
    parts = key.split(".")
    endings = (".".join(parts[-count:]) for count in range(1, len(parts)))
    return next((end for end in endings if keys_ending_in(end, known) == [key]), key)


def keys_ending_in(ending: str, known: Collection[str]) -> list[str]:
    return [ending] if ending in known else sorted(key for key in known if key.endswith(f".{ending}"))


def _are_seeds_or_modes(run: RunScores, other: RunScores, origins: dict[RunScores, Origin]) -> bool:
    one, two = origins[run], origins[other]
    return (
        run.planner == other.planner
        and _are_alike(one, two)
        and (run.challenge != other.challenge or (one.seeds != two.seeds and one.data == two.data))
    )


def _are_alike(one: Origin, two: Origin) -> bool:
    return (
        one.seeds.keys() == two.seeds.keys()
        and _agree(one.keys, two.keys)
        and _agree(one.fingerprints, two.fingerprints)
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
