"""Drives with a function from the environment's observations to its actions."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from planner.envs.action import ACTION_SIZE, PLAN_POSES, ActionRepeat, write_plan
from planner.envs.defaults import ACTION_REPEAT
from planner.envs.observation import DEFAULT_SIGHT, Surroundings, View, observe
from planner.envs.reference_line import START, reference_line
from planner.envs.views import Observe, Views, built_in_size, observed
from planner.envs.wide_observation import DRIVER, WIDE_SIZE, next_light, observe_widely
from planner.scene.scene import STEP_S
from planner.scoring.rules import RuleData
from planner.simulation import Observation, Plan
from planner.support.errors import InputError
from planner.support.kernel_lists import put, repeated
from planner.support.validation import check

Act = Callable[[Any], ArrayLike]


@dataclass
class _Drive:
    line: np.ndarray
    driver: np.ndarray  # one DRIVER
    arc_m: float = float(START)
    action: tuple[float, float] = (0.0, 0.0)
    plan: Plan | None = None
    made_at: int = 0  # the step


class ActionPlanner:
    """`act` maps the observations of a DrivingEnv, which had this `observation`, to [scenarios, 2] actions.

    `training_logs` are those that it learnt from, and by default the dataset's training split. `trained_in` takes
    the settings from the environment.
    """

    _plans_briefly = True  # too briefly for open loop
    rolls_back = False
    temperament: tuple[float, ...] | None = None  # for the observation of self-play

    def __init__(
        self,
        act: Act,
        action_repeat: int = ACTION_REPEAT,
        *,
        observation: Observe | None = None,
        training_logs: Sequence[str] | None = None,
        drawn_split: bool = False,
    ) -> None:
        check(ActionRepeat, "action_repeat", action_repeat)
        self.act, self.action_repeat, self.observe = act, action_repeat, observation
        self.training_logs, self.drawn_split = training_logs, drawn_split
        self._drives: WeakKeyDictionary[Hashable, _Drive] = WeakKeyDictionary()

    @staticmethod
    def trained_in(env: Any, act: Act) -> Callable[[], "ActionPlanner"]:
        """For `simulate`: builds planners that drive as `act` did in a DrivingEnv, and are not scored on its logs."""
        env = getattr(env, "unwrapped", env)
        if not hasattr(env, "action_repeat"):
            raise InputError("env: must be a DrivingEnv or a DrivingEnv.single, with or without wrappers.")
        return partial(
            ActionPlanner,
            act,
            env.action_repeat,
            observation=env.observe,
            training_logs=env.training_logs,
            drawn_split=env.drawn_split,
        )

    def __getstate__(self) -> dict[str, object]:
        """Its drives stay in this process."""
        return {key: value for key, value in vars(self).items() if key != "_drives"}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _drives=WeakKeyDictionary())

    def plan_batch(self, observations: Sequence[Observation]) -> list[Plan]:
        plans = [self._held_plan(one) for one in observations]
        if places := [place for place, plan in enumerate(plans) if plan is None]:
            due = [observations[place] for place in places]
            actions = np.asarray(self.act(self._shown(due)), np.float64)
            if actions.shape != (len(due), ACTION_SIZE) or not np.isfinite(actions).all():
                raise InputError(f"the policy must give finite actions of shape {(len(due), ACTION_SIZE)}.")
            for place, observation, (accelerate, left) in zip(places, due, actions.tolist(), strict=True):
                drive, poses = self._drives[observation.key], np.empty((PLAN_POSES, 3))
                write_plan(drive.line, drive.arc_m, observation.ego, accelerate, left, self.rolls_back, poses)
                drive.plan = plans[place] = Plan.from_poses(poses, observation.time_us, STEP_S)
                drive.action, drive.made_at = (accelerate, left), observation.step
        return plans  # type: ignore[return-value]

    def _held_plan(self, observation: Observation) -> Plan | None:
        drive = self._drives.get(observation.key)
        return drive.plan if drive and observation.step - drive.made_at < self.action_repeat else None

    def _shown(self, observations: list[Observation]) -> Any:
        built_in = np.empty((len(observations), built_in_size(self.observe)), np.float32)
        for one, values in zip(observations, built_in, strict=True):
            if one.key not in self._drives:
                self._drives[one.key] = self._start(one, len(values) == WIDE_SIZE)
            drive, view = self._drives[one.key], self._view_of(one)
            if len(values) == WIDE_SIZE:
                light = one._light_of(next_light(drive.line, drive.arc_m))
                drive.arc_m = observe_widely(view, drive.arc_m, light, drive.driver, values)
            else:
                drive.arc_m = observe(view, drive.arc_m, DEFAULT_SIGHT, values)
        if self.observe is None:
            return built_in
        return observed(self.observe, Views(built_in, partial(self._surroundings, observations)))

    def _start(self, one: Observation, seeks_goal: bool) -> _Drive:
        random = np.random.default_rng([abs(one.time_us), one._boxes[-1] + 1])
        usual = getattr(self.observe, "ego_temperament", (0.0, 0.0, 0.0))
        drawn = usual if one.is_ego else random.uniform(-1, 1, len(usual))
        driver = np.array([(START, False, self.temperament or drawn, not one.is_ego)], DRIVER)
        return _Drive(
            reference_line(one.lane_map, one.route, one.ego, one.goal if seeks_goal else None), driver
        )

    def _view_of(self, one: Observation) -> View:
        objects, frame, track = one._boxes
        return View(
            self._drives[one.key].line, one.ego, one.vehicle, objects, frame, one.red_lanes, 1.0, track
        )

    def _surroundings(self, observations: list[Observation]) -> list[Surroundings]:
        each = []
        for one in observations:
            lanes, rules = one.lane_map.lanes, RuleData.of(one.lane_map, one.history.lights)
            view, arc_m = self._view_of(one), self._drives[one.key].arc_m
            each.append(
                Surroundings(view, arc_m, (lanes.centerlines, lanes.arc_m), rules, len(one.history) - 1)
            )
        batch = repeated(each[0], len(each))
        for index, surroundings in enumerate(each):
            put(batch, index, surroundings)
        return batch
