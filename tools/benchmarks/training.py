"""The training step, and the loader that feeds it."""

import multiprocessing
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.bench import SAMPLE, Bench, spread_tokens
from benchmarks.meters import cpu_seconds, step_cost
from benchmarks.table import Row, figure, gain
from planner import (
    Cache,
    DevkitFeatures,
    Model,
    Perturbation,
    RouteGCN,
    ScenarioFilter,
    SceneGraph,
    build_cache,
    collate,
)
from planner.devkit.checkpoint import save_for_devkit
from planner.devkit.features import Vectors
from planner.devkit.network import DevkitLaneGCN
from planner.learning.samples import CachedSamples
from planner.learning.task import PlanningTask
from planner.models import LOSSES
from planner.trainer import TrainerConfig
from planner.trainer.distributed import ProcessGroup
from planner.trainer.loading import load_locally, to_device
from planner.trainer.optimization import OptimizerStep
from planner.trainer.runtime import autocast, kernel_settings
from planner.trainer.sampling import BatchPlan, draw_epoch

_CPU = torch.device("cpu")
_STEPS_A_TURN = 2


def training(bench: Bench) -> Iterator[Row]:
    """Forward, loss, backward and AdamW, each side in a process of its own so that its peak memory is too."""
    peak = _matrix_multiply_peak()
    yield Row("float32 matrix multiplication", figure(peak / 1e9, "GFLOP/s"))
    if bench.real_batch:
        turns = [_real_batch_costs(bench, bench.real_batch) for _ in range(bench.repeats)]
        ours, theirs = map(_medians, zip(*turns, strict=True))
        yield from _rows("`lanegcn_devkit`, the real batch", ours, theirs, peak)

    tokens, cache = spread_tokens(bench.dense, bench.batch_size, SAMPLE), bench.folder()
    build_cache(bench.dense, cache, scenario_filter=ScenarioFilter(scenario_tokens=tokens))
    ours = _in_new_process(_default_model_cost, cache, bench.repeats)
    arguments: dict[str, Any] = {"tokens": tokens, "repeats": bench.repeats}
    theirs = bench.peer.measure("step_on_scenes", bench.dense, **arguments) if bench.peer else {}
    yield from _rows(f"the default model, {len(tokens)} scenes", ours, theirs, peak)


def _real_batch_costs(bench: Bench, batch: Path) -> tuple[dict[str, float], dict[str, float]]:
    """One turn of each side. They take turns because the machine's speed drifts."""
    weights = bench.folder() / "weights.ckpt"
    ours = _in_new_process(_devkit_model_cost, batch, weights, _STEPS_A_TURN)
    arguments: dict[str, Any] = {"batch": batch, "weights": weights, "repeats": _STEPS_A_TURN}
    theirs = bench.peer.measure("step_on_batch", **arguments) if bench.peer else {}
    if theirs and not np.isclose(ours["first_loss"], theirs["first_loss"], rtol=1e-4):
        raise RuntimeError(f"The two sides compute different losses: {ours} and {theirs}.")
    return ours, theirs


def _medians(costs: Sequence[dict[str, float]]) -> dict[str, float]:
    return {key: float(np.median([cost[key] for cost in costs])) for key in costs[0]}


def _rows(what: str, ours: dict, theirs: dict, peak: float) -> Iterator[Row]:
    yield gain(f"training step, {what}", "s", ours["seconds"], theirs.get("seconds"))
    yield gain("its memory", "MB", ours["megabytes"], theirs.get("megabytes"))
    share = figure(100 * ours["flop"] / ours["seconds"] / peak, "%")
    yield Row(f"its {figure(ours['flop'] / 1e9, 'GFLOP')}, as a share of the peak rate", share)


def _matrix_multiply_peak(size: int = 1024) -> float:
    a, b, product = torch.rand(3, size, size)
    return 2 * size**3 / min(cpu_seconds(lambda: torch.mm(a, b, out=product)) for _ in range(20))


