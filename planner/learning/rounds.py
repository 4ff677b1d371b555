"""What PPO and GRPO share around their rounds: the scenarios, the logs learnt from, validation and the trainer."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from planner.datasets.dataset import Dataset
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.select import Needs, select
from planner.datasets.selection.splits import (
    Split,
    as_metadata,
    inherited_logs,
    learnt_logs,
    logs_of,
    sides_of,
    with_groups,
)
from planner.learning.closed_loop import ClosedLoopValidation, ScenarioSource, history_for
from planner.learning.provenance import (
    require_same_code,
    resumed_metadata,
    selected_inputs,
    split_as_begun,
    split_provenance,
    weights_digest,
)
from planner.learning.ranks import make_trainer, once, own_share
from planner.learning.settings import PPO_TRAINER, ClosedLoop
from planner.models.model import Model
from planner.models.policy import Policy
from planner.support.checkpoint_file import PROVENANCE
from planner.support.files import derived_dir
from planner.support.hashing import short_hash
from planner.support.record import Record, as_keys
from planner.support.torch_threads import torch_threads
from planner.support.validation import require
from planner.support.workers import Workers
from planner.trainer import FitResult, TrainerConfig

# A round's samples are made and dealt out in the process that learns from them.
_FOR_LOADERS = (
    "max_batch_weight",
    "accumulate_batches",
    "shuffle",
    "drop_last",
    "loader_workers",
    "limit_train_batches",
)

Outcome = tuple[FitResult, dict[str, str]]  # and why any log could not be used


@dataclass(frozen=True, kw_only=True)
class Request:
    """It learns from the training logs, unless `split` names others."""

    dataset: Dataset
    output_dir: Path
    scenario_filter: ScenarioFilter
    split: Split
    start_from: Path | None
    accept_changed_code: bool
    closed_loop: ClosedLoop
    trainer: TrainerConfig
    workers: Workers
    seed: int

    def refuse_trainer_keys(self, more: Iterable[str], cause: str) -> None:
        for key in (*more, *_FOR_LOADERS):
            value = getattr(self.trainer, key)
            require(value == getattr(PPO_TRAINER, key), f"trainer.{key}", value, cause)


class Rounds:
    """Selects the scenarios that `network` will drive. `start` is the loaded network that it takes after, if any."""

    def __init__(self, request: Request, network: Model | Policy, start: Any, code: dict[str, Any]) -> None:
        self.request, self.network, self.start, self.code = request, network, start, code
        dataset, workers, seed = request.dataset, request.workers, request.seed
        runner = make_trainer(request.trainer, request.output_dir, seed, workers)
        with runner.preparing() as group:
            resumed = group.broadcast(resumed_metadata(runner))
            self.split = split_as_begun(replace(request.split, name=request.split.name or "train"), resumed)
            if not request.accept_changed_code:
                require_same_code(resumed, code, runner)
            self.processes = max(group.size, request.trainer.devices)
            self.threads = max(own_share(group, workers).size * group.size // self.processes, 1)
            self._started_here = self.processes // group.size
            needs, folder = (
                Needs.simulation(history_for(network)),
                derived_dir("indexes") or request.output_dir,
            )
            choose = partial(
                select,
                dataset,
                request.scenario_filter,
                needs,
                split=self.split,
                seed=seed,
                check_starts=False,
            )
            self.selection = once(group, workers, folder, lambda pool: choose(workers=pool))
        self.selection.require_maps("data.root")
        self.logs = {drive.entry.log.name for drive, _ in self.selection.by_drive()}

    def fit(
        self,
        task: Any,
        loop: Callable[..., None],
        config: TrainerConfig,
        keys: Mapping[str, Any],
        also_learnt: Iterable[str] = (),
    ) -> Outcome:
        """Completes the task's metadata and record, in which `keys` are its own settings, and trains."""
        request, start, selection = self.request, self.start, self.selection
        dataset, marks = request.dataset, selection.marks
        sides = sides_of(dataset.layout, self.split, groups=dataset.groups, marks=marks)
        learnt = with_groups(self.logs, dataset.groups, marks) | set(also_learnt)
        learnt |= inherited_logs(start.training_logs) if start else set()
        is_drawn = any(sides[name].by == "draw" for name in self.logs) or bool(start and start.drawn_split)
        task.metadata |= {
            "closed_loop": asdict(request.closed_loop),
            "scenarios": short_hash(selection.tokens().tolist()),
            **as_metadata(learnt),
            PROVENANCE: self.code | {"drawn_split": is_drawn} | split_provenance(sides.values()),
        }
        inputs, failures = selected_inputs(selection), selection.failures
        if request.closed_loop.scenarios:
            task.closed_loop = self._validation(learnt)
            inputs, failures = inputs | task.closed_loop.inputs, failures | task.closed_loop.failures
        task.record = Record(
            as_keys(keys), self.code, inputs | {"start_from": start and weights_digest(start)}
        )

        trainer = make_trainer(
            replace(config, shuffle=False), request.output_dir, request.seed, request.workers
        )
        with torch_threads(self.threads * self._started_here):  # the trainer's processes share these
            try:
                return trainer.fit_loop(task, loop, task.epoch), failures
            finally:
                if task.closed_loop:
                    task.closed_loop.close()

    def _validation(self, learnt: set[str]) -> ClosedLoopValidation:
        request, dataset, marks = self.request, self.request.dataset, self.selection.marks
        others = logs_of(replace(self.split, name="val"), dataset.layout, {}, dataset.groups, marks)
        others -= learnt_logs(learnt, dataset.groups, marks)
        cause = "no validation log is left to drive. Set it to 0"
        require(bool(others), "closed_loop.scenarios", request.closed_loop.scenarios, cause)
        source = ScenarioSource(dataset, replace(request.scenario_filter, log_names=tuple(sorted(others))))
        return ClosedLoopValidation(
            self.network, [source], request.closed_loop, request.workers, request.seed
        )
