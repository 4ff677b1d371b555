"""The public entry point, which decides where a run's processes come from."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

import torch

from planner.support.checkpoint_file import load_checkpoint, load_weights
from planner.support.errors import InputError
from planner.support.gpus import local_gpus, ray_gpus
from planner.support.launcher import is_requeued, launched
from planner.support.randomness import separate_randomness
from planner.support.signals import stop_requests
from planner.support.validation import NonNegativeInt, check
from planner.trainer.checkpoints import LAST
from planner.trainer.compiling import compiled
from planner.trainer.config import TrainerConfig
from planner.trainer.data_loaders import Split, is_samples
from planner.trainer.devices import log_device, uses_cuda
from planner.trainer.distributed import ProcessGroup, in_process_group, join_group
from planner.trainer.evaluation import Interrupted, evaluate, progress_on_main
from planner.trainer.job import Job, RankCallbacks
from planner.trainer.launch import Work, launch
from planner.trainer.loggers import Logger, MetricsLog
from planner.trainer.loop import epoch_of, train_on
from planner.trainer.named_loggers import logger_factory, open_loggers
from planner.trainer.output import OutputFolder, make_output_dir
from planner.trainer.ray_train import inside_ray_train, launch_on_ray, ray_callbacks
from planner.trainer.resume import describe_run
from planner.trainer.runtime import kernel_settings
from planner.trainer.task import Data, Hook, Task
from planner.trainer.training import Epoch, FitResult, Training

T = TypeVar("T")
AnyTask = TypeVar("AnyTask", bound=Task)


class Trainer:
    """Trains and tests tasks, writing metrics and checkpoints under `output_dir`.

    With `devices` above 1 it starts that many processes, and with `executor="ray"` that many Ray Train
    workers: on the cluster at `ray_address`, or else on a private local Ray. Under torchrun or srun, or inside
    a Ray Train function, it joins the processes that are already there.
    """

    def __init__(
        self,
        config: TrainerConfig,
        output_dir: str | Path,
        seed: int = 0,
        *,
        loggers: Sequence[Logger] = (),
        executor: Literal["local", "ray"] = "local",
        ray_address: str | None = None,
    ) -> None:
        check(NonNegativeInt, "seed", seed)
        check(Literal["local", "ray"], "executor", executor)
        for name in config.loggers:
            logger_factory(name)  # to refuse a bad one before any work
        self.config, self.output_dir = config, Path(output_dir).expanduser()
        self._seed, self._loggers = int(seed), tuple(loggers)
        self._executor, self._ray_address = executor, ray_address

    def fit(
        self,
        task: Task,
        train: Data,
        val: Data | None = None,
        *,
        until_step: int | None = None,
        hook: Hook | None = None,
    ) -> FitResult:
        """Train until a limit or a signal. Afterwards `task.model` has the last weights, or their average.

        `until_step` saves and returns there without validating, for the run to be resumed. A `hook` runs
        between steps instead, with no need to resume.
        """
        data: dict[Split, Data] = {"train": train} if val is None else {"train": train, "val": val}
        return self._train(_fit, task, data, until_step=until_step, hook=hook)

    def fit_loop(self, task: AnyTask, loop: Callable[[AnyTask, Training], None], epoch: Epoch) -> FitResult:
        """As `fit`, for a task that makes its own batches. Each process runs `loop` with its copy of the task."""
        return self._train(partial(_fit_loop, loop, epoch), task, {})

    def _train(self, work: Work[FitResult], task: Task, data: dict[Split, Data], **options: Any) -> FitResult:
        result = self._run(work, task, data, **options)
        if self._starts_processes():
            _load(task, self.output_dir / "checkpoints" / LAST)
        return result

    def test(self, task: Task, data: Data, checkpoint: str | Path | None = None) -> dict[str, float]:
        """Measure the model, with a checkpoint's weights if one is given. Names start with `test/`."""
        path = None if checkpoint is None else Path(checkpoint).expanduser().absolute()
        if path and self._starts_processes():
            _load(task, path)  # to refuse a bad file before any process starts
        if (metrics := self._run(partial(_test, checkpoint=path), task, {"test": data})) is None:
            raise KeyboardInterrupt
        return metrics

    @contextmanager
    def preparing(self) -> Iterator[ProcessGroup]:
        """The processes that are there before the run starts. It first makes sure that the run has its devices."""
        if self._starts_processes():
            self._uses_cuda()
            yield ProcessGroup(torch.device("cpu"))
        else:
            with self._joined() as group:
                yield group

    def _starts_processes(self) -> bool:
        joins = in_process_group() or launched()
        return not joins and (self._executor == "ray" or self.config.devices > 1)

    def _uses_cuda(self) -> bool:
        """Whether the processes that this trainer starts will."""
        config = self.config
        if self._executor == "ray" and config.accelerator != "cpu":
            return uses_cuda(config, ray_gpus(self._ray_address), config.devices, "the Ray cluster")
        return uses_cuda(config, local_gpus(), config.devices)

    @contextmanager
    def _joined(self) -> Iterator[ProcessGroup]:
        with join_group(self.config) as group:
            if self.config.devices not in (1, group.size, group.local_size()):
                raise InputError(
                    f"trainer.devices={self.config.devices}, but the launcher started {group.size} processes."
                )
            yield group

    def _run(self, work: Work[T], task: Task, data: dict[Split, Data], **options: Any) -> T:
        config = replace(self.config, resume=True) if is_requeued() else self.config
        job = Job(config, self.output_dir, self._seed, self._loggers, task, data, **options)
        if self._starts_processes():
            job = replace(job, data={split: self._sharded(each, split) for split, each in data.items()})
            log_device(config, on_cuda := self._uses_cuda(), config.devices)
            if self._executor == "ray":
                return launch_on_ray(work, job, self._ray_address, on_cuda)
            return launch(work, job)
        with stop_requests() as should_stop, self._joined() as group:
            if group.is_main:
                log_device(config, group.device.type == "cuda", group.size)
            return work(
                job, group, ray_callbacks(should_stop) if inside_ray_train() else RankCallbacks(should_stop)
            )

    def _sharded(self, data: Data, split: Split) -> Data:
        """A copy of one stream in every process would count each sample several times."""
        if is_samples(data) or not isinstance(data, Iterable) or self.config.devices == 1:
            return data
        if isinstance(data, list | tuple):
            return partial(_shard, data)
        raise InputError(
            f"trainer.devices={self.config.devices} cannot share out the {split} stream. Give Samples, a "
            "list of batches, or a function from (rank, process count) to that rank's batches."
        )


