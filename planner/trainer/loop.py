"""The training loop, as each process runs it."""

import logging
import math
import time
from contextlib import closing
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from planner.support.checkpoint_file import load_weights, make_checkpoint
from planner.support.errors import InputError, did_you_mean
from planner.support.progress import Advance
from planner.support.randomness import random_state, seed_generators, separate_randomness, set_random_state
from planner.trainer.checkpoints import badness
from planner.trainer.data_loaders import SampleLoader
from planner.trainer.distributed import ProcessGroup
from planner.trainer.evaluation import Interrupted, evaluate, progress_on_main, run_step
from planner.trainer.hook import Pause
from planner.trainer.job import Job, RankCallbacks
from planner.trainer.loading import prefetched
from planner.trainer.optimization import OptimizerStep
from planner.trainer.output import OutputFolder
from planner.trainer.resume import describe_run
from planner.trainer.schedule import NEEDS_LENGTH, cycled_momentum, lr_factor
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


@dataclass
class TrainingState:
    """The loop's counters and progress. It is stored in checkpoints, so a new field needs a default."""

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


class TrainingLoop:
    def __init__(self, job: Job, group: ProcessGroup, callbacks: RankCallbacks, output: OutputFolder) -> None:
        self.task, self.config, self.seed = job.task, job.config, job.seed
        self.group, self.callbacks, self.output, self.hook = group, callbacks, output, job.hook
        self.train = job.loader("train", group, callbacks)
        has_val = "val" in job.data and job.config.limit_val_batches
        self.val = job.loader("val", group, callbacks) if has_val else None
        self.validates = self.val is not None or type(job.task).evaluate is not Task.evaluate
        self._check_settings()
        self.epoch_length = self.train.length if isinstance(self.train, SampleLoader) else None
        self.settings = describe_run(job.config, job.seed, group.size, self.epoch_length)
        self.updater = OptimizerStep(job.task.model, job.config, group)
        self.settings |= self.updater.describe()
        self.step_log = StepLog(group, job.config.max_nonfinite_steps)
        self.throughput = self._make_throughput()
        self.state = TrainingState()
        self._restore()
        self.total_steps = self._count_total_steps()
        self._deadline = time.monotonic() + (job.config.max_time or math.inf)
        self._until_step = math.inf if job.until_step is None else job.until_step
        self._stopped_by: StopReason | None = None
        self._advance: Advance = lambda *_, **__: None
        self._note = ""

    def run(self) -> FitResult:
        state = self.state
        if not self.task.model.training:  # else layers that the user froze stay frozen
            self.task.model.train()
        remaining = None if self.total_steps is None else max(self.total_steps - state.step, 0)
        with progress_on_main(self.group, "Training", remaining) as self._advance:
            try:
                if state.validation_due:
                    self._validate()
                if not self._stop_reason():
                    self._run_hook()
                while not (reason := self._stop_reason()):
                    self._train_epoch()
                if reason == "until_step":
                    self._save(report=True)
                elif state.validated_step < state.step:
                    self._log_recent()
                    self._validate()
            except Interrupted:
                reason = "signal"
                self._warn("Stopped at step %d and saved. Continue with trainer.resume=true.", state.step)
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

    def _make_throughput(self) -> Throughput:
        config, on_cuda = self.config, self.group.device.type == "cuda"
        # The first step compiles and starts the workers. A CUDA graph is recorded in the two after it.
        warm_up_steps = 3 if on_cuda and config.cuda_graphs else 1
        workers = self.train.workers if isinstance(self.train, SampleLoader) else None
        return Throughput(self.group, warm_up_steps, workers)

    def _train_epoch(self) -> None:
        state, config = self.state, self.config
        epoch, start = (state.epoch + 1, 0) if state.epoch_done else (state.epoch, state.epoch_samples)
        if start and self.epoch_length is None:
            self._warn("A stream cannot seek, so epoch %d starts again from its beginning.", epoch)
            self.step_log.epoch.take()
            start = 0

        with closing(prefetched(self.train.steps(epoch, start), self.group.device)) as steps:
            for count, (batches, more) in enumerate(self.throughput.timed(steps)):
                batch_logs = self._accumulate(batches)
                samples, any_more, signalled, late = self.group.sum_counts(
                    sum(batch.size for batch in batch_logs),
                    more,
                    self.callbacks.should_stop(),
                    time.monotonic() > self._deadline,
                )
                if not (count or samples or any_more or start):
                    self._end_of_data(epoch)
                    return
                if isinstance(self.train, SampleLoader):
                    start = min(start + self.train.step_size, self.train.length)
                else:
                    start += samples
                state.epoch, state.epoch_samples, state.epoch_done = epoch, start, not any_more
                self._update(samples, batch_logs)
                if late:
                    self._stopped_by = "max_time"

                state.validation_due = self._validation_due()
                if state.validation_due or state.epoch_done or state.step % config.log_every_steps == 0:
                    self._log_recent()
                if state.epoch_done:
                    self.output.record(state.step, state.epoch, self.step_log.take_epoch())
                if signalled:
                    self._save(report=True)
                    raise Interrupted
                if state.validation_due:
                    self._validate()
                elif config.checkpoint_every_steps and state.step % config.checkpoint_every_steps == 0:
                    self._save(report=True)
                if self._stop_reason():
                    return
                if self.hook and state.step in self.hook.steps:
                    self._save(report=True)
                    self._run_hook()
                    if isinstance(self.train, SampleLoader):
                        return  # the batches built ahead are of the data as it was
                if state.epoch_done:
                    return

    def _run_hook(self) -> None:
        if self.hook:
            if self.task._passes:
                self.throughput.start()
            with separate_randomness(self.seed, self.group.rank, self.state.step):
                self.hook(Pause(self.state.step, self.callbacks.should_stop, self.group))
            if self.group.sum_counts(self.callbacks.should_stop())[0]:
                self._save(report=True)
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
        self.throughput.count(samples / (self.task._passes or 1))
        if samples:
            self.step_log.add(state.step, self.updater.finish_step(samples, state.lr, momentum), batch_logs)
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
        if state.epoch_done or not isinstance(self.train, SampleLoader):
            return state.epoch_done
        steps = self.train.count_steps()
        done = steps - self.train.count_steps(state.epoch_samples)
        # The small term keeps rounding from hiding a boundary that a step lands on exactly.
        return int(done / (steps * interval) + 1e-9) > int((done - 1) / (steps * interval) + 1e-9)

    def _validate(self) -> None:
        state, config = self.state, self.config
        if self.validates:
            self._save()  # so that a failure or a signal during validation costs no training
            with separate_randomness(self.seed, self.group.rank):
                metrics = evaluate(self.task, self.val, "val", config, self.group, self._validating)
            if self.val is None and not metrics:  # the task's `evaluate` has nothing to give either
                self.validates = False
                self._check_settings()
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
        self._save(compete=self.validates and competes, report=True)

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

    def _stop_reason(self) -> StopReason | None:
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
        self._warn("The training stream gave nothing for epoch %d, so the run ends here.", epoch)
        self._stopped_by = "end_of_data"

    def _count_total_steps(self) -> int | None:
        state, config = self.state, self.config
        if not isinstance(self.train, SampleLoader) or config.epoch_limit is None:
            return config.max_steps
        this_epoch = 0 if state.epoch_done else self.train.count_steps(state.epoch_samples)
        total = state.step + this_epoch + (config.epoch_limit - state.epoch - 1) * self.train.count_steps()
        return min(total, config.max_steps or total)

    def _check_settings(self) -> None:
        config, interval = self.config, self.config.val_check_interval
        if not isinstance(self.train, SampleLoader):
            if config.schedule.name in NEEDS_LENGTH and config.max_steps is None:
                raise InputError(
                    f"trainer.schedule.name={config.schedule.name} needs the run's length, and a stream "
                    "has none. Set trainer.max_steps."
                )
            if isinstance(interval, float) and interval < 1:
                raise InputError(
                    f"trainer.val_check_interval={interval} is a share of an epoch, but a stream has no "
                    "length. Give a number of steps."
                )
        if not self.validates and (config.early_stopping_patience or config.schedule.name == "plateau"):
            key = "early_stopping_patience" if config.early_stopping_patience else "schedule.name=plateau"
            raise InputError(f"trainer.{key} needs validation, and this run has none.")

    def _save(self, compete: bool = False, report: bool = False) -> None:
        state, model = self.state, self.task.model
        self.step_log.read_back()
        self.throughput.pause()  # until the next step, so also for the validation or hook that follows
        metrics = state.metrics if state.validated_step == state.step else {}
        checkpoint = make_checkpoint(model, self.task.metadata, state.step, state.epoch, metrics)
        checkpoint["training"] = {  # earlier releases' checkpoints resume by these keys
            "settings": self.settings,
            "position": asdict(state),
            "updater": self.updater.state_dict(),
            "ledger": self.step_log.state_dict(),
            "random": self.group.all_gather(random_state()),
        }
        if not all(parameter.isfinite().all() for parameter in self.updater.parameters):
            raise FloatingPointError(f"The weights overflowed before step {state.step}, and were not saved.")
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
            self.updater.load_state_dict(saved["updater"])
            self.step_log.load_state_dict(saved["ledger"])
            self.state = TrainingState(**saved["position"])
            if saved["settings"]["samples an epoch"] != self.epoch_length and not self.state.epoch_done:
                self._warn("The epoch's length changed, so epoch %d starts again.", self.state.epoch)
                self.state.epoch_samples = 0
        self.output.open(saved, self.state.step, self.settings)
        seed_generators(self.seed, group.rank, self.state.step, 1)
        if saved and len(saved["random"]) == group.size:
            set_random_state(saved["random"][group.rank])

    def _warn(self, message: str, *arguments: Any) -> None:
        if self.group.is_main:
            log.warning(message, *arguments)
