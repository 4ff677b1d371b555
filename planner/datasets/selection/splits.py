"""Which logs are for training, validation and testing."""

from collections.abc import Callable, Collection, Iterable, Mapping, Set
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from planner.datasets.find_files import name_left_out
from planner.datasets.layout import OFFICIAL, most_held_out
from planner.datasets.marks import Marks, copies_among, overlapping
from planner.support.downloads import PinnedFile
from planner.support.errors import InputError
from planner.support.hashing import short_hash
from planner.support.settings import convert
from planner.support.text import by_lower_case_key, read_yaml
from planner.support.validation import NonNegativeInt, check

SplitName = Literal["all", "train", "val", "test"]
SIDES = ("train", "val", "test")
UNKNOWN_TRAINING_LOGS = "%s: its training logs are not known, so it may be scored on some of them."
DRAW = "draw"  # as the splitter, it passes over the official split
OFFICIAL_SPLIT = PinnedFile(
    "motional/nuplan-devkit",
    "e9241677997dd86bfc0bcd44817ab04fe631405b",
    "nuplan/planning/script/config/common/splitter/nuplan.yaml",
    "a99cd33056e5855a1cf07914879304716dc761388740bbcb2d8f00312921d3e1",
)
_VAL_SHARE = 0.2
_BEFORE_MARKS = "\0"  # in an entry of a model's `training_logs`, after the name
_UNKNOWN_LOGS = _BEFORE_MARKS  # an entry without a name: it has also learnt from logs that are not known


@dataclass(frozen=True)
class Split:
    """The side of a dataset to use, and what defines the sides: a splitter file, or else the seed of a draw.

    nuPlan's own logs take its official split, unless `splitter` is a file or "draw".
    Without a name, a command takes the logs that suit it: a model learns from no held-out log, and is scored on
    none that it learnt from.
    """

    name: SplitName | None = None
    splitter: Path | Literal["draw"] | None = None
    seed: int | None = None

    @property
    def file(self) -> Path | None:
        return None if self.splitter is None or str(self.splitter) == DRAW else Path(self.splitter)

    @property
    def keeps_training_logs(self) -> bool:
        """Whether a model is to be scored even on the logs that it learnt from."""
        return self.name in ("all", "train")

    def __post_init__(self) -> None:
        check(SplitName | None, "data.split", self.name)
        check(NonNegativeInt | None, "data.split_seed", self.seed)


def as_split(split: Split | SplitName | None) -> Split:
    return split if isinstance(split, Split) else Split(split)


def unofficial(split: Split) -> Split:
    """The same without nuPlan's official split, which then need not be fetched."""
    return replace(split, splitter=split.splitter or "draw")


class Side(NamedTuple):
    """Where a log belongs, and what put it there. A log that a splitter file does not list is on no side."""

    name: str | None
    by: Literal["splitter", "official", "layout", "draw"]


def read_splitter(path: Path) -> dict[str, set[str]]:
    """A YAML file whose `log_splits` lists log names under train, val and test."""
    content = read_yaml(path)
    listed = by_lower_case_key(content, path).get("log_splits") if isinstance(content, dict) else None
    if not isinstance(listed, dict) or not listed:
        raise InputError(f"{path}: not a splitter file; it needs `log_splits` with lists train, val, test.")
    names: dict[str, set[str]] = {side: set() for side in SIDES}
    for side, given in by_lower_case_key(listed, path).items():
        if side not in SIDES:
            raise InputError(f"{path}: log_splits.{side} is no split; they are train, val and test.")
        found = convert(tuple[str, ...] | None, given, f"{path}: log_splits.{side}")
        names[side] = {name.strip().removesuffix(".db") for name in found or ()}
    if both := names["train"] & (names["val"] | names["test"]):
        raise InputError(f"{path}: {min(both)} is listed for training and for evaluation. Keep it in one.")
    return names


def official_sides() -> Mapping[str, str]:
    """The side of each of nuPlan's logs."""
    try:
        return _sides_in(OFFICIAL_SPLIT.fetch())
    except InputError as error:
        raise InputError(
            f"data.splitter: these logs take nuPlan's official split. {error} Or ask for a random split, which "
            "may train on the benchmarks' logs, with data.splitter=draw."
        ) from None


