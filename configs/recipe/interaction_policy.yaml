# @package _global_
# For `planner reinforce`. docs/results.md has what it scores.
defaults:
  - /sites: interaction
  - _self_
env:
  scenarios_in_memory: 8192
  reactive: 0.0625
ppo:
  samples: 25000000
