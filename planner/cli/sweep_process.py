"""The process of a sweep's job. It watches its sweep itself, since no launcher passes a signal on and then waits."""

import itertools
import json
import os
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from planner.__main__ import start
from planner.cli import INTERRUPTED
from planner.support.gpus import showing
from planner.support.locks import file_lock
from planner.support.processes import exit_with_parent


class Tether(NamedTuple):
    """What ties jobs to their sweep. Jobs on a cluster have only `running`, and so outlive a sweep that is killed."""

    running: str  # a file that is deleted to stop the jobs
    sweep_pid: int | None = None
    locks: str | None = None  # a folder in which each job holds a lock until it has ended
    gpu_sets: list[list[str]] | None = None  # what a job may be shown

    def command(self, number: int) -> list[str]:
        """What starts job `number`, in place of `planner`."""
        return [sys.executable, "-m", __name__, json.dumps([self, number, os.getpid()])]

    def is_cut(self) -> bool:
        try:
            os.kill(self.sweep_pid or os.getpid(), 0)
        except OSError:
            return True
        return not Path(self.running).exists()

    def cut(self) -> None:
        Path(self.running).unlink(missing_ok=True)

    def wait_for_jobs(self) -> None:
        for path in Path(self.locks).iterdir() if self.locks else ():
            with file_lock(path):
                pass

    def take_place(self, number: int, stack: ExitStack) -> None:
        """Takes a lock, and with it the GPUs that the fewest other jobs use."""
        sets = len(self.gpu_sets or [None])
        for place in itertools.count() if self.locks else ():
            layer, chosen = place // sets, (number + place) % sets
            if stack.enter_context(file_lock(Path(str(self.locks), f"{layer}-{chosen}"), 0)):
                os.environ.update(showing(self.gpu_sets[chosen]) if self.gpu_sets else {})
                return


def _main() -> int:
    fields, number, parent_pid = json.loads(sys.argv.pop(1))
    tether = Tether(*fields)

    with ExitStack() as stack:
        tether.take_place(number, stack)
        if tether.is_cut():
            return INTERRUPTED
        exit_with_parent(parent_pid, signal.SIGTERM, tether.is_cut)
        return start()


if __name__ == "__main__":
    sys.exit(_main())
