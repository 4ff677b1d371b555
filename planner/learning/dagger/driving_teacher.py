"""Labels the states that a model reached with what another planner does when it takes over from each."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from planner.learning.closed_loop import drive
from planner.scoring.score import score_rollout
from planner.simulation import Episode, PlannerFactory

_MUST_HOLD = "no_ego_at_fault_collisions", "drivable_area_compliance"


def taken_over(
    planner: PlannerFactory, episode: Episode, driven: np.ndarray, frames: Sequence[int], steps: int
) -> list[np.ndarray | None]:
    """For each frame, [steps + 1, 3] world poses from the ego's on.

    There are none if the episode ends too soon, or if the planner crashes or leaves the road. `driven` holds the
    ego's states at the frames of the episode's scene.
    """
    usable = [now for now in frames if len(driven) - now > steps]
    labels = {}
    rests = [_rest_of(episode, driven, now, steps) for now in usable]
    for now, rollout in zip(usable, drive(planner, rests, "nonreactive"), strict=True):
        if isinstance(rollout, Exception):
            raise rollout
        metrics = score_rollout(rollout).metrics
        if all(metrics[name].score == 1 for name in _MUST_HOLD):
            labels[now] = rollout.ego[:, :3]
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
