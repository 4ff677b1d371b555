# What the devkit's keys mean here. training.yaml and simulation.yaml add their own to each section.
#   defaults  the devkit's values, for keys that are read or referred to
#   presets   for each choice of a group, the options that it stands for
#   renamed   our key; a list spreads a list's items over several, and `*` carries the rest of the name over
#   fixed     keys that would change results, accepted only with this value
#   ignored   keys that change no result here
#   refused   keys that cannot be honoured, with the reason
#   unread_groups  groups whose preset files are not read, each with the presets in use when it has no default
defaults:
  group: ${oc.env:NUPLAN_EXP_ROOT,~/nuplan/exp}/exp
  date_format: "%Y.%m.%d.%H.%M.%S"
  experiment_uid: ${now:${date_format}}
  experiment: ${experiment_name}/${job_name}/${experiment_uid}
  output_dir: ${group}/${experiment}
  scenario_builder: nuplan_mini
  scenario_builder.map_root: ${oc.env:NUPLAN_MAPS_ROOT,null}
  scenario_filter: one_continuous_log
  seed: 0
  splitter: nuplan
  worker: ray_distributed
  model: vector_model
  model.feature_dim: 128
  model.num_res_blocks: 3
  model.num_attention_layers: 4
  model.map_net_scales: 4
  model.vector_map_connection_scales: [1, 2, 3, 4]
  model.vector_map_feature_radius: 50
  model.l2a_dist_threshold: 30
  model.a2a_dist_threshold: 20
  model.past_trajectory_sampling.num_poses: 4
  model.past_trajectory_sampling.time_horizon: 1.5
  model.future_trajectory_sampling.num_poses: 16
  model.future_trajectory_sampling.time_horizon: 8

presets:
  worker:
    sequential: {workers: 1}
    single_machine_thread_pool: {}
    ray_distributed: {}

renamed:
  seed: seed
  data.split_seed: data.split_seed  # ours, which the devkit has no key for
  worker.max_workers: workers
  worker.threads_per_node: workers
  model.feature_dim: model.width
  model.num_res_blocks: model.lane_blocks
  model.num_attention_layers: model.attention_layers
  model.map_net_scales: features.lane_hops
  model.vector_map_feature_radius: features.lane_radius_m
  model.l2a_dist_threshold: features.lane_pair_m
  model.a2a_dist_threshold: features.actor_pair_m
  model.past_trajectory_sampling.num_poses: features.history_poses
  model.past_trajectory_sampling.time_horizon: features.history_s
  model.future_trajectory_sampling.num_poses: features.future_poses
  model.future_trajectory_sampling.time_horizon: features.future_s

fixed:
  scenario_builder.include_cameras: false
  scenario_builder.scenario_mapping.subsample_ratio_override: 0.5

ignored:
  - hydra.*
  - hydra/*
  - verbose
  - logger_level
  - logger_format_string
  - log_config
  - enable_profiling
  - max_number_of_workers
  - distribute_by_scenario
  - distributed_timeout_seconds
  - scenario_builder.sensor_root
  - scenario_builder.verbose
  - scenario_builder.max_workers
  - worker.use_process_pool
  - worker.debug_mode
  - worker.log_to_driver
  - worker.logs_subdir

refused:
  scenario_builder.vehicle_parameters*: nuPlan logs are always driven with nuPlan's own vehicle
  scenario_builder.scenario_mapping*: scenarios always have the devkit's standard start and length
  scenario_builder/*: scenarios always have the devkit's standard vehicle, start and length

unread_groups:
  worker: null
  scenario_builder/vehicle_parameters: nuplan_vehicle_parameters
  scenario_builder/scenario_mapping: [nuplan_scenario_mapping, nuplan_challenge_scenario_mapping]

# What the devkit's own scenario builders hold, beside their data_root.
shipped_builder:
  map_root: ${oc.env:NUPLAN_MAPS_ROOT}
  map_version: nuplan-maps-v1.0
  defaults:
    - _self_
    - vehicle_parameters: nuplan_vehicle_parameters
    - scenario_mapping: nuplan_scenario_mapping
    - scenario_mapping: nuplan_challenge_scenario_mapping

# Under $NUPLAN_DATA_ROOT. The devkit's config and its docs disagree, so both are tried.
log_folders:
  nuplan_mini: [nuplan-v1.1/splits/mini, nuplan-v1.1/mini]
  nuplan: [nuplan-v1.1/trainval, nuplan-v1.1/splits/trainval]
  nuplan_challenge: [nuplan-v1.1/test, nuplan-v1.1/splits/test]

# Failing those, the folders of a split that was not merged into one.
log_parts:
  nuplan: [nuplan-v1.1/splits/train*/, nuplan-v1.1/splits/val*/, nuplan-v1.1/train*/, nuplan-v1.1/val*/]
  nuplan_challenge: [nuplan-v1.1/splits/test*/, nuplan-v1.1/test*/]
