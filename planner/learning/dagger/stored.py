"""Stored states that a model reached, as samples."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from planner.cache.locator import Located, locator_of
from planner.cache.reader import Cache
from planner.features.augmentation import Augmentation
from planner.features.batching import Sample
from planner.features.changes import changed, reached_changes
from planner.features.moment import Moment
from planner.support.arrays import map_arrays, unflatten
from planner.support.errors import InputError
from planner.support.files import check_version

VERSION = 1
CACHE = "cache"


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
        return changed(moment, reached_changes(self.motion[None], self.poses[None])[0])


class Round:
    """The stored states of one time that the model drove. Their moments are in the cache beside them."""

    def __init__(self, path: Path, like: Cache) -> None:
        self.path, self.features = path, like.features

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path, "features": self.features}

    def has_states(self) -> bool:
        """Without any, there may be no cache either. With some, this checks that the cache holds them."""
        return len(self._stored[0].frame) > 0 and len(self.content[1]) > 0

    @cached_property
    def _stored(self) -> tuple[States, dict[str, Any]]:
        arrays, header = map_arrays(self.path, verify=True)
        check_version(self.path, header.get("version"), VERSION)
        return unflatten(States, arrays, "states"), header

    @cached_property
    def content(self) -> tuple[Cache, np.ndarray, States]:
        states, header = self._stored
        cache = Cache(self.path.with_name(header.get("cache", CACHE)))
        cache.features = self.features  # so the user's builders run as for the other samples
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

    def locate(self, seeds: np.ndarray) -> Located:
        cache, rows, states = self.content
        chosen = seeds % len(rows)
        changes = reached_changes(states.motion[chosen], states.poses[chosen])
        located = locator_of(cache).locate(rows[chosen], changes[:, None])
        return located._replace(names=np.char.add(located.names, f" in {self.path.name}"))
