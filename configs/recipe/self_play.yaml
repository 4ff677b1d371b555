# @package _global_
# For `planner reinforce`. It trains the policy that ships; docs/results.md has what that scores.
data:
  name: generated
  worlds: 16000
env:
  controlled: vehicles
  replayed: 0.55
  observation: self_play
  reward: self_play
  scenarios_in_memory: 512
ppo:
  samples: 400000000
  envs: 2048
  passes: 1
  minibatches: 16
  cloning_weight: 3
  cloning_half_life: 1000000
policy:
  width: 256
trainer:
  precision: bf16
