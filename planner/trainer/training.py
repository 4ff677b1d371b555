"""A training in progress: the optimiser's step, and the logging, validating and saving that fall due after it."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple, NoReturn

import torch

from planner.support.checkpoint_file import load_weights, make_checkpoint
from planner.support.errors import InputError, did_you_mean
from planner.support.progress import Advance
from planner.support.randomness import random_state, seed_generators, separate_randomness, set_random_state
from planner.trainer.averaging import WeightAverage
from planner.trainer.checkpoints import badness
from planner.trainer.distributed import ProcessGroup
from planner.trainer.evaluation import Interrupted, evaluate, progress_on_main, run_step
from planner.trainer.job import Job, RankCallbacks
from planner.trainer.optimization import OptimizerStep
from planner.trainer.output import OutputFolder
from planner.trainer.resume import describe_run
from planner.trainer.schedule import cycled_momentum, lr_factor
from planner.trainer.step_log import BatchLog, StepLog
from planner.trainer.task import Task
from planner.trainer.throughput import LOADER_WAIT, SAMPLES_PER_S, Throughput

log = logging.getLogger(__name__)

StopReason = Literal[
    "max_epochs", "max_steps", "max_time", "early_stopping", "end_of_data", "signal", "until_step"
]


@dataclass(frozen=True)
class FitResult:
    """How a run ended. `epochs` counts whole ones; `metrics` is the last validation, under flat names.

    `samples_per_s` and `loader_wait` are means since it started or resumed, or None if it only warmed up.
    """

    steps: int
    epochs: int
    metrics: dict[str, float]
    skipped_steps: int
    stopped_by: StopReason
    samples_per_s: float | None = field(default=None, compare=False)
    loader_wait: float | None = field(default=None, compare=False)

    @property
    def interrupted(self) -> bool:
        """Whether SIGTERM or Ctrl-C ended the run, which was saved and can be resumed."""
        return self.stopped_by == "signal"


class Epoch(NamedTuple):
    """An epoch of known length. Its counts are of all processes together."""

    samples: int
    step_size: int
    passes: int = 1  # over each sample, which counts towards the speed only once
    loader_workers: int | None = None  # if there is a loader

    def count_steps(self, start: int = 0) -> int:
        return math.ceil((self.samples - start) / self.step_size)


@dataclass
class TrainingState:
    """The counters and progress. It is stored in checkpoints, so a new field needs a default."""

    step: int = 0
    epoch: int = 0
    epoch_samples: int = 0
    epoch_done: bool = False
    lr: float = 0.0
    logged_step: int = 0
    validation_due: bool = False
    validated_step: int = 0
    metrics: dict[str, float] = field(default_factory=dict)
    best: float = math.inf
    validations_since_best: int = 0
    plateau_falls: int = 0

    @property
    def next_position(self) -> tuple[int, int]:
        """The epoch of the next step, and that epoch's samples before it."""
        return (self.epoch + 1, 0) if self.epoch_done else (self.epoch, self.epoch_samples)


