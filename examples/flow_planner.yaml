# Trains examples/flow_planner.py on INTERACTION, on one CPU core. docs/results.md has what it scores.
data:
  name: interaction
scenario_filter:
  # DR_USA_Intersection_MA and DR_DEU_Roundabout_OF are left out, to test unseen roads.
  map_names:
    - DR_CHN_Merging_ZS
    - DR_CHN_Roundabout_LN
    - DR_DEU_Merging_MT
    - DR_USA_Intersection_EP0
    - DR_USA_Intersection_EP1
    - DR_USA_Intersection_GL
    - DR_USA_Roundabout_EP
    - DR_USA_Roundabout_FT
    - DR_USA_Roundabout_SR
  limit_total_scenarios: 400000
cache:
  path: flow-cache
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
  name: examples/flow_planner.py:FlowPlanner
sampling:
  val_fraction: 0.1
closed_loop:
  scenarios: 32
rollouts:
  at_steps: [4000, 8000, 12000]
  scenarios: 250
  share: 0.3
trainer:
  max_steps: 16000
  batch_size: 64
  ema: 0.999
  val_check_interval: 4000
  checkpoint_every_steps: 1000
  resume: true
  monitor: val/closed_loop/score
  monitor_mode: max
  clip_grad_norm: 5.0
  optimizer: {name: muon, lr: 0.003, weight_decay: 0.01, matrices_only: true}
  schedule: {name: cosine, warmup_steps: 100}
