"""The networks, their losses, and the task that the trainer runs."""
