"""Takes the arguments of nuplan-devkit's run_simulation.py; see docs/from-devkit.md."""

import sys

from planner.cli.devkit_scripts import run_simulation

if __name__ == "__main__":
    sys.exit(run_simulation(sys.argv[1:]))
