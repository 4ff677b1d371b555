"""Stored states that a model reached, and mixing them into its samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from planner.cache.reader import Cache
from planner.features.augmentation import Augmentation
from planner.features.batching import Sample
from planner.features.moment import Moment
from planner.features.recovery import displaced
from planner.learning.samples import CachedSamples
from planner.scene.scene import AX, HEADING, VX
from planner.support.arrays import map_arrays, unflatten
from planner.support.errors import InputError
from planner.support.files import check_version

VERSION = 1
CACHE = "cache"
_DRAWS = 1024  # the outcomes of the draw, from a sample's seed, of whether a reached state replaces it


class States(NamedTuple):
    """A row a state."""

    frame: np.ndarray  # int32, of the log
    motion: np.ndarray  # float32 [states, 3], as `ego_motion`
    poses: np.ndarray  # float64 [states, 1 + target poses, 3]: in the world, the ego and then its target


@dataclass(frozen=True)
class AtState(Augmentation):
    """Puts the ego of a logged moment in a reached state."""

    moves_only_ego: ClassVar[bool] = True
    motion: np.ndarray
    poses: np.ndarray

    def vary(self, moment: Moment, random: np.random.Generator) -> Moment:
        """How it got there is not stored, so its past is that of a constant acceleration and yaw rate."""
        speed_mps, acceleration, yaw_rate = self.motion.tolist()
        moment = displaced(moment, np.array(self.poses), speed_mps)
        past, time_us = (column[moment.present :: -1] for column in (moment.scene.ego, moment.scene.time_us))
        time_s = (time_us - time_us[0]) / 1e6
        past[1:, VX] = np.maximum(speed_mps + acceleration * time_s[1:], 0)
        past[:, HEADING], past[:, AX] = past[0, HEADING] + yaw_rate * time_s, acceleration
        velocity = past[:, VX, None] * np.column_stack([np.cos(past[:, HEADING]), np.sin(past[:, HEADING])])
        past[1:, :2] = past[0, :2] + ((velocity[1:] + velocity[:-1]) / 2 * np.diff(time_s)[:, None]).cumsum(
            axis=0
        )
        return moment


class Round:
    """The stored states of one time that the model drove. Their moments are in the cache beside them."""

    def __init__(self, path: Path, like: Cache) -> None:
        self.path, self.like = path, (like.features, like.rebuilds_extra)

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path, "like": self.like}

    @cached_property
    def content(self) -> tuple[Cache, np.ndarray, States]:
        arrays, header = map_arrays(self.path, verify=True)
        check_version(self.path, header.get("version"), VERSION)
        cache, states = (
            Cache(self.path.with_name(header.get("cache", CACHE))),
            unflatten(States, arrays, "states"),
        )
        cache.features, cache.rebuilds_extra = (
            self.like
        )  # so the user's builders run as for the other samples
        frames = np.split(states.frame, np.cumsum([count for *_, count in header["drives"]])[:-1])
        drives = zip(header["drives"], frames, strict=True)
        found = [cache.contents.find(log_name, ego, part) for (log_name, ego, _), part in drives]
        if (rows := np.concatenate(found)).min(initial=0) < 0:
            raise InputError(f"{cache.path}: lacks samples of {self.path.name}. Delete that to drive again.")
        return cache, rows, states

    def named_sample(self, seed: int) -> tuple[str, Sample]:
        cache, rows, states = self.content
        state = seed % len(rows)
        at_state = AtState(states.motion[state], states.poses[state])
        return f"{cache.name(rows[state])} in {self.path.name}", cache.sample(rows[state], at_state)


@dataclass(frozen=True)
class MixedSamples(CachedSamples):
    """Some samples give way to reached states, so an epoch keeps its length and its order."""

    rounds: Sequence[Round] = ()
    share: float = 0.0

    def named_sample(self, row: int, seed: int) -> tuple[str, Sample]:
        rest, draw = divmod(seed, _DRAWS)
        if not self.rounds or draw >= self.share * _DRAWS:
            return super().named_sample(row, seed)
        rest, index = divmod(rest, len(self.rounds))
        return self.rounds[index].named_sample(rest)
