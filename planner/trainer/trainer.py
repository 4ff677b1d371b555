"""The public entry point, which decides where a run's processes come from."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

from planner.support.errors import InputError
from planner.trainer.checkpoints import LAST, load_checkpoint, load_weights
from planner.trainer.config import TrainerConfig
from planner.trainer.distributed import Team, in_process_group, join_team, under_torchrun
from planner.trainer.evaluation import Interrupted, evaluate, progress_on_main
from planner.trainer.feeds import Split, is_samples
from planner.trainer.job import Host, Job
from planner.trainer.launch import Work, launch
from planner.trainer.loggers import History, Logger
from planner.trainer.loop import FitResult, Loop
from planner.trainer.output import Output, make_output_dir
from planner.trainer.ray_train import inside_ray_train, launch_on_ray, ray_host
from planner.trainer.runtime import kernel_settings, separate_randomness
from planner.trainer.signals import stop_requests
from planner.trainer.task import Data, Task

T = TypeVar("T")


class Trainer:
    """Trains and tests tasks, writing metrics and checkpoints under `output_dir`.

    With `devices` above 1 it starts that many processes, and with `executor="ray"` that many Ray Train
    workers: on the cluster at `ray_address`, or else on a private local Ray. Under torchrun, or inside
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
        if not isinstance(seed, int) or seed < 0:
            raise InputError(f"seed={seed!r}: must be a whole number, 0 or more.")
        if executor not in ("local", "ray"):
            raise InputError(f"executor={executor!r}: must be local or ray.")
        self.config, self.output_dir = config, Path(output_dir).expanduser()
        self._seed, self._loggers = seed, tuple(loggers)
        self._executor, self._ray_address = executor, ray_address

    def fit(
        self, task: Task, train: Data, val: Data | None = None, *, until_step: int | None = None
    ) -> FitResult:
        """Train until a limit or a signal. Afterwards `task.model` has the last weights.

        `until_step` saves and returns there without validating, for the run to be resumed.
        """
        data: dict[Split, Data] = {"train": train} if val is None else {"train": train, "val": val}
        result = self._run(_fit, task, data, until_step)
        if self._starts_processes():
            _load(task, self.output_dir / "checkpoints" / LAST)
        return result

    def test(self, task: Task, data: Data, checkpoint: str | Path | None = None) -> dict[str, float]:
        """Measure the model, with a checkpoint's weights if one is given. Names start with `test/`."""
        path = None if checkpoint is None else Path(checkpoint).expanduser().absolute()
        if path and self._starts_processes():
            _load(task, path)  # to refuse a bad file before any process starts
        work = partial(_test, checkpoint=path)
        if (metrics := self._run(work, task, {"test": data})) is None:
            raise KeyboardInterrupt
        return metrics

    def _starts_processes(self) -> bool:
        joins = in_process_group() or under_torchrun()
        return not joins and (self._executor == "ray" or self.config.devices > 1)

    def _run(self, work: Work[T], task: Task, data: dict[Split, Data], until_step: int | None = None) -> T:
        job = Job(self.config, self.output_dir, self._seed, self._loggers, task, data, until_step)
        if self._starts_processes():
            job = replace(job, data={split: self._shared_out(each, split) for split, each in data.items()})
            return (
                launch_on_ray(work, job, self._ray_address) if self._executor == "ray" else launch(work, job)
            )
        with stop_requests() as should_stop, join_team(self.config.accelerator) as team:
            if self.config.devices not in (1, team.size, int(os.environ.get("LOCAL_WORLD_SIZE", 1))):
                raise InputError(
                    f"trainer.devices={self.config.devices}, but the launcher started {team.size} processes."
                )
            return work(job, team, ray_host(should_stop) if inside_ray_train() else Host(should_stop))

    def _shared_out(self, data: Data, split: Split) -> Data:
        """A copy of one stream in every process would count each sample several times."""
        if is_samples(data) or not isinstance(data, Iterable) or self.config.devices == 1:
            return data
        if isinstance(data, list | tuple):
            return partial(_deal, data)
        raise InputError(
            f"trainer.devices={self.config.devices} cannot share out the {split} stream. Give Samples, a "
            "list of batches, or a function from (rank, process count) to that rank's batches."
        )


def _deal(batches: Sequence[Any], rank: int, processes: int) -> Sequence[Any]:
    return batches[rank::processes]


def _load(task: Task, path: Path) -> tuple[int, int]:
    checkpoint = load_checkpoint(path)
    load_weights(task.model, checkpoint["model"], path)
    return checkpoint["step"], checkpoint["epoch"]


@contextmanager
def _model_ready(job: Job, team: Team) -> Iterator[None]:
    job.task.model.to(team.device)
    if job.config.compile:
        job.task.model.compile(dynamic=True)  # in place, so that the weights keep their names
    try:
        with kernel_settings(job.config, team.device):
            yield
    finally:
        job.task.model.zero_grad()


def _fit(job: Job, team: Team, host: Host) -> FitResult:
    with _model_ready(job, team), Output(job, team) as output:
        return Loop(job, team, host, output).run()


def _test(job: Job, team: Team, host: Host, checkpoint: Path | None) -> dict[str, float] | None:
    task, feed = job.task, job.feed("test", team, host)
    step = epoch = 0
    if team.is_main:
        make_output_dir(job.output_dir)
        if checkpoint:
            step, epoch = _load(task, checkpoint)
    with (
        _model_ready(job, team),
        separate_randomness(team.device, job.seed, team.rank),
        progress_on_main(team, "Testing", feed.count_steps()) as advance,
    ):

        def on_step() -> bool:
            advance(1)
            return host.should_stop()

        team.tally()
        team.copy_from_main([*task.model.parameters(), *task.model.buffers()])
        try:
            metrics = evaluate(task, feed, "test", job.config, team, on_step)
        except Interrupted:
            return None
    if team.is_main:
        with closing(History(job.output_dir / "test-metrics.jsonl", job.loggers, None, step)) as history:
            history.write(step, epoch, metrics)
    host.report(metrics, None)
    return metrics
