"""Two planners of your own, and a metric.

planner simulate data.root=DATA planner=examples/own_planner.py:LaneFollower planner.speed_mps=8
"""

import numpy as np

from planner import Plan, to_local, to_world

STEP_S = 0.5
TIMES_S = np.arange(17) * STEP_S


class LaneFollower:
    """Keeps to its lane, turns where the route turns, and stops for what is in front of it."""

    def __init__(self, speed_mps: float = 10.0):
        self.speed_mps, self.path = speed_mps, None

    def plan(self, observation):
        ego = observation.ego[:3]
        if self.path is None:
            self.path = self.find_path(observation)
        arc = np.append(0, np.hypot(*np.diff(self.path, axis=0).T).cumsum())
        start = arc[np.hypot(*(self.path - ego[:2]).T).argmin()]

        others = to_local(np.column_stack([observation.objects.position, observation.objects.heading]), ego)
        gap = others[(others[:, 0] > 0) & (abs(others[:, 1]) < 2), 0].min(initial=np.inf)
        along = start + np.clip((gap - 10) / 3, 0, self.speed_mps) * TIMES_S

        x, y, x1, y1 = (np.interp(along + ahead, arc, axis) for ahead in (0, 1) for axis in self.path.T)
        return Plan.from_poses(
            np.column_stack([x, y, np.arctan2(y1 - y, x1 - x)]), observation.time_us, STEP_S
        )

    def find_path(self, observation):
        lane_map, ego = observation.lane_map, observation.ego
        on_route = set(lane_map.route_lanes(observation.route).tolist())
        lanes = [lane for lane in lane_map.lanes_near(ego[0], ego[1], 5.0) if lane in on_route][:1]
        if not lanes:
            return to_world(np.outer(np.arange(300), [1, 0, 0]), ego[:3])[:, :2]
        while len(lanes) < 30 and (onward := lane_map.successors(lanes[-1]).tolist()):
            lanes.append(max(onward, key=on_route.__contains__))
        return np.concatenate([lane_map.centerline(lane) for lane in lanes])


class Coast:
    """Holds its speed and heading. It plans for all the scenarios of a step at once, as a network would."""

    def plan_batch(self, observations):
        egos = np.stack([observation.ego for observation in observations])
        poses = to_world(egos[:, None, 3:4] * np.outer(TIMES_S, [1, 0, 0]), egos[:, None, :3])
        return [
            Plan.from_poses(own, seen.time_us, STEP_S) for own, seen in zip(poses, observations, strict=True)
        ]


def top_speed(rollout):
    """A simulation metric. Its value becomes a column of scores.parquet."""
    return float(rollout.ego[:, 3].max())
