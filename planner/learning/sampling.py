"""How much of the samples a training uses, how often each is drawn, and how much it weighs."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any

import numpy as np

from planner.cache.contents import Contents
from planner.support.errors import did_you_mean, some_of
from planner.support.settings import option
from planner.support.validation import (
    BelowOne,
    NonNegative,
    Probability,
    Share,
    check_fields,
    whole,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """Weights are by scenario type, and 1 for a type that is not listed."""

    balance: Probability = option(0.0, "0 draws scenario types as they occur; 1 draws each equally often")
    type_weights: dict[str, NonNegative] = field(
        default_factory=dict, metadata={"help": "by type, its chance"}
    )
    loss_weights: dict[str, NonNegative] = field(
        default_factory=dict, metadata={"help": "by type, its loss's"}
    )
    train_fraction: Share = option(1.0, "the share of the training samples to use, drawn once")
    val_fraction: Share = option(1.0, "the share of the validation samples to use, drawn once")
    generated_share: BelowOne = option(
        0.0, "the share of the samples and rollouts to take from generated worlds, for driving on new roads"
    )
    generated_worlds: Annotated[int, whole(1, 100_000)] = option(1000, "how many of those worlds there are")

    def __post_init__(self) -> None:
        check_fields(self, Sampling, "sampling.")

    def describe(self) -> dict[str, Any]:
        """The keys that are in force."""
        unused = () if self.generated_share else ("generated_share", "generated_worlds")
        return {key: value for key, value in asdict(self).items() if key not in unused}

    def subsets(self, train: np.ndarray, val: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows that `train_fraction` and `val_fraction` keep."""
        return _some_rows(train, self.train_fraction, seed), _some_rows(val, self.val_fraction, seed)

    def warn_of_absent_types(self, contents: Contents) -> None:
        for key in ("type_weights", "loss_weights"):
            if absent := sorted(getattr(self, key).keys() - set(contents.type_names)):
                hint = did_you_mean(absent[0], contents.type_names)
                log.warning("sampling.%s: the cache has no sample of %s.%s", key, some_of(absent), hint)

    def draw_weights(self, contents: Contents, rows: np.ndarray) -> np.ndarray | None:
        if not self.balance and not self.type_weights:
            return None
        types = contents.column("type", rows)
        return _by_type(self.type_weights, contents, rows) * np.bincount(types)[types] ** -float(self.balance)

    def weights_in_loss(self, contents: Contents, rows: np.ndarray) -> np.ndarray | None:
        return _by_type(self.loss_weights, contents, rows) if self.loss_weights else None


def _by_type(weights: Mapping[str, float], contents: Contents, rows: np.ndarray) -> np.ndarray:
    return np.array([weights.get(name, 1.0) for name in contents.type_names])[contents.column("type", rows)]


def _some_rows(rows: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    if fraction == 1 or not len(rows):
        return rows
    return np.sort(np.random.default_rng(seed).choice(rows, max(1, int(len(rows) * fraction)), replace=False))
