"""The work that `checkout` and `environment` time. It imports `planner` and `benchmarks` from either checkout.

For each line on standard input it takes one turn, and prints the result as a line of JSON.
"""

import json
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import planner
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


def _dataset(data: list[str]) -> Any:
    return getattr(planner, data[0])(*data[1:])


def _episodes(data: list[str], tokens: list[str]) -> list[Any]:
    return planner.load_episodes(_dataset(data), ScenarioFilter(scenario_tokens=tuple(tokens)))


def simulation(data: list[str], tokens: list[str], mode: Any) -> Turns:
    """It replays the log, so that planning costs next to nothing. No reward is computed."""
    episodes, features = _episodes(data, tokens), planner.DefaultFeatures()

    def drive(some: list[Any]) -> None:
        frames = slice(None, None, some[0].scenario.frames.step)
        plans = [planner.Plan(one.log_time_us[frames], one.log_ego[frames, :3]) for one in some]
        loop = planner.Simulation(some, mode)
        observations = loop.reset()
        for step in range(min(one.steps for one in some) - 1):
            for seen in observations:
                features.build(seen.history, seen.lane_map, len(seen.history) - 1)
            ahead = slice(step, step + 17)
            observations = loop.step([planner.Plan(one.time_us[ahead], one.states[ahead]) for one in plans])

    some = episodes[:: max(len(episodes) // 32, 1)]
    steps = len(some) * (min(one.steps for one in some) - 1)
    while True:
        yield cpu_seconds(partial(drive, some)) / steps, len(episodes)


def environment(data: list[str], tokens: list[str], mode: Any, repeat: int) -> Turns:
    """It keeps with the logged driver. The time includes restarts, and only steps that are driven count."""
    episodes = _episodes(data, tokens)
    count = len(episodes)
    env = planner.DrivingEnv(episodes, count, mode=mode, action_repeat=repeat, scenarios_in_memory=count)
    info = env.reset()[1]
    while True:
        steps, start = 0, time.process_time()
        for _ in range(300 // repeat):
            left, info = info["steps_left"], env.step(info["expert_action"])[4]
            steps += np.maximum(left - info["steps_left"], 0).sum()
        yield (time.process_time() - start) / steps, len(episodes)


def streaming(data: list[str], count: int) -> None:
    """Brings every scenario through memory."""
    from planner.envs.pool import STEPS_A_SCENARIO

    wanted = ScenarioFilter(limit_total_scenarios=count, shuffle=True)
    env = planner.DrivingEnv(_dataset(data), split="all", scenario_filter=wanted)
    if len(env.scenarios) < count:
        sys.exit(f"There are only {len(env.scenarios):,} scenarios. Lower --scale.")
    for read in range(0, count, 256):
        info = env.reset(seed=read, options={"steps": read * STEPS_A_SCENARIO})[1]
        for _ in range(150):
            info = env.step(info["expert_action"])[4]


if __name__ == "__main__":
    name, *arguments = json.loads(sys.argv[1])
    if turns := globals()[name](*arguments):
        for _, (seconds, outcome) in zip(sys.stdin, turns, strict=False):
            print(json.dumps({"seconds": seconds, "outcome": outcome}), flush=True)
