"""The states that a model reaches when it drives, each with a teacher's target."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from planner.datasets.dataset import HISTORY_S, Dataset, Scenario
from planner.features.actors import ego_motion
from planner.features.augmentation import Augmentation
from planner.features.feature_set import FeatureSet
from planner.features.moment import Moment
from planner.features.recovery import displaced
from planner.learning.closed_loop import drive
from planner.learning.dagger.driving_teacher import taken_over
from planner.learning.dagger.teacher import Teacher
from planner.models.model import Model
from planner.planners.ml import NetworkPlanner
from planner.planners.policy import PolicyPlanner
from planner.scene.scene import AX, HEADING, STEP_S, VX
from planner.simulation import Episode
from planner.simulation.episode import cut_episodes

_EVERY = 5  # of the steps that led into no danger, one in so many is kept


class States(NamedTuple):
    """A row a state."""

    frame: np.ndarray  # int32, of the log
    motion: np.ndarray  # float32 [states, 3], as `ego_motion`
    poses: np.ndarray  # float64 [states, 1 + target poses, 3]: in the world, the ego and then its target


@dataclass(frozen=True)
class AtState(Augmentation):
    """Puts the ego of a logged moment in a reached state."""

    moves_only_ego: ClassVar[bool] = True
    motion: np.ndarray
    poses: np.ndarray

    def vary(self, moment: Moment, random: np.random.Generator) -> Moment:
        """How it got there is not stored, so its past is that of a constant acceleration and yaw rate."""
        speed_mps, acceleration, yaw_rate = self.motion.tolist()
        moment = displaced(moment, np.array(self.poses), speed_mps)
        past, time_us = (column[moment.present :: -1] for column in (moment.scene.ego, moment.scene.time_us))
        time_s = (time_us - time_us[0]) / 1e6
        past[1:, VX] = np.maximum(speed_mps + acceleration * time_s[1:], 0)
        past[:, HEADING], past[:, AX] = past[0, HEADING] + yaw_rate * time_s, acceleration
        velocity = past[:, VX, None] * np.column_stack([np.cos(past[:, HEADING]), np.sin(past[:, HEADING])])
        past[1:, :2] = past[0, :2] + ((velocity[1:] + velocity[:-1]) / 2 * np.diff(time_s)[:, None]).cumsum(
            axis=0
        )
        return moment


def reached_states(
    dataset: Dataset, model: Model, policy: PolicyPlanner | None, scenarios: Sequence[Scenario]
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
