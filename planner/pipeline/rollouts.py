"""Training on the states that a model reaches in its own rollouts, as in DAgger (Ross et al., 2011)."""

import hashlib
import logging
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from torch.nn.utils import parameters_to_vector

from planner.cache.fill import fill
from planner.cache.folder import CacheFolder
from planner.cache.reader import Cache
from planner.datasets.dataset import HISTORY_S, Dataset, short_hash
from planner.datasets.filter import ScenarioFilter
from planner.datasets.selection import Anchors, Needs, Selection, select
from planner.features.default import DefaultFeatures
from planner.features.feature_set import Sample
from planner.models.model import Model
from planner.models.task import CachedSamples
from planner.pipeline.closed_loop import LOCKSTEP
from planner.pipeline.ranks import once
from planner.pipeline.reached import AtState, States, drive
from planner.support.arrays import flatten, map_arrays, save_arrays, unflatten
from planner.support.errors import InputError, describe
from planner.support.files import check_version
from planner.support.progress import progress
from planner.support.settings import option, require
from planner.support.workers import Workers
from planner.trainer import Pause

_VERSION = 1
_LOTS = 1024

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class RolloutTraining:
    """Training on the model's own mistakes. It needs the dataset, and the default features."""

    at_steps: tuple[int, ...] = option((), "steps at which the model drives scenarios of the training logs")
    scenarios: int = option(500, "how many it drives each time")
    share: float = option(0.5, "the share of later samples that are states which it has reached")

    def __post_init__(self) -> None:
        steps = list(self.at_steps)
        rising = steps == sorted(set(steps)) and min(steps, default=0) >= 0
        require(rising, "rollouts.at_steps", steps, "must be increasing steps, from 0 on")
        require(self.scenarios > 0, "rollouts.scenarios", self.scenarios, "must be at least 1")
        require(0 < self.share <= 1, "rollouts.share", self.share, "must be above 0, up to 1")


