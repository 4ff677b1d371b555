# The devkit's scenario filters, and one of tuplan_garage's. `remove_invalid_goals` is true unless set.
one_continuous_log:
  log_names: [&log 2021.07.16.20.45.29_veh-35_01095_01486]
all_scenarios: {remove_invalid_goals: false}
training_scenarios: {expand_scenarios: true, shuffle: true}
train150k_split: {num_scenarios_per_type: 4000, expand_scenarios: true, shuffle: true}
few_training_scenarios:
  log_names: &few [*log, 2021.06.07.18.53.26_veh-26_00005_00427, 2021.10.06.07.26.10_veh-52_00006_00398]
  expand_scenarios: true
  shuffle: true
closed_loop_few_training_scenario: {log_names: *few, shuffle: true}
simulation_test_split:
  scenario_types: all
  log_names: ${splitter.log_splits.test}
  num_scenarios_per_type: 100
one_hand_picked_scenario:
  scenario_types: [on_pickup_dropoff]
  log_names: [*log]
  map_names: &las_vegas [us-nv-las-vegas-strip]
  num_scenarios_per_type: 1
one_percent_of_lv_strip_scenarios: {map_names: *las_vegas, limit_total_scenarios: 0.01}
nuplan_challenge_scenarios:
  scenario_types:
    - behind_long_vehicle
    - changing_lane
    - following_lane_with_lead
    - high_lateral_acceleration
    - high_magnitude_speed
    - low_magnitude_speed
    - near_multiple_vehicles
    - starting_left_turn
    - starting_right_turn
    - starting_straight_traffic_light_intersection_traversal
    - stationary_in_traffic
    - stopping_with_lead
    - traversing_pickup_dropoff
    - waiting_for_pedestrian_to_cross
one_of_each_scenario_type:
  map_names: *las_vegas
  num_scenarios_per_type: 1
  scenario_types:
    - accelerating_at_traffic_light_without_lead
    - behind_pedestrian_on_pickup_dropoff
    - changing_lane_to_left
    - crossed_by_vehicle
    - following_lane_with_lead
    - high_magnitude_jerk
    - near_multiple_vehicles
    - on_pickup_dropoff
    - starting_high_speed_turn
    - starting_left_turn
    - starting_protected_noncross_turn
    - starting_unprotected_cross_turn
    - stopping_at_stop_sign_with_lead
    - traversing_narrow_lane
    - waiting_for_pedestrian_to_cross
