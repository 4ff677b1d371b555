"""Plain names for the modes, the official metrics and the traffic rules."""

from typing import NamedTuple

from planner.runs.scores import HARD_CASES, NOT_OFFICIAL, Scores


class DisplayName(NamedTuple):
    name: str
    short: str  # for a narrow column


_MODES = {
    "open_loop": "Open loop",
    "nonreactive": "Closed loop, logged traffic",
    "reactive": "Closed loop, reactive traffic",
}

METRICS = {
    "no_ego_at_fault_collisions": DisplayName("No at-fault collision", "Crash"),
    "drivable_area_compliance": DisplayName("Drivable area", "Road"),
    "driving_direction_compliance": DisplayName("Driving direction", "Way"),
    "ego_is_making_progress": DisplayName("Making progress", "Stuck"),
    "time_to_collision_within_bound": DisplayName("Time to collision", "TTC"),
    "ego_progress_along_expert_route": DisplayName("Progress along route", "Prog."),
    "speed_limit_compliance": DisplayName("Speed limit", "Speed"),
    "ego_is_comfortable": DisplayName("Comfort", "Comf."),
    "obstacle_passed": DisplayName("Obstacle passed", "Past"),
    "lane_changes_to_goal": DisplayName("Lane changes to the goal", "Lane"),
    "driving_direction_when_passing": DisplayName("Driving direction when passing", "Pass"),
    "red_light_compliance": DisplayName("Red lights", "Light"),
    "expert_red_light_compliance": DisplayName("Red lights, logged driver", "Log's"),
    "stop_sign_compliance": DisplayName("Stop signs", "Sign"),
    "expert_stop_sign_compliance": DisplayName("Stop signs, logged driver", "Log's"),
    "planner_miss_rate_within_bound": DisplayName("Score for miss rate", "Miss"),
    "planner_expert_average_l2_error_within_bound": DisplayName("Score for average distance", "ADE"),
    "planner_expert_final_l2_error_within_bound": DisplayName("Score for final distance", "FDE"),
    "planner_expert_average_heading_error_within_bound": DisplayName("Score for average heading", "AHE"),
    "planner_expert_final_heading_error_within_bound": DisplayName("Score for final heading", "FHE"),
}


def heading(scores: Scores) -> str:
    if HARD_CASES in scores.settings:
        return f"Hard cases: {NOT_OFFICIAL}"
    if scores.traffic:
        return f"Closed loop, traffic driven by {scores.traffic}: not an official score"
    return _MODES[scores.mode]
