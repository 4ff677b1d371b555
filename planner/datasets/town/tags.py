"""Scenario tags under nuPlan's type names. The thresholds are our own."""

import numpy as np

from planner.datasets.town.generated_log import GeneratedLog, Track
from planner.scene.scene import LightStatus, ObjectKind, Vehicle

_FRONT_M = Vehicle().rear_axle_to_center_m + Vehicle().length_m / 2


def tag_frames(log: GeneratedLog) -> dict[str, np.ndarray]:
    """For each scenario type, a mask of the frames that have it."""
    time_s, speed = log.time_us / 1e6, log.ego.speed_mps
    acceleration = np.gradient(speed, time_s)
    lateral = np.abs(speed * np.gradient(log.ego.heading, time_s))
    still, moving = speed < 0.1, speed > 1
    stopping = (acceleration < -0.6) & (speed < 4)

    to_line_m = np.append(log.starts_m[1::2], np.inf)[log.street] - log.progress_m
    at_line, entering = (to_line_m > 0) & (to_line_m < 15), (to_line_m <= 0) & (to_line_m > -5)
    turns_rad = [np.angle(road.direction[-1] / road.direction[0]) for road in log.roads[1::2]]
    side = np.round(np.append(turns_rad, 0) / (np.pi / 2))[log.street]  # 1 is left
    directions = np.concatenate([road.direction for road in log.roads])
    starts = np.cumsum([0, *(len(road.direction) for road in log.roads[:-1])])
    along = directions[np.interp(log.progress_m, log.starts_m, starts).astype(int)]
    is_askew = np.abs(np.angle(np.exp(1j * log.ego.heading) / along)) > 0.06
    has_turned = log.progress_m - log.starts_m[::2][log.street] > 5
    changing = moving & is_askew & has_turned & (to_line_m > 5)

    vehicles, bikes = _of_kind(log, ObjectKind.VEHICLE), _of_kind(log, ObjectKind.BICYCLE)
    cones, walkers = _of_kind(log, ObjectKind.TRAFFIC_CONE), _of_kind(log, ObjectKind.PEDESTRIAN)
    long = [track for track in vehicles if track.body.length_m > 8]
    lead_gap_m = _gap_m(log, vehicles + bikes)
    has_lead, close_lead = lead_gap_m < 25, lead_gap_m < 10
    held = at_line & ~close_lead & (log.light != LightStatus.GREEN)
    return {
        "accelerating_at_traffic_light": at_line & (acceleration > 0.6) & (speed < 3),
        "behind_bike": _gap_m(log, bikes) < 25,
        "behind_long_vehicle": _gap_m(log, long) < 25,
        "changing_lane": changing,
        "following_lane_with_lead": has_lead & (speed > 3.5) & (to_line_m > 0) & ~changing,
        "high_lateral_acceleration": lateral > 1.5,
        "high_magnitude_speed": speed > 12,
        "low_magnitude_speed": (speed > 0.3) & (speed < 1.2),
        "near_multiple_vehicles": moving & (_count_near(log, vehicles, 15) >= 4),
        "near_trafficcone_on_driveable": moving & (_count_near(log, cones, 6) > 0),
        "starting_left_turn": entering & (side == 1),
        "starting_right_turn": entering & (side == -1),
        "starting_straight_traffic_light_intersection_traversal": entering & (side == 0),
        "stationary_at_traffic_light_without_lead": still & held,
        "stationary_in_traffic": still & close_lead,
        "stopping_at_traffic_light_without_lead": stopping & held,
        "stopping_with_lead": stopping & close_lead,
        "traversing_traffic_light_intersection": to_line_m <= -5,
        "waiting_for_pedestrian_to_cross": ~moving & held & (_gap_m(log, walkers, aside_m=4) < 12),
    }


def _of_kind(log: GeneratedLog, kind: ObjectKind) -> list[Track]:
    return [track for track in log.tracks if track.body.kind == kind]


def _count_near(log: GeneratedLog, tracks: list[Track], radius_m: float) -> np.ndarray:
    count = np.zeros(len(log.time_us), int)
    for track in tracks:
        count[track.frame] += np.abs(track.position - log.ego.position[track.frame]) < radius_m
    return count


def _gap_m(log: GeneratedLog, tracks: list[Track], aside_m: float = 1.8) -> np.ndarray:
    """From the ego's bumper to the nearest of some objects straight ahead. Wheeled ones must head its way."""
    gap_m = np.full(len(log.time_us), np.inf)
    for body, frame, position, heading, _ in tracks:
        local = (position - log.ego.position[frame]) * np.exp(-1j * log.ego.heading[frame])
        is_aligned = (np.cos(heading - log.ego.heading[frame]) > 0.9) | (body.kind == ObjectKind.PEDESTRIAN)
        is_ahead = is_aligned & (local.real > _FRONT_M) & (np.abs(local.imag) < aside_m)
        np.minimum.at(gap_m, frame[is_ahead], local.real[is_ahead] - _FRONT_M - body.length_m / 2)
    return gap_m
