# @package _global_
# Full nuPlan on 8 GPUs. It scales up the INTERACTION recipe by the usual rules, and may need tuning:
# its imitation has only been run briefly, on one GPU and on generated data.
# Give data.root.
scenario_filter:
  num_scenarios_per_type: 30000
  limit_total_scenarios: 1000000
  remove_invalid_goals: true
  shuffle: true
features:
  lane_radius_m: 80.0
  lane_node_m: 6.0
  lane_scales: [1, 2, 4]
  route_nodes: 14
sampling:
  val_fraction: 0.2
  generated_share: 0.2
  generated_worlds: 5000
model:
  width: 256
  lane_width: 64
  lane_blocks: 2
rollouts:
  at_steps: [4000, 7000, 10000, 13000, 16000]
  scenarios: 5000
  share: 0.4
closed_loop:
  scenarios: 256
trainer:
  accelerator: cuda
  devices: 8
  batch_size: 128
  max_batch_weight: 200000
  precision: bf16
  compile: true
  max_steps: 20000
  val_check_interval: 1000
  checkpoint_every_steps: 500
  resume: true
  monitor: val/closed_loop/score
  monitor_mode: max
  save_top_k: 3
  clip_grad_norm: 5.0
  optimizer: {name: muon, lr: 0.002, weight_decay: 0.01, matrices_only: true}
  schedule: {name: cosine, warmup_steps: 500}
fine_tuning:
  rounds: 500
  lr: 0.0003
  scenarios: 768
  minibatches: 42
  group_size: 8
  progress_weight: 6.0
