"""`DrivingEnv` against stepping a `Simulation` and building the default features, its memory, and its metrics."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.agreement import compared, reckless
from benchmarks.bench import Bench
from benchmarks.checkout import in_turns
from benchmarks.meters import run
from benchmarks.recipe_runs import HERE
from benchmarks.table import Row, gain, growth
from planner import ActionPlanner, Interaction, PolicyPlanner, ScenarioFilter, load_episodes
from planner.datasets.dataset import Dataset
from planner.datasets.selection.select import Needs, select
from planner.scoring.closed_loop import COLLISION, METRICS, ON_ROAD


def environment(bench: Bench) -> Iterator[Row]:
    data = ["Interaction", bench.interaction] if bench.interaction else _town(bench)
    wanted = ScenarioFilter(limit_total_scenarios=32 * bench.scenarios, shuffle=True)
    tokens = [one.token for one in select(_dataset(bench), wanted, Needs.simulation(), split="train")]
    for mode, repeat in (("nonreactive", 1), ("nonreactive", 4), ("reactive", 1)):
        ours, theirs = in_turns(
            bench,
            (HERE, "environment", data, tokens, mode, repeat),
            (bench.checkout or HERE, "simulation", data, tokens, mode),
        )
        yield gain(
            f"`DrivingEnv`, a step of 0.1 s, {mode}, `action_repeat={repeat}`", "µs", 1e6 * ours, 1e6 * theirs
        )

    def peak_mb(scenarios: int) -> float:
        task = json.dumps(["streaming", data, scenarios], default=str)
        script = Path(__file__).with_name("checkout_tasks.py")
        return run(
            [sys.executable, "-P", script, task], {"PYTHONPATH": str(HERE / "tools")}, memory=True
        ).allocated_mb

    few, many = (max(bench.scale // share, 1) for share in (1000, 100))
    yield growth(
        f"`DrivingEnv`, peak memory, {many:,} scenarios against {few:,}", "MB", peak_mb(many), peak_mb(few)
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


def _town(bench: Bench) -> list[object]:
    return ["NuPlan", bench.ordinary.roots[0], bench.ordinary.map_index]
