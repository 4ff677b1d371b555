"""The feature cache: the rows of each log that its samples need, and each map once. See docs/formats.md."""
