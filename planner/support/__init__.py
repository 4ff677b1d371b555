"""Plumbing that knows nothing of driving: errors, files, compiled kernels, workers and progress."""
