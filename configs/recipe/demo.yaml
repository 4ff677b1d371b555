# @package _global_
# The driving recipe at a size that learns the generated town in about two minutes on two cores.
# It is not fine-tuned, as so few rounds gain nothing.
features:
  history_step_s: 0.4
  max_agents: 12
  lane_node_m: 6.0
  lane_scales: [1, 2]
  route_nodes: 8
model:
  width: 48
  fusion_layers: 1
  modes: 3
sampling:
  val_fraction: 0.25
  generated_share: 0.2
  generated_worlds: 100
rollouts:
  at_steps: [400]
  scenarios: 64
  share: 0.3
trainer:
  max_steps: 700
  batch_size: 32
  val_check_interval: 350
  monitor: val/ade
  clip_grad_norm: 5.0
  optimizer: {name: muon, lr: 0.004, weight_decay: 0.01, matrices_only: true}
  schedule: {name: cosine, warmup_steps: 50}
