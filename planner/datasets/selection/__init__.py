"""Choosing scenarios from a dataset: the index of its frames, the filter, and the splits."""
