# @package _global_
# The baseline for recipe=interaction: the same network, imitation losses, optimiser and steps, and no more.
defaults:
  - interaction
  - _self_
model: {ego_history: true, ego_dropout: 0.0}
augmentation:
  name: none
rollouts:
  at_steps: []
sampling:
  generated_share: 0
loss: {forecast: 0, off_road: 0, collision: 0, progress: 0, time_to_collision: 0}
fine_tuning:
  rounds: 0
