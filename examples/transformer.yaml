# Trains examples/transformer.py on INTERACTION, on one CPU core. docs/results.md has what it scores.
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
  limit_total_scenarios: 300000
cache:
  path: polyline-cache
features:
  name: polylines
  history_step_s: 0.4
  future_poses: 16
  max_agents: 12
  agent_radius_m: 50.0
  map_radius_m: 30.0
  line_pieces: 6
model:
  name: examples/transformer.py:Transformer
sampling:
  val_fraction: 0.03
closed_loop:
  scenarios: 32
rollouts:
  at_steps: [1500, 3000, 4500, 6000]
  scenarios: 300
  share: 0.4
trainer:
  max_steps: 8000
  batch_size: 48
  val_check_interval: 2000
  checkpoint_every_steps: 500
  resume: true
  clip_grad_norm: 5.0
  optimizer: {name: muon, lr: 0.004, weight_decay: 0.01, matrices_only: true}
  schedule: {name: cosine, warmup_steps: 100}
