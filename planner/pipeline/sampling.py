"""Which of a cache's samples train, which validate, and how often each is drawn."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path

import numpy as np

from planner.cache.reader import Contents
from planner.datasets.filter import ScenarioFilter
from planner.datasets.splits import split_logs
from planner.datasets.thinning import UNKNOWN_TYPE, apply_limits
from planner.datasets.tokens import token_numbers, token_text
from planner.support.errors import InputError, did_you_mean, some_of
from planner.support.settings import option, require

_NEED_THE_DATASET = ("map_names", "remove_invalid_goals", "token_set_path")
_TRAIN_SHARE_OF_ONE_LOG = 0.8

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
    contents: Contents, wanted: ScenarioFilter | None, splitter: Path | None, seed: int
) -> np.ndarray:
    """A filter applied to a cache alone, which knows each sample's log, token, time and one type."""
    wanted = (wanted or ScenarioFilter()).resolved(contents.log_splits, splitter)
    for key in (setting.name for setting in fields(wanted)):
        if (key in _NEED_THE_DATASET or key.startswith("ego_")) and getattr(wanted, key):
            raise InputError(f"scenario_filter.{key}: needs the logs. Give data.root, or leave it out.")
    samples, keep = contents.samples, np.ones(len(contents), bool)
    require(len(contents) > 0, "cache.path", "this cache", "holds no sample yet; run `planner cache` again")
    tokens = token_numbers(wanted.scenario_tokens or ())
    for key, passes in (
        ("log_names", lambda names: contents.in_logs(set(names))),
        ("scenario_types", lambda names: np.isin(contents.type_names, names)[samples.type]),
        ("scenario_tokens", lambda _: np.isin(samples.token, tokens)),
    ):
        if getattr(wanted, key) and not np.logical_and(keep, passes(getattr(wanted, key)), out=keep).any():
            raise InputError(f"Nothing to do: scenario_filter.{key} leaves no sample of the cache.")
    rows = np.flatnonzero(keep)
    if len(tokens) and len(missing := np.setdiff1d(tokens, samples.token[rows])):
        log.warning(
            "%d listed tokens are not in the cache: %s.", len(missing), some_of(map(token_text, missing))
        )
    unknown = contents.type_names.index(UNKNOWN_TYPE) if UNKNOWN_TYPE in contents.type_names else -1
    return rows[
        apply_limits(wanted, seed, samples.token[rows], samples.time_us[rows], samples.type[rows], unknown)
    ]


def logs_among(contents: Contents, rows: np.ndarray) -> list[str]:
    return sorted({contents.drives[drive][0] for drive in np.unique(contents.place[rows, 0]).tolist()})


def split_rows(
    contents: Contents, rows: np.ndarray, splitter: Path | None, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The training and the validation rows. Neither is empty."""
    logs = {name: contents.log_splits[name] for name in logs_among(contents, rows)}
    sides = split_logs(logs, splitter, seed)
    train, val = (rows[contents.in_logs(sides.logs[side])[rows]] for side in ("train", "val"))
    method = sides.method
    if splitter is None and len(val) == 0:
        require(len(train) > 1, "scenario_filter", "one sample", "training needs two, as one must validate")
        in_time = train[np.argsort(contents.samples.time_us[train], kind="stable")]
        cut = min(max(int(len(train) * _TRAIN_SHARE_OF_ONE_LOG), 1), len(train) - 1)
        train, val, method = np.sort(in_time[:cut]), np.sort(in_time[cut:]), "time, as there is only one log"
    for side, found in (("train", train), ("val", val)):
        if len(found) == 0:
            raise InputError(
                f"{splitter}: lists none of the selected logs ({some_of(logs, 3)}) under `{side}`."
            )
    unused = len(rows) - len(train) - len(val)
    log.info(
        f"Training on {len(train):,} samples and validating on {len(val):,}, split by %s"
        + (f"; {unused:,} are of test or unlisted logs." if unused else "."),
        method,
    )
    return train, val


def some_rows(rows: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    if fraction == 1:
        return rows
    return np.sort(np.random.default_rng(seed).choice(rows, max(1, int(len(rows) * fraction)), replace=False))
