"""What several closed-loop metrics need to know about the ego's track, worked out once."""

from dataclasses import dataclass

import numpy as np

from planner.scene.boxes import box_at, corner
from planner.scene.frames import moved_ahead
from planner.scene.scene import VX, VY
from planner.scoring.lanes import CornerLanes, LaneList, corner_lanes, driven_route, shared_lanes
from planner.scoring.rollout import Rollout
from planner.support.kernels import kernel


@dataclass(frozen=True, eq=False)
class EgoTrack:
    """Each field has an entry a sample."""

    centers: np.ndarray  # [samples, 3]: the pose of the box's centre
    corners: np.ndarray  # [samples, 4, 2]
    speed_mps: np.ndarray
    route: list[LaneList]  # the lanes that the centre was driving along
    corner_lanes: list[CornerLanes]
    shared_lanes: list[set[int] | None]

    @classmethod
    def of(cls, rollout: Rollout) -> "EgoTrack":
        lane_map, vehicle = rollout.lane_map, rollout.vehicle
        centers = moved_ahead(rollout.ego, vehicle.rear_axle_to_center_m)
        corners = np.empty((len(centers), 4, 2))
        _fill_corners(centers, float(vehicle.length_m), float(vehicle.width_m), corners)
        at_corners = corner_lanes(lane_map, corners)
        shared = {lanes: shared_lanes(lane_map, lanes) for lanes in set(at_corners)}
        speed_mps = np.hypot(rollout.ego[:, VX], rollout.ego[:, VY])
        route = driven_route(lane_map, centers)
        return cls(centers, corners, speed_mps, route, at_corners, [shared[lanes] for lanes in at_corners])


@kernel
def _fill_corners(centers: np.ndarray, length_m: float, width_m: float, corners: np.ndarray) -> None:
    for i in range(len(centers)):
        box = box_at(centers[i, 0], centers[i, 1], centers[i, 2], length_m, width_m)
        for k in range(4):
            corners[i, k, 0], corners[i, k, 1] = corner(box, k)
