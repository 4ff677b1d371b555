"""One job of a sweep. It is a process of its own, so that not even a crash stops the others."""

import math
import os
import subprocess
import sys
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from planner.cli import BAD_INPUT, INTERRUPTED, SOME_FAILED
from planner.cli.sweep_process import Tether
from planner.runs.run import CONFIG, SUMMARY
from planner.runs.training import FINE_TUNED
from planner.support.errors import InputError
from planner.support.files import read_json, write_json
from planner.support.hashing import file_stamp
from planner.support.processes import exit_with_parent
from planner.support.signals import STOP_SIGNALS, stop_requests
from planner.support.text import read_yaml

_VALUES = ".job.json"
_for_life = ExitStack()


class Outcome(NamedTuple):
    number: int
    values: list[str]
    status: int | None = None
    objective: tuple[str, float] | None = None


@dataclass(frozen=True)
class Jobs:
    command: str
    fixed: list[str]
    has_output_dir: bool
    working_dir: Path
    reports: Path  # a launcher may run jobs on other machines, so each leaves its outcome here
    tether: Tether

    def run(self, number: int, folder: Path, values: list[str]) -> None:
        if self.tether.is_cut():
            return
        report = self.reports / f"{number}.json"
        write_json(report, Outcome(number, values))
        print(f"\n== Job {number}: {' '.join(values)}", flush=True)
        summary = folder / SUMMARY
        earlier = summary.exists() and file_stamp(summary)
        status = self._status(number, folder, values)
        is_new = status in (0, SOME_FAILED) and summary.exists() and file_stamp(summary) != earlier
        objective = objective_in(folder, self.command) if is_new else None
        if not self.tether.is_cut():
            write_json(report, Outcome(number, values, status, objective))

    def outcomes(self) -> list[Outcome]:
        return sorted(Outcome(*read_json(path)) for path in self.reports.glob("*.json"))

    def _status(self, number: int, folder: Path, values: list[str]) -> int:
        if self.has_output_dir and (earlier := values_in(folder)) not in (None, sorted(values)):
            cause = f"holds the job {' '.join(earlier or ())}. Choose another output_dir"
            print(f"error: {folder}: {cause}.", file=sys.stderr)
            return BAD_INPUT
        output = []
        if self.has_output_dir:
            write_json(folder / _VALUES, sorted(values))
            output = [f"output_dir='{folder}'"]
        arguments = [*self.tether.command(number), self.command, *self.fixed, *values, *output]
        is_sweep = os.getpid() == self.tether.sweep_pid  # which has its own way to stop every job
        with (
            nullcontext(lambda: False) if is_sweep else stop_requests() as should_stop,
            subprocess.Popen(arguments, cwd=self.working_dir) as process,
        ):
            while process.returncode is None and not should_stop():
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.1)
            process.terminate()
        return INTERRUPTED if -process.returncode in STOP_SIGNALS else process.returncode


def outlast_jobs() -> None:
    """Starts a worker of joblib's. Should a signal end even an idle one, joblib would kill every job."""
    _for_life.enter_context(stop_requests())
    exit_with_parent(os.getppid())


def values_in(folder: Path) -> list[str] | None:
    """Those of the job that has left something in a folder."""
    return read_json(folder / _VALUES) if (folder / _VALUES).exists() and any(folder.glob("[!.]*")) else None


def objective_in(folder: Path, command: str) -> tuple[str, float] | None:
    """A simulation's score, with failures as zeros so that failing cannot pay; else the monitored metric."""
    with suppress(InputError, KeyError, TypeError, ValueError):
        summary = read_json(folder / SUMMARY)
        if command == "simulate":
            scores = [run["score_failures_as_zero"] for run in summary.get("runs", [summary])]
            name, value = "score", sum(scores) / len(scores)
        else:
            name = read_yaml(folder / CONFIG)["trainer"]["monitor"]
            name = name.replace("val/", "test/", 1) if command == "test" else name
            metrics = summary["metrics"]
            if (folder / FINE_TUNED).exists():  # its result is the job's
                summary = read_json(folder / FINE_TUNED / SUMMARY)
            value = float((metrics | summary["metrics"])[name])
        if math.isfinite(value) and summary.get("stopped_by") != "signal":
            return name, value
    return None
