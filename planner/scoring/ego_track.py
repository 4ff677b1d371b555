"""What several closed-loop metrics need to know about the ego's track, worked out once."""

from dataclasses import dataclass

import numpy as np

from planner.scene.boxes import box_at, corner
from planner.scene.frames import moved_ahead
from planner.scene.path import copy_rows
from planner.scene.scene import VX, VY, Vehicle
from planner.scoring.corners import SETS_SHAPE, SHARED, LaneGraph, follow_corners
from planner.scoring.lanes import LaneList, driven_route
from planner.scoring.rollout import Rollout
from planner.support.kernels import kernel


@dataclass(frozen=True, eq=False)
class EgoTrack:
    """Each field has an entry a sample."""

    centers: np.ndarray  # [samples, 3]: the pose of the box's centre
    corners: np.ndarray  # [samples, 4, 2]
    speed_mps: np.ndarray
    route: list[LaneList]  # the lanes that the centre was driving along
    on_lanes: np.ndarray  # bool [samples, 4]: whether each corner is on a lane
    shared_lanes: list[set[int] | None]  # those that hold the whole box; empty off all, None astride several

    @classmethod
    def of(cls, rollout: Rollout) -> "EgoTrack":
        lane_map, vehicle = rollout.lane_map, Vehicle(*map(float, rollout.vehicle))
        centers = moved_ahead(rollout.ego, vehicle.rear_axle_to_center_m)
        corners, sets, astride = _follow(LaneGraph.of(lane_map), centers, vehicle)
        held = sets[:, SHARED, : sets[:, SHARED, 0].max() + 1].tolist()
        shared = [
            None if split else set(row[1 : row[0] + 1]) for row, split in zip(held, astride, strict=True)
        ]
        speed_mps = np.hypot(rollout.ego[:, VX], rollout.ego[:, VY])
        return cls(centers, corners, speed_mps, driven_route(lane_map, centers), sets[:, :4, 0] > 0, shared)


@kernel
def _follow(
    graph: LaneGraph, centers: np.ndarray, vehicle: Vehicle
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    samples = len(centers)
    corners, astride = np.empty((samples, 4, 2)), np.empty(samples, np.bool_)
    sets, now = np.empty((samples, *SETS_SHAPE), np.int64), np.zeros(SETS_SHAPE, np.int64)
    for i in range(samples):
        box = box_at(centers[i, 0], centers[i, 1], centers[i, 2], vehicle.length_m, vehicle.width_m)
        for k in range(4):
            corners[i, k, 0], corners[i, k, 1] = corner(box, k)
        astride[i] = follow_corners(graph, box, i, now)
        copy_rows(now[:, : now[:, 0].max() + 1], sets[i])
    return corners, sets, astride
