"""The default model on GPUs, by the wall clock."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, nullcontext
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.parallel import DistributedDataParallel

from benchmarks.bench import Bench, spread_tokens
from benchmarks.meters import wall_seconds, warm_median
from benchmarks.simulation import simulate_anew, untrained_planner
from benchmarks.table import Row, figure, gain
from benchmarks.training import Stepper, loader_plan
from planner import Cache, LaneGCN, SceneGraph
from planner.datasets.selection.select import Needs
from planner.evaluation.run_planner import LOCKSTEP
from planner.support.gpus import local_gpus
from planner.support.workers import usable_cores
from planner.trainer import TrainerConfig
from planner.trainer.compiling import compiled
from planner.trainer.distributed import ProcessGroup
from planner.trainer.job import Job, RankCallbacks
from planner.trainer.launch import launch
from planner.trainer.loading import load_locally, prefetched
from planner.trainer.runtime import autocast, kernel_settings

_BATCHES = 8
_LARGER_BATCH = 8  # times `--batch-size`
_LOADER_WORKERS = 6  # as in recipe=nuplan


def cuda(bench: Bench) -> Iterator[Row]:
    if not (gpus := local_gpus()):
        yield Row("CUDA", "not run: there is no GPU")
        return
    size = _LARGER_BATCH * bench.batch_size
    config = TrainerConfig(precision="bf16", batch_size=size, accelerator="cuda", devices=gpus)
    for compile in (False, True):
        work = f"training on {torch.cuda.get_device_name()}, bf16, batch {size}{', compiled' * compile}"
        yield from throughput(work, bench, config, torch.device("cuda"), compile)
    if gpus > 1:
        yield exchange(bench, config)

    tokens = spread_tokens(bench.ordinary, LOCKSTEP, Needs.simulation())
    planners = untrained_planner(bench, "cuda"), untrained_planner(bench, "cpu")
    runs = (partial(simulate_anew, bench, planner, "nonreactive", tokens) for planner in planners)
    on_gpu, on_cpu = (1e3 * warm_median(run, bench.repeats, wall_seconds) / len(tokens) for run in runs)
    yield gain(f"`ml` on the GPU against one core, a scenario of {len(tokens)}", "ms", on_gpu, on_cpu)


def throughput(
    work: str, bench: Bench, config: TrainerConfig, device: torch.device, compile: bool
) -> list[Row]:
    """On batches that are on the device already, and then on those of the trainer's loader."""
    cache, size = Cache(bench.cache), config.batch_size
    step, graphs = Stepper(LaneGCN(cache.features).to(device), config), _graphs(cache, size, device)
    workers = min(_LOADER_WORKERS, max(usable_cores() - 1, 1))
    with compiled(step.task) if compile else nullcontext():
        alone_s = warm_median(partial(_steps, step, graphs, device), bench.repeats, wall_seconds)
        plan = loader_plan(cache, bench.samples + 1, size)
        with closing(prefetched(load_locally(plan, workers, device), device)) as steps:
            next(steps)  # starts the workers
            fed = (batches[0] for batches, _ in islice(steps, bench.samples))
            fed_s = wall_seconds(partial(_steps, step, fed, device))
    # A GPU works on while its host waits, so the time lost is what the loader adds.
    waiting = max(1 - alone_s / _BATCHES * bench.samples / fed_s, 0)
    return [
        Row(f"{work}, without the loader", figure(_BATCHES * size / alone_s, "samples/s")),
        Row(f"the same, with loader_workers={workers}", figure(bench.samples * size / fed_s, "samples/s")),
        Row("its share of time spent waiting for the loader", figure(100 * waiting, "%")),
    ]


def exchange(bench: Bench, config: TrainerConfig) -> Row:
    """The same steps with the trainer's one message after the backward pass, and with PyTorch's buckets."""
    nothing: Any = None
    job = Job(config, bench.folder(), 0, (), nothing, {})
    ours, theirs = launch(partial(_time_exchanges, bench.cache, bench.repeats), job)
    work = f"a step on {config.devices} devices, against `DistributedDataParallel`"
    return gain(work, "ms", 1e3 * ours, 1e3 * theirs)


def _time_exchanges(path: Path, repeats: int, job: Job, group: ProcessGroup, _: RankCallbacks) -> list[float]:
    cache, config, device = Cache(path), job.config, group.device
    graphs = _graphs(cache, config.batch_size, device)
    stepper, peer = (Stepper(LaneGCN(cache.features).to(device), config) for _ in range(2))
    peer.task.model = DistributedDataParallel(peer.task.model, gradient_as_bucket_view=True)  # type: ignore[assignment]
    optimizer = torch.optim.AdamW(peer.task.model.parameters(), 5e-5, fused=True)

    def ours(graph: SceneGraph) -> None:
        group.sum_counts(graph.num_graphs)
        stepper(graph)

    def theirs(graph: SceneGraph) -> None:
        with kernel_settings(config, device):
            optimizer.zero_grad()
            with autocast(config, device):
                loss = peer.task.training_step(graph).loss
            loss.backward()
            optimizer.step()

    sides = [partial(_steps, side, graphs, device) for side in (ours, theirs)]
    turns = [[wall_seconds(side) / _BATCHES for side in sides] for _ in range(repeats + 1)]
    return list(np.median(turns[1:], axis=0))


def _graphs(cache: Cache, size: int, device: torch.device) -> list[SceneGraph]:
    plan = loader_plan(cache, _BATCHES, size)
    return [plan[step][0].to(device) for step in range(_BATCHES)]


def _steps(step: Callable[[SceneGraph], None], graphs: Iterable[SceneGraph], device: torch.device) -> None:
    for graph in graphs:
        step(graph)
    torch.get_device_module(device).synchronize()