def _in_new_process(function: Callable[..., dict[str, float]], *arguments: Any) -> dict[str, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _default_model_cost(path: Path, repeats: int) -> dict[str, float]:
    cache = Cache(path)
    graph = collate([cache[row] for row in range(len(cache))])
    return _cost(RouteGCN(cache.features), lambda: graph, repeats)


def _devkit_model_cost(batch: Path, weights: Path, repeats: int) -> dict[str, float]:
    torch.manual_seed(0)
    features, arrays = DevkitFeatures(), np.load(batch)
    model = DevkitLaneGCN(features)
    save_for_devkit(model, weights)
    samples = [_vectors(arrays, name) for name in sorted({key.partition("_")[0] for key in arrays})]

    def graph() -> SceneGraph:  # the devkit finds its pairs during the step, so ours are timed too
        return collate([features.graph(sample) for sample in samples])

    graph()  # loads the kernels
    return _cost(model, graph, repeats)


def _vectors(arrays: Any, sample: str) -> Vectors:
    target = arrays[f"{sample}_target_trajectory"]
    return Vectors(
        arrays[f"{sample}_ego_history"],
        arrays[f"{sample}_agents_history"].swapaxes(0, 1),
        arrays[f"{sample}_lane_coords"],
        np.hstack([arrays[f"{sample}_traffic_light_data"], arrays[f"{sample}_on_route_status"]]),
        arrays[f"{sample}_connections_scale1"].T,
        target,
        np.ones(len(target), bool),
    )


class Stepper:
    """Takes training steps with the trainer's own parts, on the device that the model is on."""

    def __init__(self, model: Model, config: TrainerConfig) -> None:
        self.config, self.device = config, next(model.parameters()).device
        self.task = PlanningTask(model, {name: (w, LOSSES[name]) for name, w in model.loss_weights.items()})
        self.updater = OptimizerStep(model, config, ProcessGroup(self.device))
        self.losses: list[torch.Tensor] = []

    def __call__(self, graph: SceneGraph) -> None:
        with kernel_settings(self.config, self.device):
            self.updater.start_step()
            with autocast(self.config, self.device):
                loss = self.task.training_step(graph).loss
            self.updater.backward(loss, graph.num_graphs)
            self.updater.finish_step(graph.num_graphs, 5e-5, None)
        self.losses.append(loss.detach())


def _cost(model: Model, graph: Callable[[], SceneGraph], repeats: int) -> dict[str, float]:
    step = Stepper(model, TrainerConfig())
    cost = step_cost(lambda: step(graph()), repeats)
    uncounted = {
        torch.ops.aten.addmm_: lambda _, a, b, **__: 2 * a[0] * a[1] * b[1],
        torch.ops.planner.convolve: lambda nodes, w, *_, **__: 2 * nodes[0] * w[0] * w[1],
        torch.ops.planner.convolve_gradients: lambda _, nodes, w, *__, **___: 4 * nodes[0] * w[0] * w[1],
    }
    with FlopCounterMode(display=False, custom_mapping=uncounted) as counter:
        step(graph())
    return cost | {"flop": counter.get_total_flops(), "first_loss": step.losses[0].item()}


def loader(bench: Bench) -> Iterator[Row]:
    """Shuffling, augmentation and collation."""
    for workers, where in enumerate(("in the trainer's process", "in a worker, both processes counted")):
        rate = loader_rate(Cache(bench.cache), bench.samples, workers)
        yield gain(f"loader, {where}", "samples/s", rate)


def loader_rate(cache: Cache, batches: int, workers: int) -> float:
    """Samples for each second of CPU time, in batches of the trainer's default size."""
    plan = loader_plan(cache, batches, TrainerConfig().batch_size)
    plan[0]  # loads the kernels
    return len(plan.indices) / cpu_seconds(lambda: deque(load_locally(plan, workers, _CPU), maxlen=0))


def training_rate(cache: Cache, steps: int, batch_size: int) -> float:
    """The same with a step of the default model on each batch."""
    plan, step = loader_plan(cache, steps, batch_size), Stepper(RouteGCN(cache.features), TrainerConfig())
    step(*to_device(plan[0], _CPU))
    loaded = (to_device(batches, _CPU) for batches in load_locally(plan, 0, _CPU))
    return len(plan.indices) / cpu_seconds(lambda: list(starmap(step, loaded)))


def loader_plan(cache: Cache, steps: int, size: int) -> BatchPlan:
    samples = CachedSamples(cache, np.arange(len(cache)), Perturbation())
    indices, seeds = (np.resize(drawn, steps * size) for drawn in draw_epoch(len(cache), 0, 0, True, None))
    return BatchPlan(samples, indices, seeds, samples.sizes, size, size, None, rank=0, processes=1)
