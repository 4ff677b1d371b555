"""Training and driving on a GPU, by the wall clock."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.parallel import DistributedDataParallel

from benchmarks.bench import SAMPLE, Bench, data_options, spread_tokens
from benchmarks.meters import wall_seconds
from benchmarks.recipe_runs import HERE, Recipe, Training, data_keys, run_planner
from benchmarks.table import Row, figure, gain
from benchmarks.training import Stepper, loader_plan
from planner import Cache, RouteGCN, SceneGraph
from planner.support.gpus import local_gpus
from planner.trainer import TrainerConfig
from planner.trainer.distributed import ProcessGroup
from planner.trainer.job import Job, RankCallbacks
from planner.trainer.launch import launch
from planner.trainer.loading import to_device
from planner.trainer.runtime import autocast, kernel_settings

Measure = Callable[[], list[Row]]
Part = Callable[[], Measure]
"""Compiles what it needs, beside any other work, and returns the timing, which needs a quiet machine."""

_BATCHES = 8
_TIMED_STEPS = 3  # times `--steps`
_DRIVEN_SCENARIOS = 8  # times `--scenarios`
_MODES: dict[str, dict[str, object]] = {
    "uncompiled": {},
    "compiled": {"trainer.compile": True},
    "compiled, with CUDA graphs": {"trainer.compile": True, "trainer.cuda_graphs": True},
}


def cuda(bench: Bench) -> Iterator[Row]:
    if bench.device == "cpu":
        yield Row("CUDA", "not run: there is no GPU")
        return
    for prepare in parts(bench).values():
        yield from prepare()()


def parts(bench: Bench) -> dict[str, Part]:
    recipe = timed_recipe(bench)
    found = training_parts(recipe) | {"`planner=ml`": partial(_driving, recipe)}
    if bench.device == "cuda" and (gpus := local_gpus()) > 1:
        config = TrainerConfig(
            precision="bf16", batch_size=bench.recipe_batch_size, accelerator="cuda", devices=gpus
        )
        found["exchanging gradients"] = lambda: lambda: [exchange(bench, recipe.cache, config)]
    return found


def timed_recipe(bench: Bench) -> Recipe:
    """With enough samples for a timed training to stay within one epoch, as a real one mostly does."""
    return Recipe(bench, HERE, data_keys(bench, _TIMED_STEPS * bench.steps * bench.recipe_batch_size))


def training_parts(recipe: Recipe) -> dict[str, Part]:
    found: dict[str, Part] = {f"training, {mode}": partial(_training, recipe, mode) for mode in _MODES}
    found["the whole command"] = partial(_whole_command, recipe)
    return found | {"the devkit's network": partial(_devkit_network, recipe.bench)}


def _whole_command(recipe: Recipe) -> Measure:
    """It compiles nothing itself: the compiled training has left its code, or else this one is uncompiled."""
    bench = recipe.bench
    steps, scenarios = _TIMED_STEPS * bench.steps, _DRIVEN_SCENARIOS * bench.scenarios
    keys = {
        "trainer.compile": bench.compiled,
        "trainer.max_steps": steps,
        "trainer.limit_val_batches": _BATCHES,
        "closed_loop.scenarios": scenarios,
        "rollouts.at_steps": [steps // 2],
        "rollouts.scenarios": scenarios,
    }
    work = f"the whole command of {steps} steps, with start-up, {scenarios} rollouts and as many validation drives"

    def measure() -> list[Row]:
        return [
            Row(work, figure(steps * bench.recipe_batch_size / recipe.train(keys).usage.wall_s, "samples/s"))
        ]

    return measure


def _training(recipe: Recipe, mode: str) -> Measure:
    bench = recipe.bench
    work = f"`recipe=nuplan` on {bench.device}, batch {bench.recipe_batch_size}, {mode}"
    if _MODES[mode] and not bench.compiled:
        return lambda: [Row(work, "not run: --no-compile")]
    keys = _MODES[mode] | {"trainer.max_steps": _TIMED_STEPS * bench.steps}
    recipe.train(keys | {"trainer.max_time": 0.001})  # one step

    def measure() -> list[Row]:
        summary = recipe.train(keys).summary
        if summary["skipped_steps"]:
            raise RuntimeError(f"{summary['skipped_steps']} steps had a loss or gradient that is not finite.")
        return [
            Row(f"{work}, its steps alone", figure(summary["samples_per_s"], "samples/s")),
            Row("its share of time spent waiting for the loader", figure(100 * summary["loader_wait"], "%")),
        ]

    return measure


def _devkit_network(bench: Bench) -> Measure:
    """Ours is a whole training with its loader. The devkit repeats one batch, which is on the device already."""
    size, peer = bench.batch_size, bench.peer
    work = f"a step of the devkit's network on {bench.device}, batch {size}, float32, against the devkit"
    if peer is None:
        return lambda: [Row(work, "not run: give --peer-python")]
    data = *data_keys(bench, bench.steps * size), f"cache.path={bench.folder()}"
    network = "features=devkit", "model=lanegcn_devkit"
    trainer = (
        f"trainer.accelerator={bench.device}",
        f"trainer.batch_size={size}",
        "trainer.limit_val_batches=0",
    )

    def step_s(steps: int) -> float:
        output = bench.folder()
        keys = *data, *network, *trainer, f"trainer.max_steps={steps}", f"output_dir={output}"
        return size / Training(run_planner(HERE, "train", *keys), output).summary["samples_per_s"]

    def measure() -> list[Row]:
        tokens = spread_tokens(bench.dense, size, SAMPLE)
        ours = step_s(bench.steps)
        theirs = peer.measure("step_on_scenes", bench.dense, bench.device, tokens=tokens, repeats=_BATCHES)
        return [gain(work, "ms", 1e3 * ours, 1e3 * theirs["seconds"])]

    step_s(2)
    return measure


def _driving(recipe: Recipe) -> Measure:
    bench = recipe.bench
    checkpoint = recipe.train({"trainer.max_steps": 1}).summary["checkpoint"]
    keys = "planner=ml", f"planner.checkpoint={checkpoint}", *data_options(bench.ordinary), "data.split=all"

    def milliseconds(device: str, count: int) -> float:
        some = f"planner.device={device}", f"scenario_filter.limit_total_scenarios={count}"
        return 1e3 * bench.command("simulate", *keys, *some).wall_s / count

    milliseconds(bench.device, 1)
    count = _DRIVEN_SCENARIOS * bench.scenarios
    work = f"`planner=ml` on {bench.device} against all cores, the whole command, a scenario of {count}"
    return lambda: [gain(work, "ms", milliseconds(bench.device, count), milliseconds("cpu", count))]


def exchange(bench: Bench, cache: Path, config: TrainerConfig) -> Row:
    """The same steps with the trainer's one message after the backward pass, and with PyTorch's buckets."""
    nothing: Any = None
    job = Job(config, bench.folder(), 0, (), nothing, {})
    ours, theirs = launch(partial(_time_exchanges, cache, bench.repeats), job)
    work = f"a step on {config.devices} devices, against `DistributedDataParallel`"
    return gain(work, "ms", 1e3 * ours, 1e3 * theirs)


def _time_exchanges(path: Path, repeats: int, job: Job, group: ProcessGroup, _: RankCallbacks) -> list[float]:
    cache, config, device = Cache(path), job.config, group.device
    graphs = _graphs(cache, config.batch_size, device)
    stepper, peer = (Stepper(RouteGCN(cache.features).to(device), config) for _ in range(2))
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
    return [to_device(plan[step][0], device) for step in range(_BATCHES)]


def _steps(step: Callable[[SceneGraph], None], graphs: Iterable[SceneGraph], device: torch.device) -> None:
    for graph in graphs:
        step(graph)
    torch.get_device_module(device).synchronize()
