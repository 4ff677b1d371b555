# run_training.py. common.yaml explains the sections.
defaults:
  training: training_vector_model
  experiment_name: training
  job_name: vector_model
  py_func: train
  gpu: true
  scenario_filter: training_scenarios
  cache.cache_path: ${oc.env:NUPLAN_EXP_ROOT,~/nuplan/exp}/cache
  optimizer: adam
  objective: [imitation_objective]
  objective.imitation_objective.weight: 1.0
  data_augmentation: [kinematic_agent_augmentation, agent_dropout_augmentation]
  lr_scheduler.div_factor: 10
  lr_scheduler.final_div_factor: 10
  lr_scheduler.base_momentum: 0.85
  lr_scheduler.max_momentum: 0.95
  lr_scheduler.cycle_momentum: true
  lightning.trainer.params.max_time: "00:16:00:00"
  lightning.trainer.params.precision: 16
  lightning.trainer.params.accelerator: ddp
  lightning.trainer.params.gradient_clip_val: 0
  lightning.trainer.params.gradient_clip_algorithm: norm
  lightning.trainer.checkpoint.monitor: loss/val_loss
  lightning.distributed_training.equal_variance_scaling_strategy: true

presets:
  training:
    training_vector_model: {trainer.max_epochs: 20, trainer.batch_size: 2, trainer.drop_last: true}
  optimizer:
    adam: {trainer.optimizer.name: adam, trainer.optimizer.lr: 5e-5, trainer.optimizer.weight_decay: 5e-4}
    adamw: {trainer.optimizer.name: adamw, trainer.optimizer.lr: 5e-5, trainer.optimizer.weight_decay: 5e-4}
    sgd:
      trainer.optimizer.name: sgd
      trainer.optimizer.lr: 5e-5
      trainer.optimizer.weight_decay: 1e-5
      trainer.optimizer.momentum: 0.95
      trainer.optimizer.nesterov: true
  lr_scheduler:
    one_cycle_lr: {trainer.schedule.name: one_cycle}
    multistep_lr: {trainer.schedule.name: multi_step, trainer.schedule.milestones: [100, 170]}
  lightning.trainer.params.fast_dev_run:
    false: {}
    true: {trainer.max_steps: 1, trainer.limit_val_batches: 1, trainer.limit_test_batches: 1}

renamed:
  trainer.accept_changed_settings: trainer.accept_changed_settings  # ours, which the devkit has no key for
  data_loader.params.batch_size: trainer.batch_size
  data_loader.params.num_workers: trainer.loader_workers
  data_loader.params.drop_last: trainer.drop_last
  data_loader.datamodule.train_fraction: sampling.train_fraction
  data_loader.datamodule.val_fraction: sampling.val_fraction
  lightning.trainer.params.max_epochs: trainer.max_epochs
  lightning.trainer.params.max_steps: trainer.max_steps
  lightning.trainer.params.check_val_every_n_epoch: trainer.val_every_epochs
  lightning.trainer.params.val_check_interval: trainer.val_check_interval
  lightning.trainer.params.limit_train_batches: trainer.limit_train_batches
  lightning.trainer.params.limit_val_batches: trainer.limit_val_batches
  lightning.trainer.params.limit_test_batches: trainer.limit_test_batches
  lightning.trainer.params.accumulate_grad_batches: trainer.accumulate_batches
  lightning.trainer.params.log_every_n_steps: trainer.log_every_steps
  lightning.trainer.params.deterministic: trainer.deterministic
  lightning.trainer.checkpoint.save_top_k: trainer.save_top_k
  lightning.trainer.checkpoint.mode: trainer.monitor_mode
  optimizer.*: trainer.optimizer.*
  lr_scheduler.milestones: trainer.schedule.milestones
  lr_scheduler.gamma: trainer.schedule.gamma
  lr_scheduler.pct_start: trainer.schedule.peak_at
  scenario_type_weights.scenario_type_loss_weights.*: sampling.loss_weights.*

