"""The side, train, val or test, that a dataset's folders put a log on."""

import re
from collections.abc import Sequence
from pathlib import Path

OFFICIAL = "official"  # in place of a side: nuPlan's official split tells
HELD_OUT_ORDER = (None, "train", "val", "test")

_SIDE_OF_WORD = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SIDE_OF_WORD |= dict.fromkeys(("val", "valid", "validation"), "val")
_PLACE = re.compile(r"boston|pittsburgh|hazelwood|singapore|one|north|las|vegas|strip|us|ma|pa|nv|sg|\d+")
_PACKAGING = re.compile(r"nuplan|mini|public|set|split|logs|v\d+")
_UNDIVIDED = ("trainval", "mini")
_SAMPLE_FILES = "test_data"


def side_of(path: Path, roots: Sequence[Path]) -> str | None:
    """That of the nearest folder above `path` that stands for one, or else above what `path` links to."""
    return _side_above(path, roots) or _side_above(path.resolve(), roots)


def plain_side(folder: Path) -> str | None:
    """The side of a name that can mean little else, as `val`, `test_boston` or `nuplan-v1.1_test`."""
    words = _words(folder)
    rest = [word for word in words if not (_PLACE.fullmatch(word) or _PACKAGING.fullmatch(word))]
    if len(rest) == 1:
        return _SIDE_OF_WORD.get(rest[0])
    return "train" if words[0] == "train" else None


def most_held_out(*sides: str | None) -> str | None:
    """Where signs disagree, the one that cannot leak a log into training."""
    return max(sides, key=HELD_OUT_ORDER.index)


def _side_above(path: Path, roots: Sequence[Path]) -> str | None:
    """People also keep projects in `~/test`, so outside the roots it takes more than that word."""
    adjacent = True  # nothing but cities lies between
    for folder in path.parents:
        words = _words(folder)
        sides = {_SIDE_OF_WORD[word] for word in words if word in _SIDE_OF_WORD}
        if len(sides) > 1 or folder.name.lower() in _UNDIVIDED:
            return None
        if sides and (
            (plain_side(folder) and (adjacent or folder in roots))
            or (folder.name != _SAMPLE_FILES and any(root in folder.parents for root in roots))
            or _has_twin(folder, sides)
        ):
            return sides.pop()
        adjacent = adjacent and all(map(_PLACE.fullmatch, words))
    return None


def _has_twin(folder: Path, sides: set[str]) -> bool:
    """Whether a folder such as `test_paris` has a `train_paris` or a `val_paris` beside it."""
    own = next(word for word in _words(folder) if word in _SIDE_OF_WORD)
    others = (word for word, side in _SIDE_OF_WORD.items() if side not in sides)
    return any(folder.with_name(folder.name.lower().replace(own, word)).is_dir() for word in others)


def _words(folder: Path) -> list[str]:
    return re.split(r"[_. -]+", folder.name.lower())
