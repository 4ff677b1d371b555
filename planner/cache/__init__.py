"""The feature cache: the rows of each log that its samples need, and their maps. See docs/formats.md."""
