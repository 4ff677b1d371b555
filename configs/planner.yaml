# The groups that a command line chooses from, as in `data=argoverse` or `recipe=nuplan`.
# Every key has its default in code; `planner COMMAND --help` lists them.
defaults:
  - data: null
  - features: null
  - model: null
  - recipe: null
  - _self_
