"""The `planner` command in a process of its own. A program that runs commands calls `planner.cli.main`."""

import faulthandler
import sys

from planner.cli import COMMANDS, guarded, main
from planner.support.imports import import_and_freeze_gc


def start() -> int:
    if sys.stderr:
        faulthandler.enable()  # so that a crash in native code says where
    return guarded(_import_command) or main()


def _import_command() -> int:
    for command in COMMANDS.keys() & sys.argv[1:2]:
        import_and_freeze_gc(f"planner.cli.{command}")
    return 0


if __name__ == "__main__":
    sys.exit(start())
