"""Two planners of your own meet at a junction: one drives the ego, and the other the car that crosses.

python examples/junction.py runs/junction
"""

import sys
from pathlib import Path

import numpy as np

from planner import (
    Lane,
    Log,
    ObjectKind,
    Plan,
    Recording,
    TrackDataset,
    build_lane_map,
    load_episodes,
    simulate,
    to_local,
    to_world,
    write_report,
)

SPEED_MPS, STEP_S = 8.0, 0.5
TIMES_S = np.arange(17) * STEP_S
EAST, NORTH = np.eye(2)


class Crossing(TrackDataset):
    """A made-up log, in which two cars head for the same spot and get there together."""

    def find_logs(self):
        return [Log("crossing", Path(__file__))]

    def parse_log(self, log):
        time_s = np.arange(200) / 10
        along_m = SPEED_MPS * (time_s[:, None] - 10)
        return Recording.from_rows(
            time_s=np.tile(time_s, 2),
            track=np.repeat(["eastbound", "northbound"], len(time_s)),
            kind=ObjectKind.VEHICLE,
            position=np.vstack([along_m * EAST, along_m * NORTH]),
            heading=np.repeat([0, np.pi / 2], len(time_s)),
            size=(4.6, 1.9),
            recording_car="eastbound",
        )

    def map_file(self, log, name):
        return log.path

    def parse_map(self, log, name):
        return build_lane_map(
            name, [Lane(0, [-200 * EAST, 200 * EAST]), Lane(1, [-200 * NORTH, 200 * NORTH])]
        )


class Bold:
    """Goes straight on, whatever comes."""

    def plan(self, observation):
        ahead = np.outer(self.speed_mps(observation) * TIMES_S, [1, 0, 0])
        return Plan.from_poses(to_world(ahead, observation.ego[:3]), observation.time_us, STEP_S)

    def speed_mps(self, observation):
        return SPEED_MPS


class Polite(Bold):
    """Slows down for a car that is about to cross in front of it."""

    def speed_mps(self, observation):
        others = observation.objects
        ahead_m, left_m, turn = to_local(
            np.column_stack([others.position, others.heading]), observation.ego[:3]
        ).T
        has_passed = left_m * np.sin(turn) > 5
        gap_m = ahead_m[(ahead_m > 0) & ~has_passed].min(initial=np.inf)
        return np.clip((gap_m - 10) / 4, 0, SPEED_MPS)


if __name__ == "__main__":
    output = Path(sys.argv[1])
    episodes = load_episodes(Crossing(Path(__file__).parent), split="all")
    runs = []
    for traffic in (Bold, Polite):
        runs += simulate(episodes, Bold, output / traffic.__name__, modes="reactive", traffic=traffic)
        result = runs[-1].result(episodes[0].scenario.token)
        print(f"Bold meets {traffic.__name__}, and scores {result.score:.2f}. {result.reason}")
    print(f"The report is {write_report(runs, output / 'report')}")
