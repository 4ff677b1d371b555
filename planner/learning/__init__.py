"""The ways to train a planner, and what they share: samples, splits and validation."""