@cache
def _sides_in(path: Path) -> dict[str, str]:
    return {name: side for side, names in read_splitter(path).items() for name in names}


def sides_of(
    logs: Mapping[str, str | None],
    split: Split,
    decided: Mapping[str, Side] | None = None,
    groups: Mapping[str, str] | None = None,
    marks: Marks | None = None,
) -> dict[str, Side]:
    """The side of each log, given with the one that the dataset's layout puts it on, if any; and of each group.

    `decided` are those that a cache has stored. They hold unless `split` names a splitter or a seed, but
    a draw gives way to the official split.
    A copy is on the side of its original, as far as `marks` tell.
    """
    decided, groups = decided or {}, groups or {}
    if split.file:
        return _listed_sides(logs, split.file, groups)
    if split.splitter:
        decided = {name: side for name, side in decided.items() if side.by != "official"}
    else:
        decided = {**decided, **_undecided_official(logs, decided)}
    originals = {
        name: next((one for one in names if one in decided), names[0])
        for names in copies_among(marks or {})
        for name in names
    }
    groups = {**groups, **{name: groups.get(one, one) for name, one in originals.items()}}
    hints: dict[str, str | None] = {}
    earlier: dict[str, Side] = {}
    for name, hint in logs.items():
        unit, hint = groups.get(name, name), None if hint == OFFICIAL else hint
        hints[unit] = most_held_out(hint, hints[unit]) if unit in hints else hint
        if before := decided.get(unit) or decided.get(name):
            earlier.setdefault(unit, before)
    sides = _unlisted_sides(hints, split, earlier)
    listed = {name: side for name in groups if (side := decided.get(name)) and side.by == "splitter"}
    sides |= {name: listed.get(name) or sides[groups[name]] for name in logs if name in groups}
    for name in originals.keys() - logs.keys():  # former names: only a draw gives way
        if (before := decided.get(name)) and groups[name] in sides:
            sides[name] = sides[groups[name]] if before.by == "draw" else before
    return sides


def _undecided_official(logs: Mapping[str, str | None], decided: Mapping[str, Side]) -> dict[str, Side]:
    settled = {name for name, side in decided.items() if side.by in ("splitter", "official")}
    if not (names := [name for name, hint in logs.items() if hint == OFFICIAL and name not in settled]):
        return {}
    official = official_sides()
    return {name: Side(official[name], "official") for name in names if name in official}


def _listed_sides(logs: Iterable[str], splitter: Path, groups: Mapping[str, str]) -> dict[str, Side]:
    listed = read_splitter(splitter)
    side_of = {name: side for side in reversed(SIDES) for name in sorted(listed[side])}
    trained = {groups[name]: name for name in sorted(listed["train"] & groups.keys())}
    for name in sorted((listed["val"] | listed["test"]) & groups.keys()):
        if groups[name] in trained:
            raise InputError(
                f"{splitter}: {trained[groups[name]]} is listed for training and {name} for evaluation, but "
                "they overlap. Keep them on one side."
            )
    side_of |= {groups[name]: side for name, side in side_of.items() if name in groups}
    return {name: Side(side, "splitter") for name, side in (dict.fromkeys(logs) | side_of).items()}


def _unlisted_sides(
    logs: Mapping[str, str | None], split: Split, decided: Mapping[str, Side]
) -> dict[str, Side]:
    sides = {}
    for name, hint in logs.items():
        before = decided.get(name)
        if hint in ("val", "test") and not (before and before.by == "splitter"):
            sides[name] = Side(hint, "layout")
        elif before and {"layout": hint is None, "draw": split.seed is None}.get(before.by, True):
            sides[name] = before
    if Side("val", "official") in sides.values():
        sides = {name: Side("train", "layout") for name, hint in logs.items() if hint == "train"} | sides
    rest, has_val = logs.keys() - sides.keys(), any(side.name == "val" for side in sides.values())
    if Side("val", "layout") in sides.values():
        return sides | dict.fromkeys(rest, Side("train", "layout"))
    has_train = any(side.name == "train" for side in sides.values())
    val = draw(rest, split.seed or 0, least=int(not has_val), spare=int(not has_train))
    return sides | {name: Side("val" if name in val else "train", "draw") for name in rest}


