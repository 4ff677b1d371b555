"""Makes a checkpoint of `planner reinforce recipe=self_play` the policy that ships: python tools/ship_policy.py FILE"""

import sys

from planner.planners.policy_checkpoint import SHIPPED
from planner.support.checkpoint_file import load_checkpoint, save_checkpoint

_KEPT = "format", "version", "metadata", "step", "epoch", "metrics"

checkpoint = load_checkpoint(sys.argv[1])
if not all(name.startswith("world-") for name in checkpoint["metadata"]["training_logs"]):
    sys.exit(f"{sys.argv[1]}: learnt from real logs, whose licences forbid shipping it.")
checkpoint["metadata"]["_marks"] = []  # a generated world is known by its name
weights = {name: value for name, value in checkpoint["model"].items() if name.startswith("policy.")}
save_checkpoint(SHIPPED, {key: checkpoint[key] for key in _KEPT} | {"model": weights})
