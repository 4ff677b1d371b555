"""The rounds in which a model drives, and stores the states that it reached."""

import logging
import math
from collections.abc import Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from planner.cache.compatibility import code_behind
from planner.cache.fill import fill
from planner.cache.folder import CacheFolder
from planner.cache.reader import Cache
from planner.datasets.dataset import Scenario
from planner.datasets.selection.select import Anchors, Selection
from planner.evaluation.run_planner import LOCKSTEP
from planner.learning.closed_loop import ScenarioSource, history_for, is_accelerator, workers_around
from planner.learning.dagger.states import reached_states
from planner.learning.dagger.stored import CACHE, VERSION, Round, States
from planner.learning.mixture import about
from planner.learning.provenance import weights_digest
from planner.learning.ranks import all_see, once, own_share, share_out
from planner.learning.settings import RolloutTraining
from planner.models.model import Model
from planner.planners.policy import PolicyPlanner
from planner.planners.serving import ServedModel
from planner.support.arrays import flatten, map_arrays, save_arrays
from planner.support.errors import InputError, describe
from planner.support.hashing import short_hash
from planner.support.locks import file_lock
from planner.support.serving import even_groups
from planner.support.workers import Workers
from planner.trainer import Pause
from planner.trainer.distributed import ProcessGroup
from planner.trainer.evaluation import progress_on_main

log = logging.getLogger(__name__)

Reached = dict[int, States]  # by row of a selection


def teacher_of(settings: RolloutTraining) -> PolicyPlanner | None:
    return PolicyPlanner(settings.teacher) if settings.teacher else None


