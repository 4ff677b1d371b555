# Hydra composes a recipe, as in `recipe=nuplan`, onto this.
# Every key has its default in code; `planner COMMAND --help` lists them.
defaults:
  - recipe: null
  - _self_
