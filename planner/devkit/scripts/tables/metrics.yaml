# The labels in the devkit's metrics/*.parquet.
# By metric: its category; the unit of its score, of its measured statistics, and of its series.
metrics:
  corners_in_drivable_area: {category: Planning, series: boolean, computator: drivable_area_compliance}
  drivable_area_compliance: {category: Planning, score: bool}
  driving_direction_compliance:
    {category: Planning, score: bool, unit: meters, series: "progress_along_driving_direction_in_last_1_seconds_[m]"}
  ego_is_comfortable: {category: Violations, score: bool}
  ego_is_making_progress: {category: Planning, score: bool}
  ego_jerk: &jerk {category: Dynamics, unit: meters_per_second_cubed, series: meters_per_second_cubed}
  ego_lon_jerk: *jerk
  ego_lat_acceleration: &acceleration
    {category: Dynamics, unit: meters_per_second_squared, series: meters_per_second_squared}
  ego_lon_acceleration: *acceleration
  ego_yaw_acceleration: {category: Dynamics, unit: radians_per_second_squared, series: radians_per_second_squared}
  ego_yaw_rate: {category: Dynamics, unit: radians_per_second, series: radians_per_second}
  ego_lane_change: {category: Planning, unit: seconds}
  ego_progress_along_expert_route: {category: Planning, unit: meters, series: meters}
  no_ego_at_fault_collisions: {category: Dynamics, score: float, unit: meters_per_second}
  speed_limit_compliance:
    {category: Violations, score: float, unit: meters_per_second, series: "over_speeding[meters_per_second]"}
  time_to_collision_within_bound:
    {category: Planning, score: bool, unit: seconds, series: "time_to_collision_under_3.0_seconds [s]"}
  planner_expert_average_l2_error_within_bound:
    {category: Planning, score: float, unit: meter, series: "avg_planner_expert_ADE_over_all_horizons [meter]"}
  planner_expert_final_l2_error_within_bound:
    {category: Planning, score: float, unit: meter, series: "avg_planner_expert_FDE_over_all_horizons [meter]"}
  planner_expert_average_heading_error_within_bound:
    {category: Planning, score: float, unit: radian, series: "avg_planner_expert_AHE_over_all_horizons [radian]"}
  planner_expert_final_heading_error_within_bound:
    {category: Planning, score: float, unit: radian, series: "avg_planner_expert_FHE_over_all_horizons [radian]"}
  planner_miss_rate_within_bound: {category: Planning, score: bool}

# By the first pattern that a statistic's name fits: its type, and its unit if that is not the metric's.
statistics:
  number_of_*: [COUNT, count]
  max_*: [MAX]
  min_*: [MIN]
  avg_*: [MEAN]
  mean_*: [MEAN]
  p90_*: [P90]
  planner_expert_*_horizon_*: [MEAN]
  planner_miss_rate_horizon_*: [RATIO, ratio]
  ratio_of_*: [RATIO, ratio]
  "*_ratio": [RATIO, ratio]
  "*_total_progress_*": [VALUE]
  "*_score": [VALUE, value]
  "*": [BOOLEAN, boolean]
