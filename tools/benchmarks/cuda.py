"""The default model on a GPU, by the wall clock."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from benchmarks.bench import Bench, spread_tokens
from benchmarks.meters import wall_seconds, warm_median
from benchmarks.simulation import simulate_anew, untrained_planner
from benchmarks.table import Row, figure, gain
from benchmarks.training import Stepper
from planner import Cache, LaneGCN, SceneGraph, collate
from planner.datasets.selection import Needs
from planner.pipeline.simulate import LOCKSTEP
from planner.trainer import TrainerConfig

_BATCHES = 8
_LARGER_BATCH = 8  # times `--batch-size`


def cuda(bench: Bench) -> Iterator[Row]:
    if not torch.cuda.is_available():
        yield Row("CUDA", "not run: there is no GPU")
        return
    cache, size = Cache(bench.cache), _LARGER_BATCH * bench.batch_size
    rows = np.random.default_rng(0).integers(len(cache), size=(_BATCHES, size))
    graphs = [collate([cache[row] for row in batch]).to("cuda") for batch in rows]
    for compiled in (False, True):
        model = LaneGCN(cache.features).to("cuda")
        if compiled:
            model.compile(dynamic=True)
        step = Stepper(model, TrainerConfig(precision="bf16"))
        seconds = warm_median(partial(_steps, step, graphs), bench.repeats, wall_seconds)
        work = f"training on {torch.cuda.get_device_name()}, bf16, batch {size}{', compiled' * compiled}"
        yield Row(work, figure(rows.size / seconds, "samples/s"))

    tokens = spread_tokens(bench.ordinary, LOCKSTEP, Needs.simulation())
    planners = untrained_planner(bench, "cuda"), untrained_planner(bench, "cpu")
    runs = (partial(simulate_anew, bench, planner, "nonreactive", tokens) for planner in planners)
    on_gpu, on_cpu = (1e3 * warm_median(run, bench.repeats, wall_seconds) / len(tokens) for run in runs)
    yield gain(f"`ml` on the GPU against one core, a scenario of {len(tokens)}", "ms", on_gpu, on_cpu)


def _steps(step: Stepper, graphs: list[SceneGraph]) -> None:
    for graph in graphs:
        step(graph)
    torch.cuda.synchronize()