fixed:
  lightning.trainer.params.num_nodes: 1
  lightning.trainer.params.auto_scale_batch_size: false
  lightning.trainer.params.auto_lr_find: false
  lightning.trainer.overfitting.enable: false
  optimizer.dampening: 0
  lr_scheduler.optimizer: null
  lr_scheduler.anneal_strategy: cos
  lr_scheduler.last_epoch: -1
  data_augmentation_scheduler: null
  data_loader.datamodule.test_fraction: 1.0
  warm_up_lr_scheduler: null  # it counts epochs, or groups of batches, where ours counts steps

ignored:
  - cache.force_feature_computation  # a cache here knows its settings, so it is never stale
  - cache.cleanup_cache
  - callbacks*
  - selected_simulation_metrics
  - metric_dir
  - aggregator_metric_dir
  - runner_report_file
  - training_metric*  # all four are always measured
  - objective_aggregate_mode
  - data_loader.params.pin_memory
  - lr_scheduler.max_lr  # the devkit overwrites it with optimizer.lr
  - lr_scheduler.epochs
  - lr_scheduler.steps_per_epoch
  - lightning.trainer.overfitting.params.*
  - lightning.trainer.params.gpus  # the devkit overwrites it; CUDA_VISIBLE_DEVICES chooses
  - lightning.trainer.params.amp_level
  - lightning.trainer.params.terminate_on_nan
  - lightning.trainer.params.num_sanity_val_steps
  - lightning.trainer.params.track_grad_norm
  - lightning.trainer.params.checkpoint_callback
  - lightning.trainer.params.progress_bar_refresh_rate
  - lightning.trainer.params.profiler
  - scenario_type_weights.scenario_type_sampling_weights.scenario_type_weights.*

# By py_func, the keys that only the others use.
unused:
  train:
    - data_loader.datamodule.test_fraction
    - lightning.trainer.params.limit_test_batches
    - data_augmentation.*.trajectory_length
  cache:
    - gpu
    - lightning.*
    - optimizer*
    - "*lr_scheduler*"
    - objective*
    - data_*
    - scenario_type_weights.*
    - model.feature_dim
    - model.num_res_blocks
    - model.num_attention_layers
  test:
    - lightning.trainer.checkpoint.*
    - lightning.trainer.params.max_*
    - lightning.trainer.params.gradient_clip_*
    - optimizer*
    - "*lr_scheduler*"
    - objective*
    - data_augmentation*
    - data_loader.datamodule.train_fraction
    - data_loader.datamodule.val_fraction
    - scenario_type_weights.*
    - model.feature_dim
    - model.num_res_blocks
    - model.num_attention_layers

refused:
  lightning.trainer.params.resume_from_checkpoint: write +checkpoint=FILE to start from its weights

unread_groups:
  training: null
  optimizer: null
  lr_scheduler: null
  objective: null
  data_augmentation: null
  lightning: default_lightning
  data_loader: default_data_loader
  scenario_type_weights: default_scenario_type_weights

augmentations:
  kinematic_agent_augmentation: kinematic
  agent_dropout_augmentation: dropout
  simple_agent_augmentation: simple
  gaussian_smooth_agent_augmentation: gaussian
  kinematic_history_agent_augmentation: history
augmentation_keys: {augment_prob: probability, dropout_rate: rate, use_uniform_noise: uniform, dt: step_s}
objectives: {imitation_objective: devkit_imitation, trajectory_weight_decay_imitation_objective: devkit_decay}
monitors:
  loss/val_loss: val/loss
  objectives/val_imitation_objective: val/loss
  metrics/val_avg_displacement_error: val/avg_displacement_error
  metrics/val_final_displacement_error: val/final_displacement_error
  metrics/val_avg_heading_error: val/avg_heading_error
  metrics/val_final_heading_error: val/final_heading_error
