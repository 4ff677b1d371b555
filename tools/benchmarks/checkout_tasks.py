"""The work that is timed in turns. It imports `planner` and `benchmarks` from either checkout.

For each line on standard input it takes one turn, and prints the result as a line of JSON.
"""

import io
import json
import socket
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import planner
from benchmarks.meters import cpu_seconds
from benchmarks.training import Stepper
from planner import Cache, MLPlanner, NuPlan, ScenarioFilter, collate, load_model, simulate
from planner.cli import main
from planner.trainer import OptimizerConfig, Step, Task, Trainer, TrainerConfig
from planner.trainer.optimization import OptimizerStep

_BATCHES = 4

Turns = Iterator[tuple[float, Any]]


def step(path: str, weights: str, size: int) -> Turns:
    cache, model = Cache(path), load_model(weights).train()
    rows = np.random.default_rng(0).integers(len(cache), size=(_BATCHES, size))
    graphs, stepper = (
        [collate([cache[row] for row in batch]) for batch in rows],
        Stepper(model, TrainerConfig()),
    )
    while True:
        seconds = cpu_seconds(lambda: list(map(stepper, graphs)))
        yield seconds / _BATCHES, [loss.isfinite().item() for loss in stepper.losses]


class _OperatorCalls(TorchDispatchMode):
    """Views are left out, since they launch no kernel."""

    count = 0

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        self.count += not operator.is_view
        return operator(*arguments, **options or {})


def counts(arguments: list[str]) -> Turns:
    """Of a real training. A step is counted from the end of the one before, so nothing is missed."""
    calls, marks, samples, received = _OperatorCalls(), [], [], []
    finish_step, recv_into = OptimizerStep.finish_step, socket.socket.recv_into

    def finishing(updater: OptimizerStep, size: int, *rest: Any) -> Any:
        before, status = calls.count, finish_step(updater, size, *rest)
        marks.append((before, calls.count))
        samples.append(size)
        return status

    def receiving(*arguments: Any) -> int:
        received.append(count := recv_into(*arguments))
        return count

    with (
        calls,
        patch.object(OptimizerStep, "finish_step", finishing),
        patch.object(socket.socket, "recv_into", receiving),
    ):
        _command(arguments)
    if not received:
        sys.exit("The loader's batches no longer come through `socket.recv_into`, so they cannot be counted.")
    # The first step sets up the optimiser, and during the last no batch is left to go to the device.
    (_, start), (updating, end) = marks[:2]
    yield (
        0,
        {"step": end - start, "optimiser": end - updating, "bytes_a_sample": sum(received) / sum(samples)},
    )


class _Idle(Task):
    """Takes its batches, and does next to nothing with them."""

    def __init__(self) -> None:
        self.model = torch.nn.Linear(1, 1, bias=False)
        self.samples, self.distance = 0, 0.0

    def training_step(self, batch: Any) -> Step:
        self.samples += len(batch.target)
        self.distance += batch.target.abs().sum().item()
        return Step(next(self.model.parameters()).sum(), len(batch.target))


def loader(arguments: list[str]) -> Turns:
    """An epoch of the samples that the command would train on, through the trainer and one worker."""

    class Caught(BaseException):
        pass

    def fit(trainer: Trainer, task: Task, samples: Any, *_: Any, **__: Any) -> None:
        raise Caught(trainer.config, samples)

    try:
        with patch.object(Trainer, "fit", fit):
            _command(arguments)
    except Caught as caught:
        config, samples = caught.args
    config = replace(config, loader_workers=1, max_epochs=1, optimizer=OptimizerConfig(), resume=False)
    samples.batch(np.arange(2), np.arange(2))  # loads the kernels, for each worker to inherit
    while True:
        task = _Idle()
        with tempfile.TemporaryDirectory() as folder, redirect_stderr(io.StringIO()):
            seconds = cpu_seconds(partial(Trainer(config, folder).fit, task, samples))
        yield seconds / task.samples, [task.samples, task.distance]


def _command(arguments: list[str]) -> None:
    with redirect_stdout(printed := io.StringIO()), redirect_stderr(printed):
        status = main(arguments)
    if status:
        sys.exit(printed.getvalue())


def ml(root: str, maps: str, tokens: list[str], weights: str, scratch: str) -> Turns:
    planner, wanted = MLPlanner(Path(weights), "cpu"), ScenarioFilter(scenario_tokens=tuple(tokens))
    runs: list[Any] = []

    def drive(folder: str) -> None:
        runs[:] = simulate(
            NuPlan(root, maps), {"ml": lambda: planner}, folder, scenario_filter=wanted, split="all"
        )

    while True:
        seconds = cpu_seconds(partial(drive, tempfile.mkdtemp(dir=scratch)))
        yield seconds / len(tokens), [runs[0].summary["scored"]]


def _dataset(data: list[str]) -> Any:
    return getattr(planner, data[0])(*data[1:])


def rules(data: list[str], tokens: list[str], name: str, scratch: str) -> Turns:
    """With a new reader and a new folder. Releases read nuPlan's files alike, so those scores must agree."""
    wanted, runs = ScenarioFilter(scenario_tokens=tuple(tokens)), list[Any]()

    def drive(folder: str) -> None:
        runs[:] = simulate(_dataset(data), name, folder, scenario_filter=wanted, split="all")

    while True:
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            seconds = cpu_seconds(partial(drive, folder))
            yield (
                seconds / len(tokens),
                [runs[0].summary["scored"], runs[0].summary["score"] * (data[0] == "NuPlan")],
            )


def environment(data: list[str], tokens: list[str], slots: int, settings: dict[str, Any]) -> Turns:
    """It keeps with the logged driver. The time includes restarts, and only steps that are driven count."""
    episodes = planner.load_episodes(
        _dataset(data), ScenarioFilter(scenario_tokens=tuple(tokens)), split="all"
    )
    env = planner.DrivingEnv(episodes, slots, seed=0, scenarios_in_memory=slots, **settings)
    info = env.reset()[1]
    while True:
        steps, start = 0, time.process_time()
        for _ in range(150 // settings["action_repeat"]):
            left, info = info["steps_left"], env.step(info["expert_action"])[4]
            steps += np.maximum(left - info["steps_left"], 0).sum()
        yield (time.process_time() - start) / steps, len(episodes)


if __name__ == "__main__":
    name, *arguments = json.loads(sys.argv[1])
    for _, (seconds, outcome) in zip(sys.stdin, globals()[name](*arguments), strict=False):
        print(json.dumps({"seconds": seconds, "outcome": outcome}), flush=True)
