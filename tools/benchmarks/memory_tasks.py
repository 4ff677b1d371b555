"""The work whose memory is measured, on either checkout. It imports no PyTorch, whose memory would hide ours."""

import json
import sys

import planner
from planner.datasets.dataset import Dataset
from planner.envs.pool import STEPS_A_SCENARIO


def whole_run(dataset: Dataset, wanted: planner.ScenarioFilter, folder: str) -> int:
    (run,) = planner.simulate(dataset, "log_future", folder, scenario_filter=wanted, split="all")
    return int(run.summary["scored"])


def streaming(dataset: Dataset, wanted: planner.ScenarioFilter, _folder: str) -> int:
    """Brings every scenario through memory."""
    env = planner.DrivingEnv(dataset, split="all", scenario_filter=wanted, scenarios_in_memory=512)
    for read in range(0, len(env.scenarios), 256):
        info = env.reset(seed=read, options={"steps": read * STEPS_A_SCENARIO})[1]
        for _ in range(150):
            info = env.step(info["expert_action"])[4]
    return len(env.scenarios)


if __name__ == "__main__":
    name, (reader, *arguments), count, folder = json.loads(sys.argv[1])
    wanted = planner.ScenarioFilter(limit_total_scenarios=count, shuffle=True)
    if (done := globals()[name](getattr(planner, reader)(*arguments), wanted, folder)) < count:
        sys.exit(f"There are only {done:,} scenarios. Lower --scale.")
