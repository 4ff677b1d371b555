"""The defaults that `DrivingEnv`, `ActionPlanner` and `planner reinforce` share."""

ACTION_REPEAT = 4
PERTURB = 0.5
MIRROR = 0.5
SCENARIOS_IN_MEMORY = 2048
