"""Plain names for the modes and the official metrics."""

from typing import NamedTuple


class Wording(NamedTuple):
    name: str
    short: str  # for a narrow column


MODES = {
    "open_loop": "Open loop",
    "nonreactive": "Closed loop, logged traffic",
    "reactive": "Closed loop, reactive traffic",
}

METRICS = {
    "no_ego_at_fault_collisions": Wording("No at-fault collision", "Crash"),
    "drivable_area_compliance": Wording("Drivable area", "Road"),
    "driving_direction_compliance": Wording("Driving direction", "Way"),
    "ego_is_making_progress": Wording("Making progress", "Stuck"),
    "time_to_collision_within_bound": Wording("Time to collision", "TTC"),
    "ego_progress_along_expert_route": Wording("Progress along route", "Prog."),
    "speed_limit_compliance": Wording("Speed limit", "Speed"),
    "ego_is_comfortable": Wording("Comfort", "Comf."),
    "planner_miss_rate_within_bound": Wording("Miss rate", "Miss"),
    "planner_expert_average_l2_error_within_bound": Wording("Average distance error", "ADE"),
    "planner_expert_final_l2_error_within_bound": Wording("Final distance error", "FDE"),
    "planner_expert_average_heading_error_within_bound": Wording("Average heading error", "AHE"),
    "planner_expert_final_heading_error_within_bound": Wording("Final heading error", "FHE"),
}
