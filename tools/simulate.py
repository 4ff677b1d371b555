"""The same as `planner simulate`."""

import sys

from planner.cli import main

if __name__ == "__main__":
    sys.exit(main(["simulate", *sys.argv[1:]]))
