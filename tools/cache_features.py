"""The same as `planner cache`."""

import sys

from planner.cli import main

if __name__ == "__main__":
    sys.exit(main(["cache", *sys.argv[1:]]))
