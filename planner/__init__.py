"""Train and score learned driving planners."""

__version__ = "0.1.0"
