"""The stored results of one planner in one mode: writing, reading and rescoring them."""
