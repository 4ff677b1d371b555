# @package _global_
# A small network that learns the generated town in about a minute on two cores.
features:
  max_agents: 12
  lane_node_m: 4.0
  lane_scales: [1, 2, 4]
  route_nodes: 12
model:
  width: 48
  lane_blocks: 1
  fusion_layers: 1
  modes: 3
sampling:
  val_fraction: 0.25
trainer:
  max_steps: 900
  batch_size: 32
  val_check_interval: 300
  monitor: val/ade
  clip_grad_norm: 5.0
  optimizer: {lr: 0.003, weight_decay: 0.01}
  schedule: {name: cosine, warmup_steps: 50}
