# @package _global_
# For `planner reinforce`. docs/results.md says how it trained the policy that ships.
data:
  name: generated
  seed: 1000  # so that the default worlds are new to the policy
  worlds: 20000
env:
  controlled: vehicles
  replayed: 0.65
  observation: self_play
  reward: self_play
  scenarios_in_memory: 384
policy:
  width: 384
  agent_width: 128
ppo:
  samples: 245000000
  envs: 2048
  passes: 1
  entropy_weight: 0.006
  cloning_weight: 3
  cloning_half_life: 1000000
trainer:
  precision: auto
  optimizer:
    lr: 0.0006
  val_every_epochs: 200
