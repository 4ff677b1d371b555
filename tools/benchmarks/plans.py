"""`score_plans`, beside the simulator and scorer of tuplan_garage's PDM-Closed."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.bench import Bench, spread_tokens
from benchmarks.meters import warm_median
from benchmarks.table import Row, figure
from planner import Episode, Interaction, ScenarioFilter, Waymo, load_episodes, score_plans
from planner.datasets.dataset import Dataset
from planner.datasets.selection.select import Needs

GROUP = 64
_TIMES_S = 0.5 * np.arange(1, 17)


def plans(bench: Bench) -> Iterator[Row]:
    tokens = spread_tokens(bench.ordinary, bench.scenarios, Needs.simulation())
    episodes = load_episodes(bench.ordinary, ScenarioFilter(scenario_tokens=tokens))
    groups: dict[str, Any] = {one.scenario.token: candidates(one, 0, GROUP) for one in episodes}
    np.savez(saved := bench.folder() / "plans.npz", **groups)
    theirs = bench.peer and bench.peer.measure("plans", bench.ordinary, tokens=tokens, saved=saved)
    ours = _rate(bench, [(one, groups[one.scenario.token], 0) for one in episodes])
    against = (figure(theirs, "/s"), figure(ours / theirs, "times")) if theirs else ()
    yield Row(f"`score_plans`, groups of {GROUP}", figure(ours, "/s"), *against)

    sets: dict[str, Dataset] = {} if bench.logs else {"crowded town": bench.crowded}
    sets |= {"INTERACTION": Interaction(bench.interaction)} if bench.interaction else {}
    sets |= {"Waymo": Waymo(bench.waymo, egos="all")} if bench.waymo else {}
    wanted = ScenarioFilter(limit_total_scenarios=8 * bench.scenarios, shuffle=True)
    for name, dataset in sets.items():
        episodes = load_episodes(dataset, wanted, split="all")
        starts = [(one, step) for one in episodes for step in range(0, one.steps - 40, 50)]
        for size in (1, GROUP, 16 * GROUP):
            some = starts[: max(len(starts) * GROUP // size, 1)]
            rate = _rate(bench, [(one, candidates(one, step, size), step) for one, step in some])
            yield Row(f"`score_plans`, {name}, groups of {size:,}", figure(rate, "/s"))


def _rate(bench: Bench, calls: list[tuple[Episode, np.ndarray, int]]) -> float:
    seconds = warm_median(lambda: [score_plans(*call) for call in calls], bench.repeats)
    return sum(len(group) for _, group, _ in calls) / seconds


def candidates(episode: Episode, step: int, count: int, spread: float = 0.5) -> np.ndarray:
    """The logged driver's plan, with accelerations in m/s² and offsets in metres of that standard deviation."""
    log = episode.log_ego[step * episode.scenario.frames.step :]
    arc_m = np.append(0, np.hypot(*np.diff(log[:, :2], axis=0).T).cumsum())
    acceleration, offset_m = np.random.default_rng(step).normal(0, spread, (2, count, 1))
    logged_m = np.interp(_TIMES_S / episode.log_step_s, np.arange(len(log)), arc_m)
    driven_m = np.maximum.accumulate(np.maximum(logged_m + acceleration * _TIMES_S**2 / 2, 0), axis=1)
    x, y, heading = (np.interp(driven_m, arc_m, column) for column in (*log[:, :2].T, np.unwrap(log[:, 2])))
    ahead, left = np.maximum(driven_m - arc_m[-1], 0), offset_m * np.minimum(driven_m / 15, 1)
    cos, sin = np.cos(heading), np.sin(heading)
    return np.stack([x + ahead * cos - left * sin, y + ahead * sin + left * cos, heading], axis=2)
