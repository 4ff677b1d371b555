"""Two metrics of what the official score does not punish.

planner rescore RUN metrics=examples/habits.py:from_human_m,examples/habits.py:red_lights_run
"""

import numpy as np

from planner import LightStatus


def from_human_m(rollout):
    """The mean distance to where the logged driver was at the same time, and to the path that they took."""
    ego, human = rollout.ego[:, :2], rollout.expert.states[:, :2]
    apart = np.linalg.norm(ego[:, None] - human, axis=2)
    alongside = apart.argmin(axis=1) < len(human) - 1  # not past the path's end
    return {
        "same_time": float(apart.diagonal().mean()),
        "path": float(apart.min(axis=1)[alongside].mean()) if alongside.any() else 0.0,
    }


def red_lights_run(rollout):
    """How often the rear axle entered a junction's lane of the route while its light was red."""
    lane_map, count = rollout.lane_map, 0
    route = set(lane_map.route_lanes(rollout.route).tolist())
    was_inside = True  # it cannot help where it starts
    for frame, (x, y) in enumerate(rollout.ego[:, :2]):
        inside = [
            lane for lane in lane_map.lanes_at(x, y) if lane in route and lane_map.lanes.has_lights[lane]
        ]
        if inside and not was_inside:
            count += all(lane_map.light_status(rollout, frame)[inside] == LightStatus.RED)
        was_inside = bool(inside)
    return count
