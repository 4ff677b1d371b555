# @package _global_
# The driving recipe, sized for a CPU. docs/results.md has what it scores.
defaults:
  - /sites: interaction
  - _self_
scenario_filter:
  limit_total_scenarios: 400000
features:
  history_step_s: 0.4
  max_agents: 12
  agent_radius_m: 50.0
  lane_radius_m: 45.0
  lane_node_m: 6.0
  lane_scales: [1, 2]
  lane_pair_m: 4.0
  route_nodes: 8
model:
  width: 96
  lane_width: 24
sampling:
  val_fraction: 0.1
  generated_share: 0.33
closed_loop:
  scenarios: 64
rollouts:
  at_steps: [2000, 4000, 6000, 8000, 10000]
  scenarios: 400
  share: 0.4
trainer:
  max_steps: 12000
  batch_size: 48
  val_check_interval: 4000
  checkpoint_every_steps: 500
  resume: true
  monitor: val/closed_loop/score
  monitor_mode: max
  clip_grad_norm: 5.0
  optimizer: {name: muon, lr: 0.004, weight_decay: 0.01, matrices_only: true}
  schedule: {name: cosine, warmup_steps: 100}
fine_tuning:
  rounds: 580
  lr: 0.0004
  scenarios: 96
  minibatches: 42
  group_size: 8
  progress_weight: 6.0
  generated_share: 0.2
