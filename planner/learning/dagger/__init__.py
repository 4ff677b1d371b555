"""Training on the states that a model reaches in its own rollouts, as in DAgger (Ross et al., 2011)."""
