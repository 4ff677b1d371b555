"""The work that `checkout` times. It imports `planner` and `benchmarks` from either checkout.

For each line on standard input it takes one turn, and prints the result as a line of JSON.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.meters import cpu_seconds
from benchmarks.training import Stepper, loader_rate
from planner import Cache, MLPlanner, NuPlan, Perturbation, ScenarioFilter, collate, load_model, simulate
from planner.trainer import TrainerConfig

_BATCHES = 4

Turns = Iterator[tuple[float, Any]]


def step(path: str, weights: str, size: int, compile: bool) -> Turns:
    cache, model = Cache(path), load_model(weights).train()
    vars(model)["ego_dropout"] = 0.0  # the compiler draws other random numbers
    rows = np.random.default_rng(0).integers(len(cache), size=(_BATCHES, size))
    graphs, stepper = (
        [collate([cache[row] for row in batch]) for batch in rows],
        Stepper(model, TrainerConfig()),
    )
    with ExitStack() as stack:
        if compile:
            from planner.trainer.compiling import compiled

            stack.enter_context(compiled(stepper.task))
        while True:
            seconds = cpu_seconds(lambda: list(map(stepper, graphs)))
            yield seconds / _BATCHES, [loss.item() for loss in stepper.losses]


def loader(path: str, batches: int) -> Turns:
    cache = Cache(path)
    graph = collate([cache.sample(row, Perturbation(), seed=row) for row in range(4)])
    sums = [graph[key].double().sum().item() for key in ("target", "lane_position", "lane_to_lane")]
    while True:
        yield 1 / loader_rate(cache, batches, 1), sums


def ml(root: str, maps: str, tokens: list[str], weights: str, scratch: str) -> Turns:
    planner, wanted = MLPlanner(Path(weights), "cpu"), ScenarioFilter(scenario_tokens=tuple(tokens))
    runs: list[Any] = []

    def drive(folder: str) -> None:
        runs[:] = simulate(
            NuPlan(root, maps), {"ml": lambda: planner}, folder, scenario_filter=wanted, split="all"
        )

    while True:
        seconds = cpu_seconds(partial(drive, tempfile.mkdtemp(dir=scratch)))
        yield seconds / len(tokens), [runs[0].summary[key] for key in ("scored", "score")]


if __name__ == "__main__":
    name, *arguments = json.loads(sys.argv[1])
    tasks: dict[str, Any] = {"step": step, "loader": loader, "ml": ml}
    for _, (seconds, outcome) in zip(sys.stdin, tasks[name](*arguments), strict=False):
        print(json.dumps({"seconds": seconds, "outcome": outcome}), flush=True)
