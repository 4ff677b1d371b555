"""The training loop, as each process runs it."""

import logging
import math
import time
from contextlib import closing
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from planner.support.checkpoint_file import load_weights, make_checkpoint, plain_metadata
from planner.support.errors import InputError, did_you_mean
from planner.support.progress import Advance
from planner.trainer.checkpoints import badness
from planner.trainer.distributed import ProcessGroup
from planner.trainer.evaluation import Interrupted, evaluate, progress_on_main, run_step
from planner.trainer.feeds import SampleFeed
from planner.trainer.hook import Pause
from planner.trainer.job import Host, Job
from planner.trainer.loading import prefetched
from planner.trainer.optimization import Updater
from planner.trainer.output import Output
from planner.trainer.resume import describe_run
from planner.trainer.runtime import random_state, seed_generators, separate_randomness, set_random_state
from planner.trainer.schedule import NEEDS_LENGTH, cycled_momentum, rate_factor
from planner.trainer.step_log import Entry, StepLog
from planner.trainer.task import Task

log = logging.getLogger(__name__)

StopReason = Literal[
    "max_epochs", "max_steps", "max_time", "early_stopping", "end_of_data", "signal", "until_step"
]


@dataclass(frozen=True)
class FitResult:
    """How a run ended. `epochs` counts whole ones; `metrics` is the last validation, under flat names."""

    steps: int
    epochs: int
    metrics: dict[str, float]
    skipped_steps: int
    stopped_by: StopReason

    @property
    def interrupted(self) -> bool:
        """Whether SIGTERM or Ctrl-C ended the run, which was saved and can be resumed."""
        return self.stopped_by == "signal"


@dataclass
class Position:
    """Where a run stands. It is stored in checkpoints, so a new field needs a default."""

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


