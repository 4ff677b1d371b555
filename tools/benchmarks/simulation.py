"""Simulating and scoring."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.bench import Bench, data_options, spread_tokens
from benchmarks.meters import warm_median
from benchmarks.peer import EXPERIMENTS
from benchmarks.table import Row, gain
from planner import NuPlan, ScenarioFilter, simulate
from planner.datasets.selection.select import Needs
from planner.scoring.rollout import Mode

_WORKER_SCENARIOS = {"idm": 100, "pdm_closed": 25}  # times `--scenarios`


def rules(bench: Bench) -> Iterator[Row]:
    """log_future and idm."""
    return _rows(bench, [("log_future", "nonreactive"), ("idm", "nonreactive"), ("idm", "reactive")])


def pdm(bench: Bench) -> Iterator[Row]:
    """pdm_closed in both closed-loop modes."""
    return _rows(bench, [("pdm_closed", "nonreactive"), ("pdm_closed", "reactive")])


def ml(bench: Bench) -> Iterator[Row]:
    """The default model against the devkit's vector model, both untrained."""
    return _rows(bench, [("ml", "nonreactive")])


def _rows(bench: Bench, runs: list[tuple[str, Mode]]) -> Iterator[Row]:
    dataset = bench.ordinary
    tokens = spread_tokens(dataset, bench.scenarios, Needs.simulation())
    experiments = [(name, EXPERIMENTS[mode]) for name, mode in runs]
    theirs = bench.peer and bench.peer.measure("simulation", dataset, tokens=tokens, runs=experiments)
    for index, (name, mode) in enumerate(runs):
        planner = untrained_planner(bench) if name == "ml" else name
        seconds = warm_median(partial(simulate_anew, bench, planner, mode, tokens), bench.repeats)
        work = f"`{name}`, {mode}, a scenario of {len(tokens)}"
        yield gain(work, "ms", 1e3 * seconds / len(tokens), 1e3 * theirs[index] if theirs else None)


def simulate_anew(bench: Bench, planner: Any, mode: Mode, tokens: tuple[str, ...]) -> None:
    """With a new reader and a new folder, so that nothing is left over from the call before."""
    dataset = NuPlan(bench.ordinary.roots, bench.ordinary.map_index)
    wanted = ScenarioFilter(scenario_tokens=tokens)
    (run,) = simulate(
        dataset, planner, bench.folder(), modes=mode, scenario_filter=wanted, split="all", draw=False
    )
    if run.summary["scored"] != len(tokens):
        raise RuntimeError(f"Not all {len(tokens)} scenarios were scored: {run.failures}")


def untrained_planner(bench: Bench) -> Any:
    """It is loaded once, which is start-up."""
    from planner import MLPlanner

    planner = MLPlanner(untrained_checkpoint(bench), "cpu")
    return {"ml": lambda: planner}


def untrained_checkpoint(bench: Bench) -> Path:
    """The default model after one step."""
    from planner import train
    from planner.trainer import TrainerConfig

    return train(
        bench.folder(),
        bench.folder(),
        dataset=bench.ordinary,
        scenario_filter=ScenarioFilter(limit_total_scenarios=8),
        trainer=TrainerConfig(max_steps=1, accelerator="cpu"),
    ).checkpoint


def commands(bench: Bench) -> Iterator[Row]:
    """Whole commands, for one scenario and on two workers. Their wall-clock rows need an idle machine."""
    dataset = bench.ordinary
    command = "simulate", *data_options(dataset), "planner=idm"
    (token,) = spread_tokens(dataset, 1, Needs.simulation())
    one = *command, f"scenario_filter.scenario_tokens=['{token}']"
    bench.command(*one)  # compiles the kernels, if this is a new install
    ours, theirs = bench.command(*one), bench.peer and bench.peer.simulation_command(dataset, "idm", token)
    work = "the whole command for one `idm` scenario"
    yield gain(f"{work}, CPU", "s", ours.cpu_s, theirs.cpu_s if theirs else None)
    yield gain(f"{work}, wall clock", "s", ours.wall_s, theirs.wall_s if theirs else None)
    for planner, multiple in _WORKER_SCENARIOS.items():
        count = len(spread_tokens(dataset, multiple * bench.scenarios, Needs.simulation()))
        yield from two_workers(bench, planner, count)


def two_workers(bench: Bench, planner: str, count: int) -> Iterator[Row]:
    _on_one_and_two(bench, planner, count=2)  # compiles the kernels, if this is a new install
    # In turns, as the machine's speed drifts. Two scenarios give the start-up, each worker's too.
    turns = np.array(
        [[_on_one_and_two(bench, planner, size) for size in (count, 2)] for _ in range(bench.repeats)]
    )
    (wall, cpu), (start_up, _) = turns.transpose(1, 3, 0, 2)
    for label, seconds in (("the whole command", wall), ("start-up left out", wall - start_up), ("CPU", cpu)):
        gains = seconds[:, 0] / seconds[:, 1]
        alone, together = seconds[gains.argsort()[len(gains) // 2]]
        work = f"two workers against one, {count:,} `{planner}` scenarios, {label}"
        yield gain(f"{work} (turns: {gains.min():.2f} to {gains.max():.2f})", "s", together, alone)


def _on_one_and_two(bench: Bench, planner: str, count: int) -> list[tuple[float, float]]:
    """The wall-clock and CPU seconds of a command on one worker, then on two."""
    keys = f"planner={planner}", f"scenario_filter.limit_total_scenarios={count}"
    command = "simulate", *data_options(bench.ordinary), *keys
    usages = [bench.command(*command, f"workers={size}") for size in (1, 2)]
    return [(usage.wall_s, usage.cpu_s) for usage in usages]