@dataclass
class DAgger:
    """The trainer's hook that lets the model drive. Stored states keep a resumed run exact."""

    settings: RolloutTraining
    model: Model
    cache: Cache  # of the training
    sources: Sequence[ScenarioSource]
    folder: Path
    workers: Workers
    seed: int
    rounds: list[Round] = field(default_factory=list)  # those with states, for MixedSamples to draw from
    reached_step: int = -1

    @property
    def steps(self) -> tuple[int, ...]:
        return self.settings.at_steps

    def __call__(self, pause: Pause) -> None:
        for step in self.steps:
            if self.reached_step < step <= pause.step:
                path = self.folder / f"step={step}.npz"
                if any(pause.group.all_gather(self._lacks(path, step == pause.step))):
                    self._collect(step, path, pause)
                if (stored := Round(path, self.cache)).has_states():
                    self.rounds.append(stored)
        self.reached_step = pause.step

    def _lacks(self, path: Path, is_now: bool) -> bool:
        """At its own step, a file may be left from a run whose checkpoints were deleted."""
        return not path.exists() or (is_now and _stored_policy_hash(path) != self._policy_hash())

    def _policy_hash(self) -> str:
        """Tells the weights and settings that drove from any others."""
        driver = weights_digest(self.model) + (self.settings.describe()["teacher"] or "")
        among = "".join(repr(source.among) for source in self.sources)
        return short_hash(driver, self.settings.scenarios, among, self.seed)

    def _collect(self, step: int, path: Path, pause: Pause) -> None:
        lead = partial(once, pause.group, self.workers, self.folder, should_stop=pause.should_stop)
        selections = lead(partial(self._select, step))
        reached = []
        for source, selection in zip(self.sources, selections, strict=True):
            with about(source.name):
                reached.append(self._drive(selection, pause))
        if not all_see(pause.group, self.folder):
            reached = pause.group.broadcast(reached)

        def store(workers: Workers) -> None:
            with file_lock(self.folder / ".lock"):  # on a machine's own disk, one of its ranks stores for all
                if self._lacks(path, step == pause.step):
                    self._store(step, path, selections, reached, workers)

        lead(store)

    def _select(self, step: int, workers: Workers) -> list[Selection]:
        total, history_s = sum(source.weight for source in self.sources), history_for(self.model)
        selections = []
        for source in self.sources:
            count = math.ceil(self.settings.scenarios * (source.weight / total))
            selections.append(source.draw(count, history_s, self.seed + step, "rollouts.at_steps", workers))
        return selections

    def _store(
        self, step: int, path: Path, selections: list[Selection], by_source: list[Reached], workers: Workers
    ) -> None:
        features, cache, drives, parts = self.model.features, self._cache_folder(), [], list[States]()
        for source, selection, reached in zip(self.sources, selections, by_source, strict=True):
            moments = replace(selection, anchors=_anchors(selection, reached))
            with about(source.name):
                if failures := fill(
                    cache, moments, features, {}, workers, name=source.name_in_cache
                ).failures:
                    raise InputError(
                        f"rollouts: {failures[0].log_name} cannot be cached: {failures[0].reason}"
                    )
            drives += [
                (selection[i].log.name, selection[i].ego, len(some.frame)) for i, some in reached.items()
            ]
            parts += reached.values()
        states = States(*map(np.concatenate, zip(*parts, strict=True)))
        header = {
            "version": VERSION,
            "driver": self._policy_hash(),
            "drives": drives,
            "cache": cache.path.name,
        }
        save_arrays(path, flatten(states, "states"), header)
        log.info(f"Step {step}: reached {len(states.frame):,} states in {len(drives):,} scenarios.")

    def _cache_folder(self) -> CacheFolder:
        """Earlier rounds keep their cache if the code that built it has changed since."""
        usual = CacheFolder(self.folder / CACHE)
        codes = {
            type(one.dataset).__name__: code_behind(one.dataset, self.model.features) for one in self.sources
        }
        stored = usual.read_manifest().code if usual.has_manifest() else {}
        is_outdated = any(stored.get(kind, code) != code for kind, code in codes.items())
        return CacheFolder(self.folder / f"{CACHE}-{short_hash(codes)}") if is_outdated else usual

    def _drive(self, selection: Selection, pause: Pause) -> Reached:
        """All ranks drive, and rank 0 gets the states."""
        group, scenarios, reached, errors = pause.group, list(selection), {}, []
        row_of = {scenario: row for row, scenario in enumerate(scenarios)}
        workers, model, groups = self._arrange(scenarios, group)
        reach = partial(reached_states, selection.dataset, model, teacher_of(self.settings))
        with closing(workers), progress_on_main(group, "Driving", len(scenarios)) as advance:
            for batch, outcomes in share_out(group, workers, reach, groups, pause.should_stop):
                advance(len(batch))
                for index, scenario in enumerate(batch):
                    outcome = outcomes if isinstance(outcomes, Exception) else outcomes[index]
                    if isinstance(outcome, Exception):
                        errors.append(f"{scenario.log.name}/{scenario.token}: {describe(outcome)}")
                    else:
                        reached[row_of[scenario]] = outcome
        if group.is_main and not reached:
            raise InputError(f"rollouts: no scenario could be driven, such as {errors[0]}")
        if errors:
            log.warning("%d scenarios could not be driven, such as %s", len(errors), errors[0])
        return dict(sorted(reached.items()))

    def _arrange(
        self, scenarios: list[Scenario], group: ProcessGroup
    ) -> tuple[Workers, Model | ServedModel, list[Sequence[Scenario]]]:
        """This rank's workers, what they drive with, and every rank's groups in lockstep."""
        copy = deepcopy(self.model).eval()
        if is_accelerator(group.device):
            workers, model = workers_around(copy, group, self.workers, len(scenarios))
            return workers, model, even_groups(scenarios, sum(group.all_gather(workers.size)), LOCKSTEP)
        starts = range(0, len(scenarios), LOCKSTEP)
        return own_share(group, self.workers), copy, [scenarios[start : start + LOCKSTEP] for start in starts]


def _stored_policy_hash(path: Path) -> object:
    return map_arrays(path)[1].get("driver")


def _anchors(selection: Selection, reached: Reached) -> Anchors:
    """The moments of the states, each once, with the type of the first scenario that reached it."""
    counts, anchors = [len(states.frame) for states in reached.values()], selection.anchors
    drive, types = (
        np.repeat(list(map(anchors.drive, reached)), counts),
        anchors.type[list(reached)].repeat(counts),
    )
    frame = np.concatenate([states.frame for states in reached.values()])
    first = np.unique((drive.astype(np.int64) << 32) + frame, return_index=True)[1]
    return Anchors(drive[first].searchsorted(np.arange(len(anchors.offsets))), frame[first], types[first])
