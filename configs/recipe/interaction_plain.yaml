# @package _global_
# The baseline for recipe=interaction: the same network, imitation losses, optimiser and steps, and no more.
defaults:
  - interaction
  - _self_
augmentation:
  name: none
rollouts:
  at_steps: []
loss: {forecast: 0, off_road: 0, collision: 0}