class Round:
    """The stored states of one time that the model drove. Their moments are in the cache beside them."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path}

    @cached_property
    def content(self) -> tuple[Cache, np.ndarray, States]:
        arrays, header = map_arrays(self.path, verify=True)
        check_version(self.path, header.get("version"), _VERSION)
        cache, states = Cache(self.path.with_name("cache")), unflatten(States, arrays, "states")
        frames = np.split(states.frame, np.cumsum([count for *_, count in header["drives"]])[:-1])
        drives = zip(header["drives"], frames, strict=True)
        found = [cache.contents.find(log_name, ego, part) for (log_name, ego, _), part in drives]
        if (rows := np.concatenate(found)).min(initial=0) < 0:
            raise InputError(f"{cache.path}: lacks samples of {self.path.name}. Delete that to drive again.")
        return cache, rows, states

    def named_sample(self, lot: int) -> tuple[str, Sample]:
        cache, rows, states = self.content
        state = lot % len(rows)
        at_state = AtState(states.motion[state], states.poses[state])
        return f"{cache.name(rows[state])} in {self.path.name}", cache.sample(rows[state], at_state)


@dataclass(frozen=True)
class MixedSamples(CachedSamples):
    """Some samples give way to reached states, so an epoch keeps its length and its order."""

    rounds: Sequence[Round] = ()
    share: float = 0.0

    def named_sample(self, row: int, seed: int) -> tuple[str, Sample]:
        rest, lot = divmod(seed, _LOTS)
        if not self.rounds or lot >= self.share * _LOTS:
            return super().named_sample(row, seed)
        rest, lot = divmod(rest, len(self.rounds))
        return self.rounds[lot].named_sample(rest)


@dataclass
class Practice:
    """The trainer's hook that lets the model drive. Stored states keep a resumed run exact."""

    settings: RolloutTraining
    model: Model
    dataset: Dataset
    among: ScenarioFilter
    folder: Path
    workers: Workers
    seed: int
    rounds: list[Round] = field(default_factory=list)  # those with states, for MixedSamples to draw from
    reached_step: int = -1

    def __post_init__(self) -> None:
        if not isinstance(self.model.features, DefaultFeatures):
            raise InputError(f"rollouts.at_steps: needs features=default, not {self.model.features.name}.")

    @property
    def steps(self) -> tuple[int, ...]:
        return self.settings.at_steps

    def __call__(self, pause: Pause) -> None:
        for step in self.steps:
            if self.reached_step < step <= pause.step:
                path = self.folder / f"step={step}.npz"
                store = partial(self._store, step, step == pause.step, path)
                once(pause.team, self.workers, self.folder, store, pause.should_stop)
                if len((stored := Round(path)).content[1]):
                    self.rounds.append(stored)
        self.reached_step = pause.step

    def _store(self, step: int, is_now: bool, path: Path, workers: Workers) -> None:
        with FileLock(self.folder / ".lock"):  # on a machine's own disk, one of its ranks drives for all
            # At its own step, a file may be left from a run whose checkpoints were deleted.
            if not path.exists() or (is_now and _driver_of(path) != self._driver()):
                self._practise(step, path, workers)

    def _driver(self) -> str:
        """Tells the weights and settings that drove from any others."""
        weights = parameters_to_vector(self.model.parameters()).detach().cpu().numpy()
        return short_hash(
            hashlib.sha256(weights.data).hexdigest(), self.settings.scenarios, repr(self.among), self.seed
        )

    def _practise(self, step: int, path: Path, workers: Workers) -> None:
        model = deepcopy(self.model).cpu().eval()
        wanted = replace(self.among, limit_total_scenarios=self.settings.scenarios, shuffle=True)
        needs = Needs.simulation(max(model.features.lookback_s, HISTORY_S))
        selection = select(self.dataset, wanted, needs, seed=self.seed + step, workers=workers)
        selection.require_maps("rollouts.at_steps")
        reached = self._drive(model, selection, workers)
        moments = replace(selection, anchors=_anchors(selection, reached))
        if failures := fill(
            CacheFolder(self.folder / "cache"), moments, model.features, {}, workers
        ).failures:
            raise InputError(f"rollouts: {failures[0].log_name} cannot be cached: {failures[0].reason}")
        states = States(*map(np.concatenate, zip(*reached.values(), strict=True)))
        drives = [(selection[i].log.name, selection[i].ego, len(some.frame)) for i, some in reached.items()]
        header = {"version": _VERSION, "driver": self._driver(), "drives": drives}
        save_arrays(path, flatten(states, "states"), header)
        log.info(f"Step {step}: reached {len(states.frame):,} states in {len(reached):,} scenarios.")

    def _drive(self, model: Model, selection: Selection, workers: Workers) -> dict[int, States]:
        """By row of the selection."""
        scenarios, reached, errors = list(selection), {}, []
        row_of = {scenario: row for row, scenario in enumerate(scenarios)}
        groups = [scenarios[start : start + LOCKSTEP] for start in range(0, len(scenarios), LOCKSTEP)]
        with progress("Driving", len(scenarios)) as advance:
            for group, outcomes in workers.run(partial(drive, self.dataset, model), groups):
                advance(len(group))
                for index, scenario in enumerate(group):
                    outcome = outcomes if isinstance(outcomes, Exception) else outcomes[index]
                    if isinstance(outcome, Exception):
                        errors.append(f"{scenario.log.name}/{scenario.token}: {describe(outcome)}")
                    else:
                        reached[row_of[scenario]] = outcome
        if not reached:
            raise InputError(f"rollouts: no scenario could be driven, such as {errors[0]}")
        if errors:
            log.warning("%d scenarios could not be driven, such as %s", len(errors), errors[0])
        return dict(sorted(reached.items()))


def _driver_of(path: Path) -> object:
    return map_arrays(path)[1].get("driver")


def _anchors(selection: Selection, reached: dict[int, States]) -> Anchors:
    """The moments of the states, each once, with the type of the first scenario that reached it."""
    parts = []
    for row, states in reached.items():
        own = selection.anchors.take(np.full(len(states.frame), row))
        logged, frame = selection.drives[selection.anchors.drive[row]], states.frame
        parts.append(own._replace(frame=frame, token=logged.token[frame], time_us=logged.time_us[frame]))
    anchors = Anchors(*map(np.concatenate, zip(*parts, strict=True)))
    return anchors.take(
        np.unique((anchors.drive.astype(np.int64) << 32) + anchors.frame, return_index=True)[1]
    )
