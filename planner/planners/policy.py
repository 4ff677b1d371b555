"""Drives with a policy that `planner reinforce` trained."""

from pathlib import Path

import numpy as np
import torch

from planner.models.policy import Policy, load_policy
from planner.planners.actions import ActionPlanner

_SHIPPED = Path(__file__).with_name("policy.pt")


class NetworkActions(ActionPlanner):
    def __init__(self, policy: Policy, action_repeat: int) -> None:
        super().__init__(self._act, action_repeat)
        self.policy = policy

    @torch.inference_mode()
    def _act(self, observations: np.ndarray) -> np.ndarray:
        return self.policy.act(torch.from_numpy(observations).to(self.policy.log_std.device)).cpu().numpy()


class PolicyPlanner(NetworkActions):
    """The policy of a checkpoint. Without one, it is the policy that comes with planner."""

    def __init__(self, checkpoint: Path | None = None) -> None:
        self.checkpoint = Path(checkpoint or _SHIPPED).expanduser()
        trained = load_policy(self.checkpoint)
        super().__init__(trained.network, trained.action_repeat)
        self.training_logs, self.drawn_split = trained.training_logs, trained.drawn_split