class Training:
    """Each process has one. A loop calls `step` until there is a `stop_reason`, and decides only on the batches."""

    def __init__(
        self,
        job: Job,
        group: ProcessGroup,
        callbacks: RankCallbacks,
        output: OutputFolder,
        epoch: Epoch | None,
    ) -> None:
        self.task, self.config, self.seed = job.task, job.config, job.seed
        self.group, self.callbacks, self.output, self.epoch = group, callbacks, output, epoch
        has_val = "val" in job.data and job.config.limit_val_batches
        self.val = job.loader("val", group, callbacks) if has_val else None
        self.validates = self.val is not None or type(job.task).evaluate is not Task.evaluate
        self._check_validation()
        self.settings = describe_run(job.config, job.seed, group.size, epoch.samples if epoch else None)
        self.updater = OptimizerStep(job.task.model, job.config, group)
        self.settings |= self.updater.describe()
        self.step_log = StepLog(group, job.config.max_nonfinite_steps)
        # The first step compiles and starts the workers. A CUDA graph is recorded in the two after it.
        warm_up_steps = 3 if group.device.type == "cuda" and job.config.cuda_graphs else 1
        self.throughput = Throughput(group, warm_up_steps, epoch.loader_workers if epoch else None)
        self.state = TrainingState()
        self._restore()
        self.total_steps = self._count_total_steps()
        self._deadline = time.monotonic() + (job.config.max_time or math.inf)
        self._until_step = math.inf if job.until_step is None else job.until_step
        self._stopped_by: StopReason | None = None
        self._advance: Advance = lambda *_, **__: None
        self._note = ""

    def run(self, loop: Callable[["Training"], None]) -> FitResult:
        state = self.state
        if not self.task.model.training:  # else layers that the user froze stay frozen
            self.task.model.train()
        remaining = None if self.total_steps is None else max(self.total_steps - state.step, 0)
        with progress_on_main(self.group, "Training", remaining) as self._advance:
            try:
                if state.validation_due:
                    self._validate()
                while not (reason := self.stop_reason):
                    loop(self)
                if reason == "until_step":
                    self.save()
                elif state.validated_step < state.step:
                    self._log_recent()
                    self._validate()
            except Interrupted:
                reason = "signal"
                self.warn("Stopped at step %d and saved. Continue with trainer.resume=true.", state.step)
        self.average.swap()
        speed = self.throughput.overall()
        return FitResult(
            steps=state.step,
            epochs=state.epoch + state.epoch_done,
            metrics=state.metrics,
            skipped_steps=self.step_log.skipped_steps,
            stopped_by=reason,
            samples_per_s=speed.get(SAMPLES_PER_S),
            loader_wait=speed.get(LOADER_WAIT),
        )

    def step(self, batches: list[Any], more: bool) -> None:
        """Learns from this process's batches. `more` is whether it has further steps in this epoch."""
        state, config = self.state, self.config
        self.throughput.start()
        batch_logs = self._accumulate(batches)
        samples, any_more, signalled, late = self.group.sum_counts(
            sum(batch.size for batch in batch_logs),
            more,
            self.callbacks.should_stop(),
            time.monotonic() > self._deadline,
        )
        epoch, start = state.next_position
        if not (start or samples or any_more):
            self._end_of_data(epoch)
            return
        end = min(start + self.epoch.step_size, self.epoch.samples) if self.epoch else start + samples
        state.epoch, state.epoch_samples, state.epoch_done = epoch, end, not any_more
        self._update(samples, batch_logs)
        if late:
            self._stopped_by = "max_time"

        state.validation_due = self._validation_due()
        if state.validation_due or state.epoch_done or state.step % config.log_every_steps == 0:
            self._log_recent()
        if state.epoch_done:
            self.output.record(state.step, state.epoch, self.step_log.take_epoch())
        if signalled:
            self.interrupt()
        if state.validation_due:
            self._validate()
        elif config.checkpoint_every_steps and state.step % config.checkpoint_every_steps == 0:
            self.save()

    def interrupt(self) -> NoReturn:
        self.save()
        raise Interrupted

    def _accumulate(self, batches: list[Any]) -> list[BatchLog]:
        self.updater.start_step()
        batch_logs = []
        for batch in batches:
            step = run_step(self.task.training_step, batch, self.config, self.group.device)
            if step.size:
                batch_logs.append(BatchLog.of(step))
                self.updater.backward(step.loss, int(step.size))
        return batch_logs

    def _update(self, samples: int, batch_logs: list[BatchLog]) -> None:
        state, schedule = self.state, self.config.schedule
        factor = lr_factor(schedule, state.step, self.total_steps, state.epoch, state.plateau_falls)
        momentum = cycled_momentum(schedule, state.step, self.total_steps)
        state.lr = self.updater.peak_lr * factor
        state.step += 1
        self.throughput.count(samples / self.epoch.passes if self.epoch else samples)
        if samples:
            self.step_log.add(state.step, self.updater.finish_step(samples, state.lr, momentum), batch_logs)
            self.average.update(state.step)
        self._advance(1, note=f"epoch {state.epoch}{self._note}")

    def _log_recent(self) -> None:
        state = self.state
        if state.logged_step < state.step:
            state.logged_step = state.step
            record = self.step_log.take_recent(state.lr)
            speed = self.throughput.take_recent()
            self.output.record(state.step, state.epoch, record, speed)
            self._note = f", loss {record['train/loss']:.4g}"
            if speed:
                self._note += f", {speed[SAMPLES_PER_S]:,.0f} samples/s, loader wait {speed[LOADER_WAIT]:.0%}"

    def _validation_due(self) -> bool:
        state, config, interval = self.state, self.config, self.config.val_check_interval
        if (state.epoch + 1) % config.val_every_epochs:
            return False
        if isinstance(interval, int):
            return state.step % interval == 0 or (state.epoch_done and config.checkpoint_on == "epoch_end")
        if state.epoch_done or not self.epoch:
            return state.epoch_done
        steps = self.epoch.count_steps()
        done = steps - self.epoch.count_steps(state.epoch_samples)
        # The small term keeps rounding from hiding a boundary that a step lands on exactly.
        return int(done / (steps * interval) + 1e-9) > int((done - 1) / (steps * interval) + 1e-9)

    def _validate(self) -> None:
        state, config = self.state, self.config
        if self.validates:
            self.save(report=False)  # so that a failure or a signal during validation costs no training
            with separate_randomness(self.seed, self.group.rank), self.average.in_use():
                metrics = evaluate(self.task, self.val, "val", config, self.group, self._validating)
            if self.val is None and not metrics:  # the task's `evaluate` has nothing to give either
                self.validates = False
                self._check_validation()
        if self.validates:
            if config.monitor not in metrics:
                raise InputError(
                    f"trainer.monitor={config.monitor} is never logged. The names are: "
                    f"{', '.join(metrics) or 'none'}.{did_you_mean(config.monitor, metrics)} "
                    "The training so far is saved; correct the name and add trainer.resume=true."
                )
            state.metrics = metrics
            self.output.record(state.step, state.epoch, metrics)
            if self.group.is_main:
                log.info("Step %d: %s %.5g", state.step, config.monitor, metrics[config.monitor])
            # The extra validation at a limit must not change the course of a run that is later extended.
            if state.validation_due:
                self._track_progress(badness(metrics[config.monitor], config))
        state.validation_due, state.validated_step = False, state.step
        competes = state.epoch_done or config.checkpoint_on == "validation"
        self.save(compete=self.validates and competes)

    def _validating(self) -> bool:
        self._advance(0, note="validating")
        return self.callbacks.should_stop()

    def _track_progress(self, value: float) -> None:
        state = self.state
        if value < state.best - self.config.min_improvement:
            state.best, state.validations_since_best = value, 0
            return
        state.validations_since_best += 1
        if state.validations_since_best % self.config.schedule.patience == 0:
            state.plateau_falls += self.config.schedule.name == "plateau"

    @property
    def stop_reason(self) -> StopReason | None:
        state, config = self.state, self.config
        if state.validations_since_best >= (config.early_stopping_patience or math.inf):
            return "early_stopping"
        if state.step >= (config.max_steps or math.inf):
            return "max_steps"
        if state.epoch + state.epoch_done >= (config.epoch_limit or math.inf):
            return "max_epochs"
        return self._stopped_by or ("until_step" if state.step >= self._until_step else None)

    def _end_of_data(self, epoch: int) -> None:
        if not self.state.step:
            raise InputError("The train data gave no samples.")
        self.warn("The training stream gave nothing for epoch %d, so the run ends here.", epoch)
        self._stopped_by = "end_of_data"

    def _count_total_steps(self) -> int | None:
        state, config = self.state, self.config
        if not self.epoch or config.epoch_limit is None:
            return config.max_steps
        this_epoch = 0 if state.epoch_done else self.epoch.count_steps(state.epoch_samples)
        total = state.step + this_epoch + (config.epoch_limit - state.epoch - 1) * self.epoch.count_steps()
        return min(total, config.max_steps or total)

    def _check_validation(self) -> None:
        config = self.config
        if not self.validates and (config.early_stopping_patience or config.schedule.name == "plateau"):
            key = "early_stopping_patience" if config.early_stopping_patience else "schedule.name=plateau"
            raise InputError(f"trainer.{key} needs validation, and this run has none.")

    def save(self, compete: bool = False, report: bool = True) -> None:
        state, model = self.state, self.task.model
        self.step_log.read_back()
        self.throughput.pause()  # until the next step, so also for the validation or hook that follows
        metrics = state.metrics if state.validated_step == state.step else {}
        training = {  # earlier releases' checkpoints resume by these keys
            "settings": self.settings,
            "position": asdict(state),
            "updater": self.updater.state_dict(),
            "ledger": self.step_log.state_dict(),
            "random": self.group.all_gather(random_state()),
            "kept": self.task.kept and self.task.kept.state_dict(),
        }
        if not all(parameter.isfinite().all() for parameter in self.updater.parameters):
            raise FloatingPointError(f"The weights overflowed before step {state.step}, and were not saved.")
        with self.average.in_use() as unaveraged:
            checkpoint = make_checkpoint(model, self.task.metadata, state.step, state.epoch, metrics)
            checkpoint["training"] = training | {"unaveraged": unaveraged}
            last = self.output.save(checkpoint, compete)
        if report:
            self.callbacks.report({"step": state.step, "epoch": state.epoch, **state.metrics}, last)

    def _restore(self) -> None:
        group, model = self.group, self.task.model
        found = self.output.find_checkpoint(self.settings, self.callbacks)
        saved = None
        if found is None:
            group.broadcast_tensors([*model.parameters(), *model.buffers()])
        else:
            path, checkpoint = found
            load_weights(model, checkpoint["model"], path)
            saved = checkpoint["training"]
            if self.task.kept:
                load_weights(self.task.kept, saved["kept"], path)
            self.updater.load_state_dict(saved["updater"])
            self.step_log.load_state_dict(saved["ledger"])
            self.state = TrainingState(**saved["position"])
            is_as_long = saved["settings"]["samples an epoch"] == self.settings["samples an epoch"]
            if not (is_as_long or self.state.epoch_done):
                self.warn("The epoch's length changed, so epoch %d starts again.", self.state.epoch)
                self.state.epoch_samples = 0
        self.average = WeightAverage(model, self.config.ema)
        with torch.no_grad():
            for name, weight in (saved or {}).get("unaveraged", {}).items():
                model.get_parameter(name).copy_(weight)
        self.output.open(saved, self.state.step, self.settings)
        seed_generators(self.seed, group.rank, self.state.step, 1)
        if saved and len(saved["random"]) == group.size:
            set_random_state(saved["random"][group.rank])

    def warn(self, message: str, *arguments: Any) -> None:
        if self.group.is_main:
            log.warning(message, *arguments)
