# run_simulation.py. common.yaml explains the sections.
defaults:
  experiment_name: simulation
  job_name: ${simulation}

presets:
  ego_controller:
    two_stage_controller: {}
    perfect_tracking_controller: {controller: perfect}
    log_play_back_controller: {}
  observation:
    box_observation: {mode: nonreactive}
    idm_agents_observation: {mode: reactive}

renamed:
  data.split: data.split  # ours, which the devkit has no key for
  resume: resume
  time_limit_s: time_limit_s
  planner.idm_planner.*: planner.idm.*
  planner.log_future_planner.*: planner.log_future.*
  planner.simple_planner.acceleration: [planner.simple.acceleration, null]
  planner.simple_planner.*: planner.simple.*
  planner.ml_planner.checkpoint_path: planner.ml.checkpoint
  planner.pdm_closed_planner.trajectory_sampling.num_poses: planner.pdm_closed.trajectory_steps
  planner.pdm_closed_planner.proposal_sampling.num_poses: planner.pdm_closed.proposal_steps
  planner.pdm_closed_planner.idm_policies.*: planner.pdm_closed.*
  planner.pdm_closed_planner.lateral_offsets: planner.pdm_closed.lateral_offsets
  planner.pdm_closed_planner.map_radius: planner.pdm_closed.map_radius
  ego_controller.tracker.q_longitudinal: [lqr.q_longitudinal]
  ego_controller.tracker.r_longitudinal: [lqr.r_longitudinal]
  ego_controller.tracker.q_lateral: [lqr.q_lateral, lqr.q_heading, lqr.q_steering]
  ego_controller.tracker.r_lateral: [lqr.r_lateral]
  ego_controller.tracker.*: lqr.*
  observation.*: traffic.*

fixed:
  planner.pdm_closed_planner.trajectory_sampling.interval_length: 0.1
  planner.pdm_closed_planner.proposal_sampling.interval_length: 0.1
  ego_controller/tracker: lqr_tracker
  ego_controller.tracker.discretization_time: 0.1
  ego_controller.tracker.tracking_horizon: 10
  observation.open_loop_detections_types: [PEDESTRIAN, BARRIER, CZONE_SIGN, TRAFFIC_CONE, GENERIC_OBJECT]
  observation.planned_trajectory_samples: null
  observation.planned_trajectory_sample_interval: null
  simulation_history_buffer_duration: 2.0
  simulation_time_controller: step_simulation_time_controller
  selected_simulation_metrics: null
  simulation_log_main_path: null
  distributed_mode: SINGLE_NODE
  metric_aggregator: ${simulation}_weighted_average
  metric_dir: metrics
  aggregator_metric_dir: aggregator_metric
  aggregated_metric_folder_name: aggregator_metric
  aggregator_save_path: ${output_dir}/aggregator_metric
  runner_report_file: runner_report.parquet

ignored:
  - run_metric  # every run is scored
  - exit_on_failure
  - enable_simulation_progress_bar
  - number_of_cpus_allocated_per_simulation
  - number_of_gpus_allocated_per_simulation
  - max_callback_workers
  - disable_callback_parallelization
  - callback*
  - main_callback*
  - gpu
  - contestant_id
  - submission_id

refused:
  simulation_metric*: the official metrics are fixed; add your own with `planner simulate metrics=file.py:name`
  metric_aggregator.*: the official weights are fixed
  ego_controller.motion_model*: the motion model is fixed

unread_groups:
  simulation: null
  observation: [box_observation, idm_agents_observation]
  ego_controller: [two_stage_controller, log_play_back_controller]
  ego_controller/tracker: lqr_tracker
  ego_controller/motion_model: kinematic_bicycle_model
  simulation_time_controller: step_simulation_time_controller
  simulation_metric: ["simulation_${simulation}", common_metrics]
  metric_aggregator: ${simulation}_weighted_average

# The `defaults` of the devkit's default_simulation.yaml, which projects copy.
usual_defaults:
  - _self_
  - default_experiment
  - default_common
  - default_submission
  - simulation_metric: [default_metrics]
  - metric_aggregator: [default_weighted_average]
  - observation: null
  - ego_controller: null
  - planner: null

# The groups that `+simulation` chooses, whatever a project's main file says.
set_by_experiment: [observation, ego_controller, planner, simulation_metric, metric_aggregator]

preset_of_class:
  TwoStageController: two_stage_controller
  PerfectTrackingController: perfect_tracking_controller
  LogPlaybackController: log_play_back_controller
  LQRTracker: lqr_tracker
  TracksObservation: box_observation
  IDMAgents: idm_agents_observation

# By preset: our planner, and the class that the preset builds.
planners:
  simple_planner: [simple, nuplan.planning.simulation.planner.simple_planner.SimplePlanner]
  idm_planner: [idm, nuplan.planning.simulation.planner.idm_planner.IDMPlanner]
  log_future_planner: [log_future, nuplan.planning.simulation.planner.log_future_planner.LogFuturePlanner]
  ml_planner: [ml, nuplan.planning.simulation.planner.ml_planner.ml_planner.MLPlanner]
  pdm_closed_planner:
    [pdm_closed, tuplan_garage.planning.simulation.planner.pdm_planner.pdm_closed_planner.PDMClosedPlanner]

# The code that ours follow, that of nuplan-devkit 1.2.2 and tuplan_garage b51d5d0: its package, checksum and files.
followed:
  simple_planner:
    - nuplan
    - 9a74688f31b54b4a
    - planning/simulation/planner/simple_planner.py
  idm_planner:
    - nuplan
    - 6e0fc02b497e5d35
    - planning/simulation/planner/*idm_planner.py
    - planning/simulation/observation/idm/idm_policy.py
  log_future_planner:
    - nuplan
    - 53cc882acae522dc
    - planning/simulation/planner/log_future_planner.py
  ml_planner:
    - nuplan
    - 12136f63db68d35b
    - planning/simulation/planner/ml_planner/*.py
    - planning/training/modeling/models/lanegcn_*.py
    - planning/training/preprocessing/feature_builders/agents_feature_builder.py
    - planning/training/preprocessing/feature_builders/vector_map_feature_builder.py
  pdm_closed_planner:
    - tuplan_garage
    - 7f48ace9b43e1ce4
    - planning/simulation/planner/pdm_planner/*closed_planner.py
    - planning/simulation/planner/pdm_planner/abstract_pdm_planner.py
    - planning/simulation/planner/pdm_planner/*/*.py
