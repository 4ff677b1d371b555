"""Which of a cache's samples are used, and how often each is drawn."""

import logging
from collections.abc import Mapping, Set
from dataclasses import dataclass, field, fields

import numpy as np

from planner.cache.reader import Contents
from planner.datasets.dataset import Dataset
from planner.datasets.filter import ScenarioFilter
from planner.datasets.selection import require_unseen, unseen
from planner.datasets.splits import Split, logs_of
from planner.datasets.thinning import UNKNOWN_TYPE, apply_limits
from planner.datasets.tokens import token_numbers, token_text
from planner.support.errors import InputError, did_you_mean, some_of
from planner.support.settings import option, require

_NEED_THE_DATASET = ("map_names", "remove_invalid_goals", "token_set_path")

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """Weights are by scenario type, and 1 for a type that is not listed."""

    balance: float = option(0.0, "0 draws scenario types as they occur; 1 draws each equally often")
    type_weights: dict[str, float] = field(default_factory=dict, metadata={"help": "by type, its chance"})
    loss_weights: dict[str, float] = field(default_factory=dict, metadata={"help": "by type, its loss's"})
    train_fraction: float = option(1.0, "the share of the training samples to use, drawn once")
    val_fraction: float = option(1.0, "the share of the validation samples to use, drawn once")

    def __post_init__(self) -> None:
        require(0 <= self.balance <= 1, "sampling.balance", self.balance, "must be 0 to 1")
        for key in ("train_fraction", "val_fraction"):
            require(
                0 < getattr(self, key) <= 1, f"sampling.{key}", getattr(self, key), "must be above 0, up to 1"
            )
        for key in ("type_weights", "loss_weights"):
            for name, weight in getattr(self, key).items():
                require(0 <= weight < np.inf, f"sampling.{key}.{name}", weight, "must be 0 or more")

    def warn_of_absent_types(self, contents: Contents) -> None:
        for key in ("type_weights", "loss_weights"):
            if absent := sorted(getattr(self, key).keys() - set(contents.type_names)):
                hint = did_you_mean(absent[0], contents.type_names)
                log.warning("sampling.%s: the cache has no sample of %s.%s", key, some_of(absent), hint)

    def draw_weights(self, contents: Contents, rows: np.ndarray) -> np.ndarray | None:
        if not self.balance and not self.type_weights:
            return None
        types = contents.samples.type[rows]
        return _by_type(self.type_weights, contents, rows) * np.bincount(types)[types] ** -float(self.balance)

    def weights_in_loss(self, contents: Contents, rows: np.ndarray) -> np.ndarray | None:
        return _by_type(self.loss_weights, contents, rows) if self.loss_weights else None


def _by_type(weights: Mapping[str, float], contents: Contents, rows: np.ndarray) -> np.ndarray:
    return np.array([weights.get(name, 1.0) for name in contents.type_names])[contents.samples.type[rows]]


def filtered_rows(
    contents: Contents,
    wanted: ScenarioFilter | None,
    split: Split,
    seed: int,
    kind: type[Dataset] | None = None,
    learnt: Set[str] = frozenset(),
) -> np.ndarray:
    """What `select` does, for a cache alone, which knows each sample's log, token, time and one type."""
    stored = {name: side.name for name, side in contents.sides.items() if side.by != "draw"}
    wanted = (wanted or ScenarioFilter()).resolved(contents.log_splits | stored, split.splitter)
    for key in (setting.name for setting in fields(wanted)):
        if (key in _NEED_THE_DATASET or key.startswith("ego_")) and getattr(wanted, key):
            raise InputError(f"scenario_filter.{key}: needs the logs. Give data.root, or leave it out.")
    require(len(contents) > 0, "cache.path", "this cache", "holds no sample yet; run `planner cache` again")
    logs = _logs_of_kind(contents, kind) & logs_of(split, contents.log_splits, contents.sides)
    require(bool(logs), "data.split", split.name, "has no sample of the cache")
    samples, keep = contents.samples, contents.in_logs(logs)
    tokens = token_numbers(wanted.scenario_tokens or ())
    for key, passes in (
        ("log_names", lambda names: contents.in_logs(set(names))),
        ("scenario_types", lambda names: np.isin(contents.type_names, names)[samples.type]),
        ("scenario_tokens", lambda _: np.isin(samples.token, tokens)),
    ):
        if getattr(wanted, key) and not np.logical_and(keep, passes(getattr(wanted, key)), out=keep).any():
            raise InputError(f"Nothing to do: scenario_filter.{key} leaves no sample of the cache.")
    if learnt and not split.keeps_training_logs:
        logs = set(logs_among(contents, np.flatnonzero(keep)))
        require_unseen(logs if len(tokens) else set(), learnt)
        keep &= contents.in_logs(unseen(logs, learnt))
    rows = np.flatnonzero(keep)
    if len(tokens) and len(missing := np.setdiff1d(tokens, samples.token[rows])):
        log.warning(
            "%d listed tokens are not in the cache: %s.", len(missing), some_of(map(token_text, missing))
        )
    unknown = contents.type_names.index(UNKNOWN_TYPE) if UNKNOWN_TYPE in contents.type_names else -1
    return rows[
        apply_limits(wanted, seed, samples.token[rows], samples.time_us[rows], samples.type[rows], unknown)
    ]


def _logs_of_kind(contents: Contents, kind: type[Dataset] | None) -> set[str]:
    """Where a cache does not record a log's reader, the time between its frames has to tell."""
    known = {name for name, _ in contents.readers.values() if name}
    if kind is None:
        if len(known) > 1 or len({step_s for _, step_s in contents.readers.values()}) > 1:
            raise InputError(
                f"data: the cache holds several datasets ({some_of(sorted(known))}). Name one, as in data=nuplan."
            )
        return set(contents.readers)
    logs = {
        log
        for log, reader in contents.readers.items()
        if reader in ((kind.__name__, kind.step_s), (None, kind.step_s))
    }
    if not logs:
        raise InputError(f"data: the cache holds no sample of {kind.__name__}. Give data.root.")
    return logs


def logs_among(contents: Contents, rows: np.ndarray) -> list[str]:
    return sorted({contents.drives[drive][0] for drive in np.unique(contents.place[rows, 0]).tolist()})


def some_rows(rows: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    if fraction == 1:
        return rows
    return np.sort(np.random.default_rng(seed).choice(rows, max(1, int(len(rows) * fraction)), replace=False))
