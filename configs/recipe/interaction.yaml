# @package _global_
# The driving recipe, sized for two CPU cores. docs/results.md has what it scores.
defaults:
  - /sites: interaction
  - _self_
scenario_filter:
  limit_total_scenarios: 400000
features:
  history_step_s: 0.4
  max_agents: 12
  agent_radius_m: 50.0
  lane_radius_m: 40.0
  lane_node_m: 4.0
  lane_scales: [1, 3]
  lane_pair_m: 3.0
  route_nodes: 10
model:
  width: 96
  lane_width: 24
  lane_blocks: 1
  fusion_layers: 2
  modes: 4
sampling:
  val_fraction: 0.1
closed_loop:
  scenarios: 64
rollouts:
  at_steps: [1500, 3000, 4500, 6000, 7500]
  scenarios: 400
  share: 0.4
trainer:
  max_steps: 9000
  batch_size: 48
  val_check_interval: 3000
  checkpoint_every_steps: 500
  resume: true
  monitor: val/closed_loop/score
  monitor_mode: max
  clip_grad_norm: 5.0
  optimizer: {name: muon, lr: 0.004, weight_decay: 0.01, matrices_only: true}
  schedule: {name: cosine, warmup_steps: 100}
