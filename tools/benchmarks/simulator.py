"""Both faces of the simulator, in turns with an earlier checkout: their speed, their memory, and how they agree."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import planner
from benchmarks.agreement import compared, reckless
from benchmarks.bench import Bench
from benchmarks.checkout import in_turns
from benchmarks.meters import run
from benchmarks.recipe_runs import HERE, importing
from benchmarks.table import Row, gain, growth
from planner import ActionPlanner, Interaction, NuPlan, PolicyPlanner, ScenarioFilter, load_episodes
from planner.datasets.dataset import Dataset
from planner.datasets.selection.select import Needs, select
from planner.scoring.closed_loop import COLLISION, METRICS, ON_ROAD

Data = list[Any]  # a dataset's class, by its public name, and its arguments


def simulator(bench: Bench) -> Iterator[Row]:
    sets = {"town": _nuplan(bench.ordinary)} | (
        {} if bench.logs else {"crowded town": _nuplan(bench.crowded)}
    )
    sets |= {"INTERACTION": ["Interaction", bench.interaction]} if bench.interaction else {}
    sets |= {"Waymo": ["Waymo", bench.waymo, None, "all"]} if bench.waymo else {}
    for name, data in sets.items():
        for row in _speed(bench, data):
            yield row._replace(work=f"{name}, {row.work}")


def _speed(bench: Bench, data: Data) -> Iterator[Row]:
    def timed(unit_s: float, *task: Any, alone: bool = False) -> list[float]:
        sides = [HERE] if alone else _sides(bench)
        return [seconds / unit_s for seconds in in_turns(bench, *((side, *task) for side in sides))]

    slots = 32 * bench.scenarios
    tokens = _tokens(data, slots)
    for mode in ("nonreactive", "reactive"):
        times = timed(1e-6, "environment", data, tokens, slots, {"mode": mode, "action_repeat": 1})
        yield gain(f"`DrivingEnv`, {mode}, a step of 0.1 s", "µs", *times)
    for repeat in (1, 4):
        settings = {"controlled": "vehicles", "action_repeat": repeat}
        times = timed(1e-6, "environment", data, tokens[: slots // 8], slots, settings, alone=True)
        yield gain(f'`controlled="vehicles"`, `action_repeat={repeat}`, a vehicle\'s step', "µs", *times)
    for name, count in (("log_future", 8), ("idm", 8), ("pdm_closed", 1)):
        some = _tokens(data, count * bench.scenarios)
        yield gain(
            f"`{name}`, a scenario of {len(some)}",
            "ms",
            *timed(1e-3, "rules", data, some, name, bench.scratch),
        )


def simulator_memory(bench: Bench) -> Iterator[Row]:
    """For a hundredth of `--scale` scenarios, against a tenth as many and against the checkout."""
    few, many = (max(bench.scale // share, 1) for share in (1000, 100))
    data = ["Interaction", bench.interaction] if bench.interaction else _nuplan(bench.with_scenarios(many))

    def peak_mb(side: Path, task: str, scenarios: int) -> float:
        arguments = json.dumps([task, data, scenarios, bench.folder()], default=str)
        command = [sys.executable, "-P", Path(__file__).with_name("memory_tasks.py"), arguments]
        return run(command, importing(side), memory=True).allocated_mb

    for work, task in (("`DrivingEnv`", "streaming"), ("`log_future`", "whole_run")):
        for side in _sides(bench):
            peak_mb(side, task, 1)  # compiles the kernels, if this is a new install
        small = [peak_mb(side, task, few) for side in _sides(bench)]
        yield gain(f"{work}, peak memory, {few:,} scenarios", "MB", *small)
        yield growth(
            f"{work}, peak memory, {many:,} scenarios against {few:,}",
            "MB",
            peak_mb(HERE, task, many),
            small[0],
        )


def agreement(bench: Bench) -> Iterator[Row]:
    """Metrics that end an episode are compared on all episodes, and the others on those that ran to their end."""
    episodes = load_episodes(
        _dataset(bench), ScenarioFilter(limit_total_scenarios=bench.scenarios, shuffle=True)
    )
    driver = PolicyPlanner(bench.policy) if bench.policy else ActionPlanner(reckless)
    for mode in ("nonreactive", "reactive"):
        pairs = list(compared(episodes, driver.act, mode, driver.action_repeat))
        yield Row(
            f"{mode}, the largest difference of a state", f"{max(pair.state_error for pair in pairs):.1e}"
        )
        for index, name in enumerate(METRICS):
            among = [pair for pair in pairs if pair.is_whole or index in (COLLISION, ON_ROAD)]
            errors = np.array([abs(pair.ours[name] - pair.official[name]) for pair in among])
            lost = sum(pair.official[name] < 1 for pair in among)
            equal = (
                f"{(errors < 1e-6).sum()} of {len(among)} equal; largest error {errors.max(initial=0):.1e}"
            )
            yield Row(f"{mode}, `{name}`", equal, f"{lost} below 1")


def _dataset(bench: Bench) -> Dataset:
    return Interaction(bench.interaction) if bench.interaction else bench.ordinary


def _nuplan(dataset: NuPlan) -> Data:
    return ["NuPlan", dataset.roots[0], dataset.map_index]


def _sides(bench: Bench) -> list[Path]:
    return [HERE, bench.checkout] if bench.checkout else [HERE]


def _tokens(data: Data, count: int) -> list[str]:
    wanted = ScenarioFilter(limit_total_scenarios=count, shuffle=True)
    return [
        one.token
        for one in select(getattr(planner, data[0])(*data[1:]), wanted, Needs.simulation(), split="all")
    ]
