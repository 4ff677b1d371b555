"""Drives with a policy that `planner reinforce` trained."""

from pathlib import Path
from typing import Annotated

import numpy as np
import torch

from planner.envs.action import acceleration_mps2, write_plan
from planner.envs.reference_line import locate_ego
from planner.envs.self_play import SelfPlayObserver
from planner.models.policy import Policy
from planner.planners.actions import ActionPlanner
from planner.planners.policy_checkpoint import SHIPPED, load_policy, policy_file
from planner.scene.scene import STEP_S, VX
from planner.simulation import Observation
from planner.support.errors import InputError
from planner.support.plugins import load_module
from planner.support.torch_threads import torch_threads
from planner.support.validation import between, check, require

_Trait = Annotated[float, between(-1, 1)]


class NetworkActions(ActionPlanner):
    def __init__(self, policy: Policy) -> None:
        super().__init__(self._act, policy.action_repeat, observation=policy.observer)
        self.policy, self.rolls_back = policy, policy.rolls_back

    @torch.inference_mode()
    @torch_threads(1)  # more gain nothing at this size, and on a busy machine they wait for each other
    def _act(self, observations: dict[str, np.ndarray]) -> np.ndarray:
        return self.policy.act(self.policy.tensors(observations)).cpu().numpy()


class PolicyPlanner(NetworkActions):
    """The policy that ships, or that of a checkpoint of `planner reinforce`.

    `plugins` define your own network or observation. `temperament` is its pace, caution and gentleness, from -1 to 1.
    """

    self_contained = True

    def __init__(
        self,
        checkpoint: Path | None = SHIPPED,
        plugins: tuple[str, ...] = (),
        *,
        temperament: tuple[float, ...] | None = None,
        accept_changed_code: bool = False,
    ) -> None:
        if not checkpoint:  # as from a shell's variable that is not set
            raise InputError(
                "planner.checkpoint: is empty. Name one of `planner reinforce`, "
                "or leave the key out for the policy that ships."
            )
        check(tuple[_Trait, _Trait, _Trait] | None, "planner.temperament", temperament)
        for source in plugins:
            load_module(source, "plugins")
        self.checkpoint = policy_file(checkpoint)
        super().__init__(
            load_policy(self.checkpoint, None if accept_changed_code else "planner.accept_changed_code")
        )
        cause = "needs a policy that learnt with env.observation=self_play"
        require(
            temperament is None or isinstance(self.observe, SelfPlayObserver),
            "planner.temperament",
            temperament,
            cause,
        )
        self.temperament = temperament
        self.training_logs, self.drawn_split = self.policy.training_logs, self.policy.drawn_split

    def outlook(self, observation: Observation, count: int) -> np.ndarray:
        """[count, 3] poses from the present on: the latest action for a second, and then an even speed."""
        drive, ego, path = self._drives[observation.key], observation.ego, np.empty((count, 3))
        (accelerate, left), time_s = drive.action, STEP_S * np.arange(count - 1)
        arc_m = locate_ego(drive.line, ego, drive.arc_m)[0]
        write_plan(drive.line, arc_m, ego, max(accelerate, 0.0), left, self.rolls_back, path)
        speeds = ego[VX] + acceleration_mps2(np.clip(accelerate, -1, 1)) * np.minimum(time_s, 1)
        wanted_m = np.cumsum([0, *np.maximum(speeds, 0) * STEP_S])
        arcs_m = np.cumsum([0, *np.hypot(*np.diff(path[:, :2], axis=0).T) + 1e-9])
        return np.column_stack([np.interp(wanted_m, arcs_m, column) for column in path.T])

    def overruled(self, observation: Observation) -> None:
        """The ego will not follow the latest plan, so the next step needs a new one."""
        self._drives[observation.key].plan = None
