"""The states that a model reaches when it drives, each with a teacher's target."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from planner.datasets.dataset import Dataset, Scenario
from planner.features.actors import ego_motion
from planner.features.feature_set import FeatureSet
from planner.learning.closed_loop import drive, history_for
from planner.learning.dagger.stored import States
from planner.learning.dagger.teacher import Teacher
from planner.models.model import Model
from planner.planners.ml import NetworkPlanner
from planner.planners.policy import PolicyPlanner
from planner.planners.serving import ServedModel
from planner.scene.scene import STEP_S
from planner.scoring.score import score_rollout
from planner.simulation import Episode, PlannerFactory
from planner.simulation.episode import cut_episodes

_EVERY = 5  # of the steps that led into no danger, one in so many is kept
_MUST_HOLD = "no_ego_at_fault_collisions", "drivable_area_compliance"


def reached_states(
    dataset: Dataset, model: Model | ServedModel, policy: PolicyPlanner | None, scenarios: Sequence[Scenario]
) -> list[States | Exception]:
    """Others replay their logs, so that the cached moment of a frame holds the traffic that the model met."""
    features = model.features
    episodes = cut_episodes(dataset, scenarios, history_for(model))
    rollouts = drive(partial(NetworkPlanner, model), episodes, "nonreactive")
    return [
        rollout if isinstance(rollout, Exception) else states_of(episode, rollout.ego, features, policy)
        for episode, rollout in zip(episodes, rollouts, strict=True)
    ]


def states_of(
    episode: Episode, driven: np.ndarray, features: FeatureSet, policy: PolicyPlanner | None = None
) -> States:
    """From the ego's state at each step of an episode. Those that led into danger count most."""
    (past, future), frames, scene = features.offsets(STEP_S), episode.scenario.frames, episode.scene
    before = scene.ego[: episode.start]
    logged = np.vstack([before, episode.log_ego[:: frames.step][: len(driven) + future[-1]]])
    driven = np.vstack([before, driven[:, : before.shape[1]]])
    teacher = Teacher(scene, logged, future[-1])
    chosen = [
        now
        for now in range(episode.start + 1, len(driven) - future[0])
        if not now % _EVERY or teacher.sees_danger(driven[now:], now)
    ]
    if policy is None:
        labels = [teacher.label(driven[now], now) for now in chosen]
    else:
        labels = _taken_over(lambda: policy, episode, driven, chosen, future[-1])
    kept, motion, poses = [], [], []
    for now, poses_ahead in zip(chosen, labels, strict=True):
        if poses_ahead is not None:
            kept.append(frames[now - episode.start])
            before_us, now_us = scene.time_us[
                [now + past[-2:][0], now]
            ]  # as the past is rebuilt by these times
            motion.append(ego_motion(driven, np.maximum(now + past, -1), (now_us - before_us) / 1e6))
            poses.append(poses_ahead[[0, *future]])
    return States(
        np.array(kept, np.int32),
        np.array(motion, np.float32).reshape(-1, 3),
        np.array(poses).reshape(-1, 1 + len(future), 3),
    )


def _taken_over(
    planner: PlannerFactory, episode: Episode, driven: np.ndarray, frames: Sequence[int], steps: int
) -> list[np.ndarray | None]:
    """For each frame, the [steps + 1, 3] world poses that a planner drives when it takes over there.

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
