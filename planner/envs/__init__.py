"""The simulator as an environment for reinforcement learning: many scenarios in each compiled step."""
