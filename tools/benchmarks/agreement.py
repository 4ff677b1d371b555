"""How far the environment's states and metrics agree with the official loop's, under the same policy."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from planner import ActionPlanner, DrivingEnv, Simulation, score_rollout
from planner.scoring.closed_loop import METRICS
from planner.scoring.rollout import Rollout
from planner.simulation import Episode

Act = Callable[[np.ndarray], ArrayLike]


class Pair(NamedTuple):
    state_error: float  # the largest, over all of the ego's columns
    is_whole: bool  # or else it was terminated, and the official metrics are of the drive up to there
    ours: dict[str, float]
    official: dict[str, float]


def reckless(observations: np.ndarray) -> np.ndarray:
    """It ignores traffic and weaves. Its speed and swerve change with the road, so that every rule gets broken."""
    speed, limit, bends = observations[:, 0], observations[:, 8], observations[:, 16:56:4].sum(axis=1)
    return np.column_stack(
        [0.6 * (1.2 * limit + np.sin(3 * bends) - speed), -(np.sin(speed + 2 * bends) ** 3)]
    )


def compared(episodes: Sequence[Episode], act: Act, mode: Any, repeat: int) -> Iterator[Pair]:
    env = DrivingEnv(
        episodes,
        len(episodes),
        mode=mode,
        action_repeat=repeat,
        perturb=0,
        mirror=0,
        scenarios_in_memory=len(episodes),
    )
    seen, info = env.reset()
    rollouts = _official([episodes[row] for row in info["scenario"]], ActionPlanner(act, repeat), mode)
    errors, driving = np.zeros(len(episodes)), set(range(len(episodes)))
    while driving:
        seen, _, terminated, truncated, info = env.step(act(seen))
        for slot in sorted(driving):
            rollout = rollouts[slot]
            samples = len(rollout) - info["steps_left"][slot]
            errors[slot] = max(errors[slot], np.abs(info["ego"][slot] - rollout.ego[samples - 1]).max())
            if terminated[slot] or truncated[slot]:
                driving.remove(slot)
                ours = {name: info[name][slot] for name in METRICS}
                yield Pair(errors[slot], truncated[slot], ours, _metrics(rollout, samples))


def _official(episodes: list[Episode], planner: ActionPlanner, mode: Any) -> list[Any]:
    simulation = Simulation(episodes, mode)
    observations = simulation.reset()
    while observations:
        observations = simulation.step(planner.plan_batch(observations))
    return simulation.results()


def _metrics(rollout: Rollout, samples: int) -> dict[str, float]:
    """A drive that was cut short is padded with standing still, unseen, which can break neither rule that ends one."""
    if samples < len(rollout):
        ego = rollout.ego.copy()
        ego[samples:, :3], ego[samples:, 3:] = ego[samples - 1, :3], 0
        objects = rollout.objects
        position = objects.position.copy()
        position[objects.offsets[samples] :] += 1e4
        rollout = replace(rollout, ego=ego, objects=objects._replace(position=position))
    scored = score_rollout(rollout)
    return {name: metric.score or 0.0 for name, metric in scored.metrics.items()} | {"score": scored.score}
