"""What a critic is told beside the observation. It uses the log's future, so no actor may see it."""

from typing import Any

import numpy as np

from planner.envs.action import ACTION_SIZE
from planner.scoring.closed_loop import METRICS

# The columns: the metrics so far, four values about what is left, and what the cloning loss reads.
CLONING_MASK = len(METRICS) + 4
EXPERT_ACTION = slice(CLONING_MASK + 1, CLONING_MASK + 1 + ACTION_SIZE)
PRIVILEGED_SIZE = EXPERT_ACTION.stop

_NEAR_EXPERT_M = 5.0


def privileged_values(info: dict[str, Any], shares_worlds: bool = False) -> np.ndarray:
    """[slots, PRIVILEGED_SIZE], from the environment's `info`."""
    to_score_m = info["expert_progress_m"] * (1 - info["ego_progress_along_expert_route"])
    ahead = info["ahead_of_expert_m"] / _NEAR_EXPERT_M
    outlook = [info["steps_left"] / 100, to_score_m / 40, np.tanh(ahead / 3), info["reactive"]]
    # The logged driver is worth cloning only near where they were, and not among IDM's cars.
    cloning_mask = np.exp(-(ahead**2)) * (shares_worlds | ~info["reactive"])
    return np.column_stack([*(info[name] for name in METRICS), *outlook, cloning_mask, info["expert_action"]])
