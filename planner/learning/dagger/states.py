"""The states that a model reaches when it drives, each with a teacher's target."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from planner.datasets.dataset import HISTORY_S, Dataset, Scenario
from planner.features.actors import ego_motion
from planner.features.feature_set import FeatureSet
from planner.learning.closed_loop import drive
from planner.learning.dagger.driving_teacher import taken_over
from planner.learning.dagger.mixing import States
from planner.learning.dagger.teacher import Teacher
from planner.models.model import Model
from planner.planners.ml import NetworkPlanner
from planner.planners.policy import PolicyPlanner
from planner.planners.serving import ServedModel
from planner.scene.scene import STEP_S
from planner.simulation import Episode
from planner.simulation.episode import cut_episodes

_EVERY = 5  # of the steps that led into no danger, one in so many is kept


def reached_states(
    dataset: Dataset, model: Model | ServedModel, policy: PolicyPlanner | None, scenarios: Sequence[Scenario]
) -> list[States | Exception]:
    """Others replay their logs, so that the cached moment of a frame holds the traffic that the model met."""
    features = model.features
    episodes = cut_episodes(dataset, scenarios, max(features.lookback_s, HISTORY_S))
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
    spacing_s = STEP_S * float(np.diff(past)[-1]) if len(past) > 1 else STEP_S
    chosen = [
        now
        for now in range(episode.start + 1, len(driven) - future[0])
        if not now % _EVERY or teacher.sees_danger(driven[now:], now)
    ]
    if policy is None:
        labels = [teacher.label(driven[now], now) for now in chosen]
    else:
        labels = taken_over(lambda: policy, episode, driven, chosen, future[-1])
    kept, motion, poses = [], [], []
    for now, poses_ahead in zip(chosen, labels, strict=True):
        if poses_ahead is not None:
            kept.append(frames[now - episode.start])
            motion.append(ego_motion(driven, np.maximum(now + past, -1), spacing_s))
            poses.append(poses_ahead[[0, *future]])
    return States(
        np.array(kept, np.int32),
        np.array(motion, np.float32).reshape(-1, 3),
        np.array(poses).reshape(-1, 1 + len(future), 3),
    )
