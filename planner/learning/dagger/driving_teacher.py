"""Labels the states that a model reached with what another planner does when it takes over from each."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from planner.learning.closed_loop import drive
from planner.scene.frames import moved_ahead
from planner.scene.scene import STEP_S, VX
from planner.simulation import Episode, PlannerFactory

_LEAST_STEPS = 30  # of traffic that must be left for it to drive in


def taken_over(
    planner: PlannerFactory, episode: Episode, driven: np.ndarray, frames: Sequence[int], steps: int
) -> list[np.ndarray | None]:
    """For each frame, [steps + 1, 3] world poses from the ego's on, or None if the episode is nearly over.

    `driven` holds the ego's states at the frames of the episode's scene.
    """
    usable = [now for now in frames if len(driven) - now > min(steps, _LEAST_STEPS)]
    labels = {}
    rests = [_rest_of(episode, driven, now, steps) for now in usable]
    for now, rollout in zip(usable, drive(planner, rests, "nonreactive"), strict=True):
        if isinstance(rollout, Exception):
            raise rollout
        labels[now] = _continued(rollout.ego, steps)
    return [labels.get(now) for now in frames]


def _rest_of(episode: Episode, driven: np.ndarray, now: int, steps: int) -> Episode:
    first, expert = now - episode.start, episode.expert
    kept = slice(first, first + steps + 2)  # an episode's last iteration is never reached
    scene = episode.scene.take(np.arange(min(now + steps + 2, len(episode.scene))))
    scene.ego[: now + 1] = driven[: now + 1]
    return replace(
        episode,
        scenario=replace(episode.scenario, frames=episode.scenario.frames[kept]),
        scene=scene,
        start=now,
        expert=expert._replace(time_us=expert.time_us[kept], states=expert.states[kept]),
    )


def _continued(states: np.ndarray, steps: int) -> np.ndarray:
    """Past the episode's end it keeps its speed and heading."""
    last = states[-1:]
    ahead_m = max(last[0, VX], 0) * STEP_S * np.arange(1, steps + 2 - len(states))
    return np.vstack([states[:, :3], *(moved_ahead(last, distance_m)[:, :3] for distance_m in ahead_m)])
