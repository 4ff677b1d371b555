"""Running planners over a dataset: workers, time limits, and continuing an unfinished run."""
