"""Drives with a function from the environment's observations to its actions."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from planner.envs.action import ACTION_SIZE, PLAN_POSES, ActionRepeat, write_plan
from planner.envs.guide import START, make_guide
from planner.envs.observation import OBSERVATION_SIZE, View, observe
from planner.scene.scene import STEP_S
from planner.simulation import Observation, Plan
from planner.support.errors import InputError
from planner.support.validation import check


@dataclass
class _Drive:
    guide: np.ndarray
    place: float = float(START)
    action: tuple[float, float] = (0.0, 0.0)
    plan: Plan | None = None
    made_at: int = 0  # the step


class ActionPlanner:
    """`act` maps [scenarios, values] observations of a DrivingEnv to [scenarios, 2] actions.

    With the environment's `action_repeat`, it drives just as it did there.
    """

    _plans_briefly = True  # too briefly for open loop

    def __init__(self, act: Callable[[np.ndarray], ArrayLike], action_repeat: int = 1) -> None:
        check(ActionRepeat, "action_repeat", action_repeat)
        self.act, self.action_repeat = act, action_repeat
        self._drives: WeakKeyDictionary[Hashable, _Drive] = WeakKeyDictionary()

    def __getstate__(self) -> dict[str, object]:
        """Its drives stay in this process."""
        return {key: value for key, value in vars(self).items() if key != "_drives"}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _drives=WeakKeyDictionary())

    def plan_batch(self, observations: Sequence[Observation]) -> list[Plan]:
        if due := [one for one in observations if self._is_due(one)]:
            actions = np.asarray(self.act(np.stack([self._observe(one) for one in due])), np.float64)
            if actions.shape != (len(due), ACTION_SIZE) or not np.isfinite(actions).all():
                raise InputError(f"the policy must give finite actions of shape {(len(due), ACTION_SIZE)}.")
            for observation, (accelerate, left) in zip(due, actions.tolist(), strict=True):
                drive, poses = self._drives[observation.key], np.empty((PLAN_POSES, 3))
                write_plan(drive.guide, drive.place, observation.ego, accelerate, left, poses)
                drive.plan = Plan.from_poses(poses, observation.time_us, STEP_S)
                drive.action, drive.made_at = (accelerate, left), observation.step
        return [self._drives[one.key].plan for one in observations]  # type: ignore[misc]

    def _is_due(self, observation: Observation) -> bool:
        drive = self._drives.get(observation.key)
        return not (drive and drive.plan) or observation.step - drive.made_at >= self.action_repeat

    def _observe(self, observation: Observation) -> np.ndarray:
        ego, past, values = observation.ego, observation.history, np.empty(OBSERVATION_SIZE, np.float32)
        if observation.key not in self._drives:
            self._drives[observation.key] = _Drive(make_guide(observation.lane_map, observation.route, ego))
        drive = self._drives[observation.key]
        view = View(
            drive.guide, ego, observation.vehicle, past.objects, len(past) - 1, observation.red_lanes, 1.0
        )
        drive.place = observe(view, drive.place, values)
        return values
