"""One job of a sweep. It is a process of its own, so that not even a crash stops the others."""

import math
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from planner.cli import BAD_INPUT, INTERRUPTED, SOME_FAILED
from planner.runs.run import CONFIG, SUMMARY
from planner.support.errors import InputError
from planner.support.files import read_json, write_json
from planner.support.hashing import file_stamp
from planner.support.text import read_yaml

_VALUES = ".job.json"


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

    def run(self, number: int, folder: Path, values: list[str]) -> float | None:
        """Returns what a sweeper may optimise, or None for a job that failed."""
        report = self.reports / f"{number}.json"
        write_json(report, Outcome(number, values))
        print(f"\n== Job {number}: {' '.join(values)}", flush=True)
        summary = folder / SUMMARY
        earlier = summary.exists() and file_stamp(summary)
        status = self._status(folder, values)
        is_new = status in (0, SOME_FAILED) and summary.exists() and file_stamp(summary) != earlier
        objective = _objective(self.command, folder, status) if is_new else None
        write_json(report, Outcome(number, values, status, objective))
        if status == INTERRUPTED:
            raise KeyboardInterrupt
        return objective[1] if objective else None

    def _status(self, folder: Path, values: list[str]) -> int:
        if self.has_output_dir and (earlier := _values_in(folder)) not in (None, sorted(values)):
            cause = f"holds the job {' '.join(earlier or ())}. Choose another output_dir"
            print(f"error: {folder}: {cause}.", file=sys.stderr)
            return BAD_INPUT
        output = []
        if self.has_output_dir:
            write_json(folder / _VALUES, sorted(values))
            output = [f"output_dir='{folder}'"]
        arguments = [sys.executable, "-m", "planner", self.command, *self.fixed, *values, *output]
        process = subprocess.Popen(arguments, cwd=self.working_dir)
        try:
            return process.wait()
        except KeyboardInterrupt:  # a training saves its checkpoint first
            with suppress(subprocess.TimeoutExpired):
                process.wait(2)  # a terminal has told it too
            if process.poll() is None and not sys.stdin.isatty():
                process.terminate()
            process.wait()
            return INTERRUPTED
        finally:
            process.terminate()


def is_maximised(command: str, options: Any) -> bool:
    return command == "simulate" or (hasattr(options, "trainer") and options.trainer.monitor_mode == "max")


def _values_in(folder: Path) -> list[str] | None:
    """Those of the job that has left something in a folder."""
    return read_json(folder / _VALUES) if (folder / _VALUES).exists() and any(folder.glob("[!.]*")) else None


def _objective(command: str, folder: Path, status: int) -> tuple[str, float] | None:
    """A simulation's score, with failures as zeros so that failing cannot pay; else the monitored metric."""
    with suppress(InputError, KeyError, TypeError, ValueError):
        summary = read_json(folder / SUMMARY)
        if command == "simulate":
            scores = [run["score_failures_as_zero"] for run in summary.get("runs", [summary])]
            return "score", sum(scores) / len(scores)
        name = read_yaml(folder / CONFIG)["trainer"]["monitor"]
        name = name.replace("val/", "test/", 1) if command == "test" else name
        if not status and math.isfinite(value := float(summary["metrics"][name])):
            return name, value
    return None
