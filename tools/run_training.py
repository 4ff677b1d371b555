"""Takes the arguments of nuplan-devkit's run_training.py; see docs/from-devkit.md."""

import sys

from planner.cli.devkit_scripts import run_training

if __name__ == "__main__":
    sys.exit(run_training(sys.argv[1:]))
