"""Which logs are for training, validation and testing."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from planner.datasets.dataset import short_hash
from planner.support.errors import InputError
from planner.support.settings import convert, require
from planner.support.text import by_lower_case_key, read_yaml

SplitName = Literal["all", "train", "val", "test"]
SIDES = ("train", "val", "test")
_VAL_SHARE = 0.2


@dataclass(frozen=True)
class Split:
    """The side of a dataset to use, and the splitter file that defines the sides, if there is one."""

    name: SplitName = "all"
    splitter: Path | None = None

    def __post_init__(self) -> None:
        require(self.name in ("all", *SIDES), "data.split", self.name, "must be all, train, val or test")
        if self.splitter is not None:
            object.__setattr__(self, "splitter", Path(self.splitter).expanduser())


def as_split(split: Split | SplitName | None) -> Split:
    return split if isinstance(split, Split) else Split(split or "all")


@dataclass(frozen=True)
class Sides:
    logs: dict[str, set[str]]  # log names by side
    method: str


def read_splitter(path: Path) -> Sides:
    """A YAML file whose `log_splits` lists log names under train, val and test."""
    content = read_yaml(path)
    listed = by_lower_case_key(content, path).get("log_splits") if isinstance(content, dict) else None
    if not isinstance(listed, dict) or not listed:
        raise InputError(f"{path}: not a splitter file; it needs `log_splits` with lists train, val, test.")
    names: dict[str, set[str]] = {side: set() for side in SIDES}
    for side, given in by_lower_case_key(listed, path).items():
        if side not in SIDES:
            raise InputError(f"{path}: log_splits.{side} is no side; they are train, val and test.")
        found = convert(tuple[str, ...] | None, given, f"{path}: log_splits.{side}")
        names[side] = {name.strip().removesuffix(".db") for name in found or ()}
    if both := names["train"] & (names["val"] | names["test"]):
        raise InputError(f"{path}: {min(both)} is listed for training and for evaluation. Keep it in one.")
    return Sides(names, f"the splitter file {path}")


def split_logs(logs: Mapping[str, str | None], splitter: Path | None, seed: int) -> Sides:
    """Divides logs, each given with the side that the dataset's layout puts it on, if any."""
    if splitter is not None:
        return read_splitter(splitter)
    laid_out = {side: {name for name, hint in logs.items() if hint == side} for side in SIDES}
    unplaced = {name for name, hint in logs.items() if hint is None}
    if laid_out["val"] and (laid_out["train"] or unplaced):
        return Sides(laid_out | {"train": laid_out["train"] | unplaced}, "the dataset's own layout")
    # Each log draws its own lot, so it stays on its side when others are added.
    pool = set(logs) - laid_out["test"] or set(logs)
    lots = {name: int(short_hash(seed, name), 16) / 2**64 for name in pool}
    order = sorted(pool, key=lots.__getitem__)
    count = min(max(sum(lot < _VAL_SHARE for lot in lots.values()), 1), len(order) - 1)
    sides = {"train": set(order[count:]), "val": set(order[:count]), "test": set(logs) - pool}
    return Sides(sides, f"a draw with seed {seed}")


def logs_of(split: Split, logs: Mapping[str, str | None], seed: int) -> set[str]:
    """The names on one side. A splitter file may name logs that are not among `logs`."""
    if split.name == "all":
        return set(logs)
    laid_out = {name for name, hint in logs.items() if hint == split.name}
    if split.splitter is None and split.name != "train" and laid_out:
        return laid_out
    return split_logs(logs, split.splitter, seed).logs[split.name]