def _shard(batches: Sequence[Any], rank: int, processes: int) -> Sequence[Any]:
    return batches[rank::processes]


def _load(task: Task, path: Path) -> tuple[int, int]:
    checkpoint = load_checkpoint(path)
    load_weights(task.model, checkpoint["model"], path)
    return checkpoint["step"], checkpoint["epoch"]


@contextmanager
def _model_ready(job: Job, group: ProcessGroup) -> Iterator[None]:
    job.task.model.to(group.device)
    try:
        with (
            kernel_settings(job.config, group.device),
            compiled(job.task, job.config.cuda_graphs and group.device.type == "cuda")
            if job.config.compile
            else nullcontext(),
        ):
            yield
    finally:
        job.task.model.zero_grad()


def _fit(job: Job, group: ProcessGroup, callbacks: RankCallbacks) -> FitResult:
    with _model_ready(job, group), OutputFolder(job, group) as output:
        loader = job.loader("train", group, callbacks)
        training = Training(job, group, callbacks, output, epoch_of(loader))
        return training.run(partial(train_on, loader, job.hook))


def _fit_loop(
    loop: Callable[[Any, Training], None],
    epoch: Epoch,
    job: Job,
    group: ProcessGroup,
    callbacks: RankCallbacks,
) -> FitResult:
    with _model_ready(job, group), OutputFolder(job, group) as output:
        return Training(job, group, callbacks, output, epoch).run(partial(loop, job.task))


def _test(
    job: Job, group: ProcessGroup, callbacks: RankCallbacks, checkpoint: Path | None
) -> dict[str, float] | None:
    task, loader = job.task, job.loader("test", group, callbacks)
    step = epoch = 0
    if group.is_main:
        make_output_dir(job.output_dir)
        if checkpoint:
            step, epoch = _load(task, checkpoint)
    with (
        _model_ready(job, group),
        separate_randomness(job.seed, group.rank),
        progress_on_main(group, "Testing", loader.count_steps()) as advance,
    ):

        def on_step() -> bool:
            advance(1)
            return callbacks.should_stop()

        group.barrier()
        group.broadcast_tensors([*task.model.parameters(), *task.model.buffers()])
        try:
            metrics = evaluate(task, loader, "test", job.config, group, on_step)
        except Interrupted:
            return None
    if group.is_main:
        _record_test(job, group, step, epoch, metrics)
    callbacks.report(metrics, None)
    return metrics


def _record_test(job: Job, group: ProcessGroup, step: int, epoch: int, metrics: dict[str, float]) -> None:
    with closing(MetricsLog(job.output_dir / "test-metrics.jsonl", job.loggers, None, step)) as history:
        history.write(step, epoch, metrics)
    with ExitStack() as stack:  # afterwards, so that a service that cannot be reached costs no result
        for logger in open_loggers(
            job, describe_run(job.config, job.seed, group.size, None), {}, stack
        ).values():
            logger.log(step, dict(metrics))
