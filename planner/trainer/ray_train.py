"""Running inside Ray Train, and starting it. Ray is imported only when it is in use."""

import logging
import pickle
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import torch

from planner.support.environment import environment
from planner.support.errors import InputError
from planner.support.files import atomic_write
from planner.support.processes import RemoteFailure
from planner.support.ray_cluster import ray_session
from planner.support.signals import stop_requests
from planner.support.workers import usable_cores
from planner.trainer.checkpoints import LAST
from planner.trainer.distributed import join_group
from planner.trainer.job import Job, RankCallbacks
from planner.trainer.launch import Work
from planner.trainer.loading import Steps, pinned_for
from planner.trainer.output import make_output_dir
from planner.trainer.sampling import BatchPlan

T = TypeVar("T")

_STEPS_A_BLOCK = 8


def inside_ray_train() -> bool:
    if (train := sys.modules.get("ray.train")) is None:
        return False
    try:
        return train.get_context().get_world_size() is not None
    except RuntimeError:
        return False


def ray_callbacks(should_stop: Callable[[], bool]) -> RankCallbacks:
    """The host for a worker of the user's own TorchTrainer."""
    return RankCallbacks(should_stop, report=_report, restore=_restore)


def _report(metrics: Mapping[str, float], last: Path | None) -> None:
    import ray.train

    if last is None:
        ray.train.report(dict(metrics))
        return
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(last, folder)
        ray.train.report(dict(metrics), ray.train.Checkpoint.from_directory(folder))


def _restore(last: Path) -> None:
    """Fetch Ray's latest checkpoint, for a worker that restarts on a machine with an empty folder."""
    import ray.train

    if checkpoint := ray.train.get_checkpoint():
        with checkpoint.as_directory() as folder, atomic_write(last) as file:
            file.write(Path(folder, LAST).read_bytes())


def launch_on_ray(work: Work[T], job: Job, address: str | None, on_cuda: bool) -> T:
    """Run `work` on `devices` Ray Train workers and return rank 0's result, or raise the first error."""
    config = job.config
    job = replace(job, output_dir=make_output_dir(job.output_dir.resolve()))
    needed = config.devices * (1 + (config.loader_workers or 1))
    slots = max(needed, usable_cores())  # a hook may use the rest
    with (
        ray_session(address, slots),
        tempfile.TemporaryDirectory(prefix=".ray-", dir=job.output_dir) as scratch,
        environment({"RAY_CHDIR_TO_TRIAL_DIR": "0"}),  # the data may hold relative paths
        stop_requests() as should_stop,
    ):
        import ray
        from ray.train import CheckpointConfig, LoggingConfig, RunConfig, ScalingConfig
        from ray.train.torch import TorchTrainer

        level = logging.getLogger("planner.trainer").getEffectiveLevel()
        worker: Any = partial(_run_worker, work, ray.put(job), Path(scratch), level)
        trainer: Any = TorchTrainer(
            worker,
            scaling_config=ScalingConfig(num_workers=config.devices, use_gpu=on_cuda),
            run_config=RunConfig(
                storage_path=scratch,
                checkpoint_config=CheckpointConfig(num_to_keep=1),
                logging_config=LoggingConfig("WARNING"),  # type: ignore[call-arg]
            ),
        )
        # On the main thread, Ray would answer Ctrl-C by killing the workers before they have saved.
        fit = _in_background(trainer.fit)
        while not wait([fit], timeout=0.1).done:
            if should_stop():
                Path(scratch, "stop").touch()
        end = fit.result().return_value
    if isinstance(end, RemoteFailure):
        raise end.exception()
    return end


def _in_background(function: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _run_worker(work: Work[T], job_reference: Any, scratch: Path, level: int) -> T | RemoteFailure:
    import ray.data

    logging.getLogger("planner").setLevel(level)
    logging.getLogger("ray.data").setLevel(logging.WARNING)
    job = ray.get(job_reference)
    try:
        with join_group(job.config) as group:
            if not scratch.is_dir():
                raise InputError(f"output_dir={job.output_dir} must be on storage that all Ray nodes share.")
            host = ray_callbacks((scratch / "stop").exists)
            return work(job, group, replace(host, load=_load_with_ray_data))
    except InputError as error:
        return RemoteFailure(error, "")


def _load_with_ray_data(plan: BatchPlan, workers: int, device: torch.device) -> Steps:
    """Build this worker's shard as a Ray Data pipeline of its own.

    Ray's split of one shared dataset drops rows to make shards equal, and deals them by arrival.
    A pipeline over this rank's plan gives the very batches of a local run, and can start mid-epoch.
    """
    import ray.data

    blocks = [{"first": first} for first in range(0, len(plan), _STEPS_A_BLOCK)]
    shard: Any = ray.data.from_items(blocks, override_num_blocks=len(blocks))
    shard.context.execution_options.preserve_order = True
    shard.context.enable_progress_bars = False
    shard = shard.map_batches(
        _build_steps,
        fn_args=(ray.put(plan),),
        batch_size=None,
        compute=ray.data.TaskPoolStrategy(size=max(workers, 1)),
    )
    for block in shard.iter_batches(batch_size=None, batch_format="pyarrow"):
        for data in block["step"].to_pylist():
            step = pickle.loads(data)
            if isinstance(step, InputError):
                raise step
            yield pinned_for(device, step)


def _build_steps(block: Mapping[str, Any], plan: Any) -> pa.Table:
    import ray

    plan = ray.get(plan) if isinstance(plan, ray.ObjectRef) else plan
    steps = [step for first in block["first"] for step in range(first, first + _STEPS_A_BLOCK)]
    built = [pickle.dumps(_step_or_error(plan, step)) for step in steps if step < len(plan)]
    return pa.table({"step": pa.array(built, pa.large_binary())})


def _step_or_error(plan: BatchPlan, step: int) -> list[Any] | InputError:
    try:
        return plan[step]
    except InputError as error:
        return error  # if raised, Ray Data would bury its message in a traceback