def draw(logs: Collection[str], seed: int, least: int = 1, spare: int = 1) -> set[str]:
    """The logs that validate: about a fifth, and `least` or more as long as `spare` others are left.

    A hash of the seed and the log's name decides, so a log stays on its side when others are added.
    """
    hashes = {name: int(short_hash(seed, name), 16) / 2**64 for name in logs}
    count = max(sum(value < _VAL_SHARE for value in hashes.values()), least)
    return set(sorted(hashes, key=hashes.__getitem__)[: max(min(count, len(hashes) - spare), 0)])


def logs_of(
    split: Split,
    logs: Mapping[str, str | None],
    decided: Mapping[str, Side] | None = None,
    groups: Mapping[str, str] | None = None,
    marks: Marks | None = None,
) -> set[str]:
    """The names on one side. A splitter file may name logs that are not among `logs`."""
    if split.name in (None, "all"):
        return set(logs)
    sides = sides_of(logs, split, decided, groups, marks)
    if split.file:
        return read_splitter(split.file)[str(split.name)]  # it may list a log for both val and test
    return {name for name in logs if sides[name].name == split.name}


def held_out(sides: Mapping[str, Side]) -> set[str]:
    return {name for name, side in sides.items() if side.name in ("val", "test")}


def apart_from(train: Set[str], held: Iterable[str], marks: Marks) -> set[str]:
    """The training logs that share no frames with held-out ones. So no log has to change its side."""
    own = {name: marks[name] for name in train if name in marks}
    leaking = overlapping(own, (marks.get(name, "") for name in held))
    name_left_out(sorted(leaking), "they are for training but overlap held-out logs")
    return set(train - leaking)


def once_each(names: Set[str], marks: Marks, rank: Callable[[str], Any]) -> set[str]:
    """Without copies. Of the names of one log, that of the highest rank stays."""
    copies = set()
    for same in copies_among({name: marks[name] for name in names if name in marks}):
        copies |= set(same) - {max(same, key=rank)}
    name_left_out(sorted(copies), "they are copies of other logs")
    return set(names - copies)


def with_groups(logs: Iterable[str], groups: Mapping[str, str], marks: Marks) -> set[str]:
    """A model's `training_logs`: the name of each log, with its marks if those are known, and its group."""
    entries = {name: f"{name}{_BEFORE_MARKS}{marks[name]}" if name in marks else name for name in logs}
    return {*entries.values(), *(groups[name] for name in entries if name in groups)}


def learnt_logs(recorded: Iterable[str], groups: Mapping[str, str], marks: Marks) -> set[str]:
    """The logs that share a drive or a group with those. A name decides only where marks cannot."""
    entries = [entry.partition(_BEFORE_MARKS) for entry in recorded]
    learnt = {name for name, _, text in entries if not (text and name in marks)}
    learnt |= overlapping(marks, (text or marks.get(name, "") for name, _, text in entries))
    learnt |= {groups[name] for name in learnt if name in groups}  # a group's name can change as logs join it
    return learnt | {name for name, group in groups.items() if group in learnt}


def inherited_logs(recorded: Collection[str]) -> set[str]:
    """The `training_logs` that a network takes over from one with these."""
    return set(recorded) or {_UNKNOWN_LOGS}


def knows_all_logs(recorded: Collection[str]) -> bool:
    return _UNKNOWN_LOGS not in inherited_logs(recorded)


def as_metadata(training_logs: Collection[str]) -> dict[str, list[str]]:
    """What a checkpoint stores of them. Its own `training_logs` are plain names."""
    return {
        "training_logs": sorted({entry.partition(_BEFORE_MARKS)[0] for entry in training_logs} - {""}),
        "_marks": sorted(entry for entry in training_logs if _BEFORE_MARKS in entry),
    }


def from_metadata(metadata: Mapping[str, Any]) -> list[str]:
    marked = [str(entry) for entry in metadata.get("_marks", [])]
    names = {entry.partition(_BEFORE_MARKS)[0] for entry in marked}
    return sorted([*marked, *(str(name) for name in metadata.get("training_logs", []) if name not in names)])
