"""nuplan-devkit's run_training.py and run_simulation.py, as translations onto the ordinary commands."""
