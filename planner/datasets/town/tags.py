"""Scenario tags under nuPlan's type names. The thresholds are our own."""

import numpy as np

from planner.datasets.town.generated_log import BICYCLE, CAR, CONE, PEDESTRIAN, GeneratedLog
from planner.datasets.town.layout import LEFT, RIGHT, STRAIGHT
from planner.datasets.town.traffic import GREEN
from planner.datasets.town.trips import LANE_CHANGE


def tag_frames(log: GeneratedLog) -> dict[str, np.ndarray]:
    """For each scenario type, a mask of the frames that have it."""
    time_s, speed, legs = log.time_us / 1e6, log.ego.speed_mps, log.trip.legs
    acceleration = np.gradient(speed, time_s)
    lateral = np.abs(speed * np.gradient(log.ego.heading, time_s))
    still, moving = speed < 0.1, speed > 1
    stopping = (acceleration < -0.6) & (speed < 4)

    to_line_m = log.trip.gates[log.leg, 0] - log.progress_m
    at_line, entering = (to_line_m > 0) & (to_line_m < 15), (to_line_m <= 0) & (to_line_m > -5)
    side = np.array([leg.turn.side for leg in legs])[log.leg]
    share = 1 - to_line_m / np.array([leg.road.length_m for leg in legs])[log.leg]
    shift = np.array([leg.lane_shift for leg in legs])[log.leg]
    changing = moving & (shift != 0) & (share > LANE_CHANGE[0]) & (share < np.mean(LANE_CHANGE))

    has_lead, close_lead = log.lead_gap_m < 25, log.lead_gap_m < 10
    lead_length_m = np.array([lead.length_m if lead else 0.0 for lead in log.lead])
    lead_is_bike = np.array([lead is not None and lead.category == BICYCLE.category for lead in log.lead])
    held = at_line & ~close_lead & (log.light != GREEN)
    return {
        "accelerating_at_traffic_light": at_line & (acceleration > 0.6) & (speed < 3),
        "behind_bike": has_lead & lead_is_bike,
        "behind_long_vehicle": has_lead & (lead_length_m > 8),
        "changing_lane": changing,
        "following_lane_with_lead": has_lead & (speed > 3.5) & (to_line_m > 0) & ~changing,
        "high_lateral_acceleration": lateral > 1.5,
        "high_magnitude_speed": speed > 12,
        "low_magnitude_speed": (speed > 0.3) & (speed < 1.2),
        "near_multiple_vehicles": moving & (_count_near(log, CAR.category, 15) >= 4),
        "near_trafficcone_on_driveable": moving & (_count_near(log, CONE.category, 6) > 0),
        "starting_left_turn": entering & (side == LEFT),
        "starting_right_turn": entering & (side == RIGHT),
        "starting_straight_traffic_light_intersection_traversal": entering & (side == STRAIGHT),
        "stationary_at_traffic_light_without_lead": still & held,
        "stationary_in_traffic": still & close_lead,
        "stopping_at_traffic_light_without_lead": stopping & held,
        "stopping_with_lead": stopping & close_lead,
        "traversing_traffic_light_intersection": to_line_m <= -5,
        "waiting_for_pedestrian_to_cross": ~moving & held & _pedestrian_in_front(log),
    }


def _count_near(log: GeneratedLog, category: str, radius_m: float) -> np.ndarray:
    count = np.zeros(len(log.time_us), int)
    for track in log.tracks:
        if track.body.category == category:
            count[track.frame] += np.abs(track.position - log.ego.position[track.frame]) < radius_m
    return count


def _pedestrian_in_front(log: GeneratedLog) -> np.ndarray:
    found = np.zeros(len(log.time_us), bool)
    for body, frame, position, _, _ in log.tracks:
        if body.category == PEDESTRIAN.category:
            local = (position - log.ego.position[frame]) * np.exp(-1j * log.ego.heading[frame])
            found[frame] |= (np.abs(local.real - 10) < 6) & (np.abs(local.imag) < 4)
    return found