class Loop:
    def __init__(self, job: Job, group: ProcessGroup, host: Host, output: Output) -> None:
        self.task, self.config, self.seed = job.task, job.config, job.seed
        self.group, self.host, self.output, self.hook = group, host, output, job.hook
        self.train = job.feed("train", group, host)
        self.val = (
            job.feed("val", group, host) if "val" in job.data and job.config.limit_val_batches else None
        )
        self.validates = self.val is not None or type(job.task).evaluate is not Task.evaluate
        self._check_settings()
        self.epoch_length = self.train.length if isinstance(self.train, SampleFeed) else None
        self.settings = describe_run(job.config, job.seed, group.size, self.epoch_length)
        self.updater = Updater(job.task.model, job.config, group)
        self.step_log = StepLog(group, job.config.max_nonfinite_steps)
        self.at = Position()
        self._restore()
        self.total_steps = self._count_total_steps()
        self._deadline = time.monotonic() + (job.config.max_time or math.inf)
        self._until_step = math.inf if job.until_step is None else job.until_step
        self._halt: StopReason | None = None
        self._advance: Advance = lambda *_, **__: None
        self._note = ""

    def run(self) -> FitResult:
        at = self.at
        if not self.task.model.training:  # else layers that the user froze stay frozen
            self.task.model.train()
        remaining = None if self.total_steps is None else max(self.total_steps - at.step, 0)
        with progress_on_main(self.group, "Training", remaining) as self._advance:
            try:
                if at.validation_due:
                    self._validate()
                if not self._stop_reason():
                    self._run_hook()
                while not (reason := self._stop_reason()):
                    self._train_epoch()
                if reason == "until_step":
                    self._save(report=True)
                elif at.validated_step < at.step:
                    self._log_recent()
                    self._validate()
            except Interrupted:
                reason = "signal"
                self._say("Stopped at step %d and saved. Continue with trainer.resume=true.", at.step)
        return FitResult(at.step, at.epoch + at.epoch_done, at.metrics, self.step_log.skipped_steps, reason)

    def _train_epoch(self) -> None:
        at, config = self.at, self.config
        epoch, start = (at.epoch + 1, 0) if at.epoch_done else (at.epoch, at.epoch_samples)
        if start and self.epoch_length is None:
            self._say("A stream cannot seek, so epoch %d starts again from its beginning.", epoch)
            self.step_log.epoch.take()
            start = 0

        with closing(prefetched(self.train.steps(epoch, start), self.group.device)) as steps:
            for count, (batches, more) in enumerate(steps):
                entries = self._accumulate(batches)
                samples, any_more, signalled, late = self.group.sum_counts(
                    sum(entry.size for entry in entries),
                    more,
                    self.host.should_stop(),
                    time.monotonic() > self._deadline,
                )
                if not (count or samples or any_more or start):
                    self._end_of_data(epoch)
                    return
                if isinstance(self.train, SampleFeed):
                    start = min(start + self.train.step_size, self.train.length)
                else:
                    start += samples
                at.epoch, at.epoch_samples, at.epoch_done = epoch, start, not any_more
                self._update(samples, entries)
                if late:
                    self._halt = "max_time"

                at.validation_due = self._validation_due()
                if at.validation_due or at.epoch_done or at.step % config.log_every_steps == 0:
                    self._log_recent()
                if at.epoch_done:
                    self.output.record(at.step, at.epoch, self.step_log.take_epoch())
                if signalled:
                    self._save(report=True)
                    raise Interrupted
                if at.validation_due:
                    self._validate()
                elif config.checkpoint_every_steps and at.step % config.checkpoint_every_steps == 0:
                    self._save(report=True)
                if self._stop_reason():
                    return
                if self.hook and at.step in self.hook.steps:
                    self._save(report=True)
                    self._run_hook()
                    if isinstance(self.train, SampleFeed):
                        return  # the batches built ahead are of the data as it was
                if at.epoch_done:
                    return

    def _run_hook(self) -> None:
        if self.hook:
            with separate_randomness(self.group.device, self.seed, self.group.rank, self.at.step):
                self.hook(Pause(self.at.step, self.host.should_stop, self.group))
            if self.group.sum_counts(self.host.should_stop())[0]:
                self._save(report=True)
                raise Interrupted

    def _accumulate(self, batches: list[Any]) -> list[Entry]:
        self.updater.start_step()
        entries = []
        for batch in batches:
            step = run_step(self.task.training_step, batch, self.config, self.group.device)
            if step.size:
                entries.append(Entry.of(step))
                self.updater.backward(step.loss, int(step.size))
        return entries

    def _update(self, samples: int, entries: list[Entry]) -> None:
        at, schedule = self.at, self.config.schedule
        factor = rate_factor(schedule, at.step, self.total_steps, at.epoch, at.plateau_falls)
        momentum = cycled_momentum(schedule, at.step, self.total_steps)
        at.lr = self.config.optimizer.lr * factor
        at.step += 1
        if samples:
            self.step_log.add(at.step, self.updater.finish_step(samples, at.lr, momentum), entries)
        self._advance(1, note=f"epoch {at.epoch}{self._note}")

    def _log_recent(self) -> None:
        at = self.at
        if at.logged_step < at.step:
            at.logged_step = at.step
            record = self.step_log.take_recent(at.lr)
            self.output.record(at.step, at.epoch, record)
            self._note = f", loss {record['train/loss']:.4g}"

    def _validation_due(self) -> bool:
        at, config, interval = self.at, self.config, self.config.val_check_interval
        if (at.epoch + 1) % config.val_every_epochs:
            return False
        if isinstance(interval, int):
            return at.step % interval == 0 or (at.epoch_done and config.checkpoint_on == "epoch_end")
        if at.epoch_done or not isinstance(self.train, SampleFeed):
            return at.epoch_done
        steps = self.train.count_steps()
        done = steps - self.train.count_steps(at.epoch_samples)
        # The small term keeps rounding from hiding a boundary that a step lands on exactly.
        return int(done / (steps * interval) + 1e-9) > int((done - 1) / (steps * interval) + 1e-9)

    def _validate(self) -> None:
        at, config = self.at, self.config
        if self.validates:
            self._save()  # so that a failure or a signal during validation costs no training
            with separate_randomness(self.group.device, self.seed, self.group.rank):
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
            at.metrics = metrics
            self.output.record(at.step, at.epoch, metrics)
            self._say(
                "Step %d: %s %.5g", at.step, config.monitor, metrics[config.monitor], level=logging.INFO
            )
            # The extra validation at a limit must not change the course of a run that is later extended.
            if at.validation_due:
                self._track_progress(badness(metrics[config.monitor], config))
        at.validation_due, at.validated_step = False, at.step
        competes = at.epoch_done or config.checkpoint_on == "validation"
        self._save(compete=self.validates and competes, report=True)

    def _validating(self) -> bool:
        self._advance(0, note="validating")
        return self.host.should_stop()

    def _track_progress(self, value: float) -> None:
        at = self.at
        if value < at.best - self.config.min_improvement:
            at.best, at.validations_since_best = value, 0
            return
        at.validations_since_best += 1
        if at.validations_since_best % self.config.schedule.patience == 0:
            at.plateau_falls += self.config.schedule.name == "plateau"

    def _stop_reason(self) -> StopReason | None:
        at, config = self.at, self.config
        if at.validations_since_best >= (config.early_stopping_patience or math.inf):
            return "early_stopping"
        if at.step >= (config.max_steps or math.inf):
            return "max_steps"
        if at.epoch + at.epoch_done >= (config.epoch_limit or math.inf):
            return "max_epochs"
        return self._halt or ("until_step" if at.step >= self._until_step else None)

    def _end_of_data(self, epoch: int) -> None:
        if not self.at.step:
            raise InputError("The train data gave no samples.")
        self._say("The training stream gave nothing for epoch %d, so the run ends here.", epoch)
        self._halt = "end_of_data"

    def _count_total_steps(self) -> int | None:
        at, config = self.at, self.config
        if not isinstance(self.train, SampleFeed) or config.epoch_limit is None:
            return config.max_steps
        this_epoch = 0 if at.epoch_done else self.train.count_steps(at.epoch_samples)
        total = at.step + this_epoch + (config.epoch_limit - at.epoch - 1) * self.train.count_steps()
        return min(total, config.max_steps or total)

    def _check_settings(self) -> None:
        config, interval = self.config, self.config.val_check_interval
        if not isinstance(self.train, SampleFeed):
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
        at, model = self.at, self.task.model
        metrics = at.metrics if at.validated_step == at.step else {}
        checkpoint = make_checkpoint(model, self.task.metadata, at.step, at.epoch, metrics)
        checkpoint["training"] = {
            "settings": self.settings,
            "position": asdict(at),
            "updater": self.updater.state_dict(),
            "step_log": self.step_log.state_dict(),
            "random": self.group.all_gather(random_state(self.group.device)),
        }
        if not all(parameter.isfinite().all() for parameter in self.updater.parameters):
            raise FloatingPointError(f"The weights overflowed before step {at.step}, and were not saved.")
        last = self.output.save(checkpoint, compete)
        if report:
            self.host.report({"step": at.step, "epoch": at.epoch, **at.metrics}, last)

    def _restore(self) -> None:
        group, model = self.group, self.task.model
        found = self.output.find_checkpoint(self.settings, plain_metadata(self.task.metadata), self.host)
        state = None
        if found is None:
            group.broadcast_tensors([*model.parameters(), *model.buffers()])
        else:
            path, checkpoint = found
            load_weights(model, checkpoint["model"], path)
            state = checkpoint["training"]
            self.updater.load_state_dict(state["updater"])
            self.step_log.load_state_dict(state["step_log"])
            self.at = Position(**state["position"])
            if state["settings"]["samples an epoch"] != self.epoch_length and not self.at.epoch_done:
                self._say("The epoch's length changed, so epoch %d starts again.", self.at.epoch)
                self.at.epoch_samples = 0
        self.output.open(state, self.at.step)
        seed_generators(self.seed, group.rank, self.at.step, 1)
        if state and len(state["random"]) == group.size:
            set_random_state(state["random"][group.rank], group.device)

    def _say(self, message: str, *arguments: Any, level: int = logging.WARNING) -> None:
        if self.group.is_main:
            log.log(level, message, *arguments)
