# @package _global_
# recipe=interaction in a few minutes: a narrower network, and less of everything.
defaults:
  - interaction
  - _self_
scenario_filter:
  limit_total_scenarios: 100000
model:
  width: 64
  lane_width: 16
sampling:
  val_fraction: 0.05
  generated_worlds: 400
closed_loop:
  scenarios: 0
rollouts:
  at_steps: [800, 1600]
  scenarios: 200
trainer:
  max_steps: 2500
  val_check_interval: 2500
  monitor: val/ade
  monitor_mode: min
fine_tuning:
  rounds: 30
  generated_share: 0.0
