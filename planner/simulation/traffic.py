"""The settings of the official reactive traffic, and how the vehicles of the first iteration become its cars."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from planner.scene.boxes import box_at, boxes_touch, ego_box, object_box
from planner.scene.lane_map import AreaKind, LaneMap
from planner.scene.path import lane_path, nearest_pose, pose_at, thinned
from planner.scene.scene import VX, VY, ObjectKind
from planner.scoring.lanes import in_intersection
from planner.simulation.agents import AGENT
from planner.simulation.cars import CAR
from planner.simulation.episode import Episode
from planner.support.validation import Positive, check_fields

_NOTABLE_SHIFT_M = 0.5


@dataclass(frozen=True, kw_only=True)
class Traffic:
    """How other vehicles drive in reactive mode. The defaults are the official ones."""

    target_velocity: Positive = 10.0  # where no speed limit is known
    min_gap_to_lead_agent: Positive = 1.0
    headway_time: Positive = 1.5
    accel_max: Positive = 1.0
    decel_max: Positive = 2.0
    minimum_path_length: Positive = 20.0
    radius: Positive = 100.0  # a vehicle further from the ego is removed for good

    def __post_init__(self) -> None:
        check_fields(self, Traffic, "traffic.")


def place_cars(
    episode: Episode, is_driven: np.ndarray, target_speed: float, notes: Counter[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The AGENT and the CAR of each vehicle that finds room on a lane. `is_driven` masks the logged boxes."""
    scene, start, lane_map = episode.scene, episode.start, episode.lane_map
    logged, ego, lines = scene.objects, scene.ego[start], lane_map.lanes.centerlines
    present = np.arange(*logged.offsets[start : start + 2])
    taken = [ego_box(ego, scene.vehicle), *(object_box(logged, row) for row in present[~is_driven[present]])]
    rows, cars = list[int](), np.zeros(len(present), CAR)
    for row in present[is_driven[present]].tolist():
        if logged.kind[row] == ObjectKind.BICYCLE:
            notes["bicycles removed at the start"] += 1
            continue
        x, y = logged.position[row]
        options = {lane: lane_path(lines, lane) for lane in _lanes_under(lane_map, x, y)}
        if not options:
            notes["cars removed at the start, as they are on no lane"] += 1
            continue
        poses = {lane: nearest_pose(path, x, y) for lane, path in options.items()}
        # The official comparison of headings is not wrapped.
        _, lane = min((abs(pose[2] - logged.heading[row]), lane) for lane, pose in poses.items())
        *pose, progress_m = poses[lane]
        box = box_at(*pose, *logged.size[row])
        if any(boxes_touch(box, other) for other in taken):
            notes["cars removed at the start, as they overlap something once on their lane"] += 1
            continue
        if math.hypot(box.x - x, box.y - y) > _NOTABLE_SHIFT_M:
            notes[f"cars moved over {_NOTABLE_SHIFT_M} m at the start, onto their lane"] += 1
        speed, limit = math.hypot(*logged.velocity[row]), lane_map.lanes.speed_limit_mps[lane]
        speed = speed if math.isfinite(speed) else math.hypot(ego[VX], ego[VY])
        target_speed = limit if limit > 0 else target_speed  # officially, the previous car's
        car = cars[len(rows)]
        car["progress_m"], car["target_speed"] = progress_m, target_speed
        car["first_lane"], car["first_pose"] = lane, pose
        car["first_state"] = *pose_at(thinned(options[lane]), progress_m), speed
        taken.append(box)
        rows.append(row)

    agents = np.zeros(len(rows), AGENT)
    agents["track"], agents["height_m"] = logged.track[rows], logged.height[rows]
    agents["length_m"], agents["width_m"] = logged.size[rows].T
    agents["valid"], agents["entered_at"] = True, start
    return agents, cars[: len(rows)].copy()


def _lanes_under(lane_map: LaneMap, x: float, y: float) -> list[int]:
    """The lanes at a point or else, within an intersection, the connectors."""
    found = lane_map.lanes_at(x, y)
    lanes = [lane for lane in found if not lane_map.lanes.is_connector[lane]]
    if lanes or not found:
        return lanes
    has_junctions = (lane_map.areas.kind == AreaKind.INTERSECTION).any()
    return found if not has_junctions or in_intersection(lane_map, np.array([[x, y]]))[0] else []
