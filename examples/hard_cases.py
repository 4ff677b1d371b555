"""Makes three hard cases of a logged scenario, and compares two planners on them.

python examples/hard_cases.py ~/nuplan/dataset runs/hard
"""

import math
import sys
from pathlib import Path

from planner import NuPlan, ObjectKind, ScenarioFilter, load_episodes, simulate, write_report


def hard_cases(episode):
    speed_mps = episode.expert.states[0, 3]
    kerb = episode.pose_ahead(4 * speed_mps + 10, left_m=-4.0, turn_rad=math.pi / 2)
    return [
        episode.with_object(ObjectKind.VEHICLE, episode.pose_ahead(40, left_m=-1.0)).named("parked_car"),
        episode.with_object(ObjectKind.PEDESTRIAN, kerb, speed_mps=1.5, start_s=2.0).named(
            "crossing_pedestrian"
        ),
        episode.with_ego(episode.pose_ahead(0, left_m=0.8, turn_rad=0.1)).named("off_centre_start"),
    ]


if __name__ == "__main__":
    root, output = sys.argv[1], Path(sys.argv[2])
    logged = load_episodes(NuPlan(root), ScenarioFilter(limit_total_scenarios=8), split="val")
    episodes = hard_cases(max(logged, key=lambda episode: episode.expert.states[:, 3].min()))

    idm, pdm = simulate(episodes, ["idm", "pdm_closed"], output / "runs")
    for episode in episodes:
        print(episode.scenario.type)
        for run in (idm, pdm):
            result = run.result(episode.scenario.token)
            print(f"  {run.planner:12}{result.score:.3f}  {result.reason}")
    print(f"The report is {write_report([idm, pdm], output / 'report')}")
