# @package _global_
# The baseline for recipe=interaction: the same network, optimiser and steps, trained by plain imitation.
defaults:
  - interaction
  - _self_
augmentation:
  name: none
rollouts:
  at_steps: []
loss: {imitation: 1, speed: 0, path: 0, forecast: 0, off_road: 0, collision: 0}
